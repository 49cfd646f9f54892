"""A stand-in for AWS: moto's server on the lab's loopback, with a computer of the lab behind each instance.

An instance runs its real user data, and has a metadata service on its own loopback. What moto lacks is added in front
of it: client tokens that work, errors, spot prices and the Pricing API. Nothing can leave the lab's namespaces.
"""

import base64
import io
import json
import logging
import os
import re
import subprocess
import threading
import time
from urllib.parse import parse_qsl, urlencode

from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from tests.cloud.metadata import MetadataService
from tests.helpers import until
from tests.nodes.lab import PYTHON, _toml

STOP = "/run/lab/press poweroff"
METADATA_PORT = 8169
REGION = "eu-west-1"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_PROXY": "*",
    "no_proxy": "*",
    "MOTO_EC2_LOAD_DEFAULT_AMIS": "false",
}
STATUSES = {"InsufficientInstanceCapacity": 500, "InternalError": 500, "RequestLimitExceeded": 503}
PRIVATE_DNS = "".join(f"10.77.0.{number} ip-10-77-0-{number}\n" for number in range(10, 100))
logging.getLogger("werkzeug").setLevel(logging.ERROR)


class Machine:
    """What is behind one instance."""

    def __init__(self, node, asked, instance):
        self.node, self.asked, self.id, self.has_booted = node, asked, instance.id, False
        self.launched, self.ended = time.time(), None
        instance.nics[0].private_ip_address = node.address
        self.market = asked.get("InstanceMarketOptions.MarketType", "on-demand")
        self.zone = instance.placement.zone
        with node.inside():
            self.metadata = MetadataService(METADATA_PORT)
        self.metadata.answers["ami-launch-index"] = str(instance.ami_launch_index)
        self._booting = threading.Thread(target=self._boot)
        self._booting.start()

    def _boot(self):
        script = base64.b64decode(self.asked["UserData"]).decode()
        assert STOP in script
        (self.node.disk / "user-data").write_text(script)
        self.node.boot()
        (self.node.disk / "hosts").write_text(PRIVATE_DNS)
        self.node.shell(f"hostname ip-{self.node.address.replace('.', '-')}; cat /var/lib/hosts >> /etc/hosts")
        subprocess.run(self.node.command("sh /var/lib/user-data > /var/lib/user-data.log 2>&1"), check=False)
        self.has_booted = True

    @property
    def is_off(self):
        return self.has_booted and self.node.state == "off"

    def halt(self):
        self.ended = self.ended or time.time()
        self._booting.join()
        self.node.cut_power()
        self.metadata.close()


class Aws:
    """With no `lab`, nothing is behind the instances. Make it inside the lab, or inside a `Namespace`."""

    def __init__(self, lab=None):
        import boto3
        from botocore.config import Config
        from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app

        self.spot = {("c5.large", "eu-west-1a"): 0.03, ("c5.large", "eu-west-1b"): 0.04}
        self.on_demand = {"c5.large": 0.1, "c6g.large": 0.08}
        self.refuse = lambda asked: None
        """May give an error code for a request."""
        self.after_launch = lambda: None
        """Called when an instance exists and the caller has not been told."""
        self.hidden = False
        """Listings show nothing, as they may for a while after a launch."""
        self.templates = {}
        """The parameters that each launch template sets."""
        self.requests, self.machines, self.keys = [], [], []
        self._lab, self._replies, self._lock = lab, {}, threading.RLock()
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._servers = [make_server("127.0.0.1", 0, app, threaded=True) for app in (self._front, self._moto)]
        for server in self._servers:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.url, direct = (f"http://127.0.0.1:{server.port}" for server in self._servers)
        self.ec2 = boto3.Session().client("ec2", REGION, endpoint_url=direct, config=Config(read_timeout=600))
        self.alive()  # moto's first answer is slow

    def pool(self, **keys):
        """A [[pools]] table."""
        table = {
            **{"name": "cloud", "regions": [REGION], "types": ["c5.large"], "image": "ami-12345678"},
            **{"max_usd_per_day": 5, "max_usd_per_month": 50, "wait_seconds": 0, "idle_seconds": 1},
            **{"boot_seconds": 5, "lease_seconds": 120, "poll_seconds": 0.25, "private_address": True},
            **{"python": PYTHON, **keys, "stop_command": STOP},
            **{"endpoint_url": self.url, "metadata_url": f"http://127.0.0.1:{METADATA_PORT}"},
        }
        return "[[pools]]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())

    def alive(self):
        """The ids of the instances that cost money."""
        self._notice_power_offs()
        found = [one for each in self.ec2.describe_instances()["Reservations"] for one in each["Instances"]]
        return [one["InstanceId"] for one in found if one["State"]["Name"] != "terminated"]

    def asked(self, action):
        return [asked for asked in self.requests if asked["Action"] == action]

    def await_machine(self, number):
        return until(lambda: len(self.machines) >= number and self.machines[number - 1], f"instance {number}", 120)

    def take_back(self, machine):
        machine.halt()
        self.ec2.terminate_instances(InstanceIds=[machine.id])

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        for machine in self.machines:
            machine.halt()
        from moto.ec2.models import ec2_backends

        ec2_backends.clear()

    def _front(self, environ, start_response):
        request = Request(environ)
        if "AWSPriceListService" in request.headers.get("X-Amz-Target", ""):
            asked = {"Action": "GetProducts", **json.loads(request.get_data())}
        else:
            asked = dict(parse_qsl(request.get_data(as_text=True)))
        self.requests.append(asked)
        self.keys.append(request.headers.get("Authorization", "").partition("Credential=")[2].partition("/")[0])
        if code := self.refuse(asked):
            response = _error(code, is_json=asked["Action"] == "GetProducts")
        else:
            response = getattr(self, f"_on_{asked['Action']}", self._forward)(asked, environ)
        return response(environ, start_response)

    def _forward(self, asked, environ):
        body = urlencode(asked).encode()
        fresh = {key: value for key, value in environ.items() if not key.startswith("werkzeug.request")}
        fresh |= {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        with self._lock:
            return Response.from_app(self._moto, fresh, buffered=True)

    def _on_RunInstances(self, asked, environ):
        if len(base64.b64decode(asked.get("UserData", ""))) > 16_384:
            return _error("InvalidParameterValue")
        template = self.templates.get(asked.get("LaunchTemplate.LaunchTemplateName"), ())
        given = {key.partition(".")[0] for key in (*asked, *template)}
        if "NetworkInterface" in given and given & {"SubnetId", "SecurityGroupId"}:
            return _error("InvalidParameterCombination")
        if asked.get("DryRun") == "true":
            return _error("DryRunOperation") if template else self._forward(asked, environ)
        with self._lock:
            token = asked["ClientToken"]
            if token in self._replies:
                first, reply = self._replies[token]
                return reply if first == asked else _error("IdempotentParameterMismatch")
            reply = self._forward(asked, environ)
            self._replies[token] = asked, reply
            for id in (
                dict.fromkeys(re.findall("<instanceId>(.*?)<", reply.get_data(as_text=True))) if self._lab else ()
            ):
                self.machines.append(Machine(self._lab.node(f"instance{len(self.machines) + 1}"), asked, _in_moto(id)))
        self.after_launch()
        return reply

    def _on_TerminateInstances(self, asked, environ):
        for machine in self.machines:
            if machine.id == asked["InstanceId.1"]:
                machine.halt()
        return self._forward(asked, environ)

    def _on_DescribeInstances(self, asked, environ):
        self._notice_power_offs()
        return _xml("DescribeInstances", "<reservationSet/>") if self.hidden else self._forward(asked, environ)

    def _on_DescribeSpotPriceHistory(self, asked, environ):
        """One price to a page, each after an older one, as AWS gives them in no set order."""
        prices, page = list(self.spot.items()), int(asked.get("NextToken", 0))
        items = "".join(
            f"<item><instanceType>{type}</instanceType><availabilityZone>{zone}</availabilityZone>"
            f"<spotPrice>{price * factor:.6f}</spotPrice><timestamp>{_stamp(age)}</timestamp></item>"
            for (type, zone), price in prices[page : page + 1]
            for factor, age in ((1, 60), (9, 7200))
        )
        more = f"<nextToken>{page + 1 if page + 1 < len(prices) else ''}</nextToken>"
        return _xml("DescribeSpotPriceHistory", f"<spotPriceHistorySet>{items}</spotPriceHistorySet>{more}")

    def _on_GetProducts(self, asked, environ):
        products = [
            {
                "product": {"attributes": {"instanceType": type}},
                "terms": {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": f"{price:.10f}"}}}}}},
            }
            for type, price in self.on_demand.items()
        ]
        return Response(json.dumps({"PriceList": list(map(json.dumps, products))}), mimetype="application/json")

    def _notice_power_offs(self):
        for machine in self.machines:
            if machine.is_off and machine.asked["InstanceInitiatedShutdownBehavior"] == "terminate":
                self.ec2.terminate_instances(InstanceIds=[machine.id])


def _in_moto(id):
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.ec2.models import ec2_backends

    return ec2_backends[DEFAULT_ACCOUNT_ID][REGION].get_instance(id)


def _stamp(age):
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(time.time() - age))


def _xml(action, body):
    return Response(f"<{action}Response>{body}</{action}Response>", mimetype="text/xml")


def _error(code, is_json=False):
    xml = f"<Response><Errors><Error><Code>{code}</Code><Message>as the test says</Message></Error></Errors></Response>"
    return Response(json.dumps({"__type": code}) if is_json else xml, STATUSES.get(code, 400))
