"""The calls to EC2 and its price lists, through boto3."""

import contextlib
import importlib.util
import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar

from wattherd.cloud.lifecycle import Ec2Error, FailureKind, Lifecycle, ListedInstance
from wattherd.cloud.offers import BURSTABLE, InstanceType, Offer, matches_any
from wattherd.cloud.state import AccountRegion, Instance, instance_token
from wattherd.control.messages import Alarm
from wattherd.site.pools import Pool
from wattherd_scheduler.util.backoff import backoff_delay
from wattherd_scheduler.util.hostlist import compress

SITE_TAG, LAUNCH_TAG = "wattherd:site", "wattherd:launch"
MAX_TAG_LENGTH = 256
PRICING_REGION = "us-east-1"
ARCHITECTURES = {"x86_64": "x86_64", "arm64": "aarch64"}
LINUX_ON_DEMAND = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
FAILURE_CODES: dict[FailureKind, tuple[str, ...]] = {
    "capacity": (
        *("InsufficientInstanceCapacity", "InsufficientCapacity", "UnfulfillableCapacity", "Unsupported"),
        *("InsufficientFreeAddressesInSubnet", "SpotMaxPriceTooLow"),
    ),
    "quota": ("MaxSpotInstanceCountExceeded", "VcpuLimitExceeded", "InstanceLimitExceeded", "VolumeLimitExceeded"),
    "throttled": ("RequestLimitExceeded", "Throttling", "ThrottlingException"),
    "unknown": ("IdempotentParameterMismatch",),
}
CURES: dict[FailureKind, str] = {
    "quota": "; ask AWS for a higher quota, or lower max_instances",
    "refused": "; check the pool's keys, and the IAM policy in docs/cloud.md",
}
END_REASONS: dict[str, tuple[FailureKind, str]] = {
    "Server.InsufficientInstanceCapacity": ("capacity", ""),
    "Server.InternalError": ("capacity", ""),
    "Client.VolumeLimitExceeded": ("quota", "; ask AWS for a higher EBS quota, or delete unused volumes"),
}
"""The kind and the cure of each reason for which EC2 ends a launch that it has accepted."""
OTHER_END_REASON: tuple[FailureKind, str] = (
    "refused",
    "; check the image's snapshot and, if its disk is encrypted, the KMS permissions in docs/cloud.md",
)
ORDERED_ENDS = ("Client.InstanceInitiatedShutdown", "Client.UserInitiatedShutdown")
BUSY_POLLS, QUIET_POLLS = 6, 60
"""A region is listed every so many `poll_seconds`: the first where it has instances, the second where it has none."""
FAILURES_FOR_ALARM = 3
FAILURE_EXPIRY_SECONDS = 3600.0
T = TypeVar("T")
log = logging.getLogger(__name__)


class Ec2:
    """A client that any thread may use. Every call blocks, is not repeated, and raises `Ec2Error` if it fails."""

    def __init__(self, site_id: str = "") -> None:
        self._site_id = site_id
        self._clients: dict[tuple[str, AccountRegion], Any] = {}
        self._sessions: dict[str | None, Any] = {}
        self._lock = threading.Lock()

    def launch(self, instance: Instance, pool: Pool, user_data: str, dry_run: bool = False) -> dict[str, str]:
        """Ask for the instance's whole launch. Return the ids by token, also if it was granted before."""
        if len(instance.launch.names) > 1 and (fault := self.why_isolated(pool, instance.place)):
            raise Ec2Error("refused", fault)
        request = self._request(instance, pool) | {"UserData": user_data, "DryRun": dry_run}
        usual, other = _network_forms(instance.offer, pool)
        try:
            return self._run_instances(instance, request | usual)
        except Ec2Error as error:
            if error.code != "InvalidParameterCombination" or not pool.launch_template or other == usual:
                raise
        return self._run_instances(instance, request | other)

    def _run_instances(self, instance: Instance, request: dict[str, Any]) -> dict[str, str]:
        launch = instance.launch
        count = f"{len(launch.names)} × " if len(launch.names) > 1 else ""
        with self._client(instance.place, f"launch {count}{instance.offer}") as ec2:
            started = ec2.run_instances(**request)["Instances"]
        return {instance_token(launch.token, one["AmiLaunchIndex"]): one["InstanceId"] for one in started}

    def why_isolated(self, pool: Pool, place: AccountRegion) -> str:
        """Return why the pool's instances could not reach each other, or "" if they could or that cannot be told."""
        group = pool.security_groups.get(place.region)
        if not group:
            return ""  # a VPC's default group lets its own members in
        try:
            with self._client(place, f"describe {group}") as ec2:
                rules = ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"][0]["IpPermissions"]
        except Ec2Error:
            return ""  # the permission is optional, and the launch will meet any other error itself
        if any(_may_admit_peers(rule, group) for rule in rules):
            return ""
        cure = f"aws ec2 authorize-security-group-ingress --region {place.region} --group-id {group}"
        cure += f" --protocol all --source-group {group}"
        return f"{group} does not let its instances reach each other, as a job on several nodes needs; run {cure}"

    def terminate(self, place: AccountRegion, id: str) -> None:
        with self._client(place, f"end {id}") as ec2:
            ec2.terminate_instances(InstanceIds=[id])

    def listing(self, place: AccountRegion) -> list[ListedInstance]:
        filters = [{"Name": f"tag:{SITE_TAG}", "Values": [self._site_id]}]
        with self._client(place, f"list the instances in {place.region}") as ec2:
            found = [
                one
                for each in _all_pages(ec2, "describe_instances", "Reservations", filters)
                for one in each["Instances"]
            ]
        tagged = [(one, {tag["Key"]: tag["Value"] for tag in one.get("Tags", ())}) for one in found]
        return [_listed(one, tags) for one, tags in tagged if tags.get(SITE_TAG) == self._site_id]

    def instance_types(self, place: AccountRegion, types: Sequence[str]) -> dict[str, InstanceType]:
        """Return the region's instance types that match any of the patterns in `types`."""
        filters = [{"Name": "instance-type", "Values": list(types)}]
        with self._client(place, f"list the instance types of {place.region}") as ec2:
            found = _all_pages(ec2, "describe_instance_types", "InstanceTypes", filters)
        return {one["InstanceType"]: kind for one in found if (kind := _instance_type(one))}

    def spot_prices(self, place: AccountRegion, types: Sequence[str]) -> dict[tuple[str, str], dict[str, float]]:
        some = {"InstanceTypes": list(types)} if len(types) <= 100 else {}
        asked = {"ProductDescriptions": ["Linux/UNIX"], "StartTime": datetime.now(UTC), **some}
        with self._client(place, f"give the spot prices of {place.region}") as ec2:
            rows = _all_pages(ec2, "describe_spot_price_history", "SpotPriceHistory", [], **asked)
        prices: dict[tuple[str, str], dict[str, float]] = {}
        for row in sorted(rows, key=lambda row: row["Timestamp"]):
            if row["AvailabilityZone"][:-1] == place.region:  # not a Local Zone, which one must opt into
                zones = prices.setdefault((place.region, row["InstanceType"]), {})
                zones[row["AvailabilityZone"]] = float(row["SpotPrice"])
        return prices

    def on_demand_prices(self, place: AccountRegion) -> dict[tuple[str, str], float]:
        terms = {**LINUX_ON_DEMAND, "regionCode": place.region}
        filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in terms.items()]
        what = f"give the on-demand prices of {place.region}"
        with self._client(place._replace(region=PRICING_REGION), what, "pricing") as pricing:
            products = map(
                json.loads, _all_pages(pricing, "get_products", "PriceList", filters, ServiceCode="AmazonEC2")
            )
        return {
            (place.region, product["product"]["attributes"]["instanceType"]): price
            for product in products
            for term in product["terms"].get("OnDemand", {}).values()
            for dimension in term["priceDimensions"].values()
            if (price := float(dimension["pricePerUnit"].get("USD", 0)))
        }

    def _request(self, instance: Instance, pool: Pool) -> dict[str, Any]:
        offer, launch = instance.offer, instance.launch
        tags = {"Name": f"wattherd {compress(launch.names)}"[:MAX_TAG_LENGTH], SITE_TAG: self._site_id}
        tags[LAUNCH_TAG] = launch.token
        tagged = ["instance", "volume", "network-interface"]
        if offer.market == "spot":
            tagged.append("spot-instances-request")
        request: dict[str, Any] = {
            "ClientToken": launch.token,
            "ImageId": image_for(offer, pool).replace("{arch}", _aws_arch(offer)),
            "InstanceType": offer.type,
            "MinCount": len(launch.names),
            "MaxCount": len(launch.names),
            "InstanceInitiatedShutdownBehavior": "terminate",
            "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required"},
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}
                for kind in tagged
            ],
        }
        if offer.market == "spot":
            options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            options |= {"MaxPrice": f"{pool.max_usd_per_hour:.6f}"} if pool.max_usd_per_hour else {}
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
        if launch.zone and launch.zone not in pool.subnets:
            request["Placement"] = {"AvailabilityZone": launch.zone}
        if pool.launch_template:
            request["LaunchTemplate"] = {"LaunchTemplateName": pool.launch_template}
        if matches_any(offer.type, BURSTABLE):  # else busy hours cost more than the listed price
            request["CreditSpecification"] = {"CpuCredits": "standard"}
        return request

    @contextlib.contextmanager
    def _client(self, place: AccountRegion, what: str, service: str = "ec2") -> Iterator[Any]:
        if importlib.util.find_spec("boto3") is None:
            cure = "run pip install '.[cloud]' in wattherd's source folder"
            raise Ec2Error("refused", f"EC2 needs boto3, which is not installed; {cure}")
        from botocore import exceptions

        try:
            yield self._connect(service, place)
        except exceptions.ClientError as error:
            code, message = error.response["Error"].get("Code", ""), error.response["Error"].get("Message", "")
            is_theirs = error.response["ResponseMetadata"].get("HTTPStatusCode", 500) >= 500
            other: FailureKind = "unknown" if is_theirs else "refused"
            kind = next((kind for kind, codes in FAILURE_CODES.items() if code in codes), other)
            if kind == "refused" and code != "DryRunOperation":
                self._forget_credentials(place.profile)
            said = f"{code}: {message.partition(' Encoded authorization')[0][:300]}"
            raise Ec2Error(kind, f"AWS would not {what} ({said}){CURES.get(kind, '')}", code) from None
        except exceptions.NoCredentialsError:
            cure = "run aws configure as the host's account, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            raise Ec2Error("refused", f"there are no AWS credentials; {cure}") from None
        except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError) as error:
            raise Ec2Error("throttled", f"AWS cannot be reached ({error})") from None
        except (exceptions.HTTPClientError, exceptions.ConnectionError) as error:
            raise Ec2Error("unknown", f"AWS was asked to {what}, and gave no answer ({error})") from None
        except exceptions.BotoCoreError as error:
            self._forget_credentials(place.profile)
            raise Ec2Error("refused", f"AWS could not be asked to {what} ({error})") from None

    def _forget_credentials(self, profile: str | None) -> None:
        """Have the next call read the credentials again, since a session keeps the keys that it found first."""
        with self._lock:
            self._sessions.pop(profile, None)
            self._clients = {key: client for key, client in self._clients.items() if key[1].profile != profile}

    def _connect(self, service: str, place: AccountRegion) -> Any:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import NoCredentialsError

        with self._lock:
            if (service, place) not in self._clients:
                session = self._sessions.get(place.profile) or boto3.Session(profile_name=place.profile)
                if session.get_credentials() is None:  # and none is remembered, so that new ones are found
                    raise NoCredentialsError
                config = Config(connect_timeout=5, read_timeout=30, retries={"total_max_attempts": 1})
                client = session.client(service, place.region, endpoint_url=place.endpoint_url, config=config)
                self._sessions[place.profile], self._clients[service, place] = session, client
            return self._clients[service, place]


def image_for(offer: Offer, pool: Pool) -> str:
    return pool.images.get(f"{offer.region}/{_aws_arch(offer)}", pool.image)


def _aws_arch(offer: Offer) -> str:
    return next(theirs for theirs, ours in ARCHITECTURES.items() if ours == offer.kind.arch)


def _network_forms(offer: Offer, pool: Pool) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the two ways to name a launch's subnet and security group, with the one to try first in front.

    They are given either for the instance or for its network interface, and EC2 refuses a launch that mixes the two
    with its template. Only an interface can ask for a public address, which a subnet of one's own does not give.
    """
    subnet = {"SubnetId": pool.subnets[offer.zone]} if offer.zone in pool.subnets else {}
    group = pool.security_groups.get(offer.region)
    if not subnet and not group:
        return {}, {}
    for_instance = {**subnet, **({"SecurityGroupIds": [group]} if group else {})}
    interface = {"DeviceIndex": 0, "DeleteOnTermination": True, **subnet, **({"Groups": [group]} if group else {})}
    if not pool.private_address:
        interface["AssociatePublicIpAddress"] = True
    for_interface = {"NetworkInterfaces": [interface]}
    return (for_interface, for_instance) if subnet and not pool.private_address else (for_instance, for_interface)


def _may_admit_peers(rule: dict[str, Any], group: str) -> bool:
    """Return whether an inbound rule opens the ports that MPI picks, to the group or to a range of addresses."""
    is_tcp = rule["IpProtocol"] in ("tcp", "6") and rule["FromPort"] <= 1024 and rule["ToPort"] == 65535
    is_from_group = any(pair.get("GroupId") == group for pair in rule.get("UserIdGroupPairs", ()))
    is_from_range = any(not each["CidrIp"].endswith("/32") for each in rule.get("IpRanges", ()))
    return (is_tcp or rule["IpProtocol"] == "-1") and (
        is_from_group or is_from_range or bool(rule.get("PrefixListIds"))
    )


def _all_pages(client: Any, call: str, key: str, filters: list[Any], **asked: object) -> list[Any]:
    pages = client.get_paginator(call).paginate(**asked, **({"Filters": filters} if filters else {}))
    return [row for page in pages for row in page[key]]


def _listed(one: dict[str, Any], tags: dict[str, str]) -> ListedInstance:
    return ListedInstance(
        one["InstanceId"],
        instance_token(tags.get(LAUNCH_TAG, ""), one.get("AmiLaunchIndex", 0)),
        one.get("PublicIpAddress", ""),
        one.get("PrivateIpAddress", ""),
        ended=one["State"]["Name"] in ("shutting-down", "terminated"),
        revoked=one.get("StateReason", {}).get("Code", "").startswith("Server.SpotInstance"),
        failure=_launch_failure(one.get("StateReason", {})),
        zone=one.get("Placement", {}).get("AvailabilityZone", ""),
    )


def _launch_failure(reason: dict[str, str]) -> Ec2Error | None:
    """Return EC2's reason for ending an instance, or None if the instance or a person asked for that."""
    code = reason.get("Code", "")
    if not code or code in ORDERED_ENDS:
        return None
    kind, cure = END_REASONS.get(code, OTHER_END_REASON)
    message = reason.get("Message", "").removeprefix(f"{code}: ")[:300]
    return Ec2Error(kind, f"EC2 ended it as it started ({code}: {message}){cure}", code)


def _instance_type(one: dict[str, Any]) -> InstanceType | None:
    """Return a type's hardware, or None for an architecture that wattherd cannot use, such as a Mac's."""
    arch = next(filter(None, map(ARCHITECTURES.get, one["ProcessorInfo"]["SupportedArchitectures"])), None)
    gpus = sum(each["Count"] for each in one.get("GpuInfo", {}).get("Gpus", ()))
    return InstanceType(one["VCpuInfo"]["DefaultVCpus"], one["MemoryInfo"]["SizeInMiB"], arch, gpus) if arch else None


class FailureStreak(NamedTuple):
    """The failures in a row of one call, with the last one's cause and time."""

    times: int = 0
    why: str = ""
    last: float = 0.0


class Ec2Requests:
    """Makes each call on a thread of its own, and `post`s the answer to the cloud's thread as a lifecycle event."""

    def __init__(self, ec2: Ec2, lifecycle: Lifecycle, post: Callable[[Callable[[float], object]], None]) -> None:
        self._ec2, self._lifecycle, self._post = ec2, lifecycle, post
        self._under_way: set[object] = set()
        self._listed: dict[AccountRegion, float] = {}
        self._failures: dict[AccountRegion | str, FailureStreak] = {}
        """The failing calls, by the region to be listed or the instance to be ended."""

    def launch(self, instance: Instance, pool: Pool, user_data: str) -> None:
        launch = instance.launch

        def launched(ids: dict[str, str], now: float) -> None:
            what = f"{', '.join(ids.values())} {'is' if len(ids) == 1 else 'are'} {instance.offer}"
            log.info("start %s: %s, for job %s", compress(launch.names), what, ", ".join(instance.jobs))
            for token, id in ids.items():
                self._lifecycle.launched(token, id)

        def failed(failure: Ec2Error, now: float) -> None:
            log.info("%s", failure.why)
            self._lifecycle.launch_failed(launch.token, failure, now)

        self._call(launch.token, lambda: self._ec2.launch(instance, pool, user_data), launched, failed)

    def end(self, place: AccountRegion, id: str) -> None:
        def ended(_: None, now: float) -> None:
            known = any(instance.id == id for instance in self._lifecycle.state.instances.values())
            log.info("ended %s in %s%s", id, place.region, "" if known else ", a stray of this site")
            self._lifecycle.ended(id, now)

        self._call(id, lambda: self._ec2.terminate(place, id), ended, partial(self._failed, id))

    def list_if_due(self, now: float) -> None:
        pools, instances = self._lifecycle.pools.values(), self._lifecycle.state.instances.values()
        poll = min([*(pool.poll_seconds for pool in pools), *(each.poll_seconds for each in instances)], default=0.0)
        polls = {AccountRegion.of(pool, region): QUIET_POLLS for pool in pools for region in pool.regions}
        polls |= {each.place: BUSY_POLLS for each in instances}
        polls |= {each.place: 1 for each in instances if not each.address or each.trouble}
        for place, count in polls.items():
            failures = self._failures.get(place, FailureStreak()).times
            if now >= self._listed.get(place, 0.0) + poll * backoff_delay(failures, count, QUIET_POLLS):
                self._list(place, now)
        self._failures = {key: each for key, each in self._failures.items() if now < each.last + FAILURE_EXPIRY_SECONDS}

    def alarms(self) -> Iterator[Alarm]:
        for key, (count, why, _) in self._failures.items():
            if count >= FAILURES_FOR_ALARM:
                name = key if isinstance(key, str) else key.region
                yield Alarm(f"ec2:{name}", f"{why}. An instance that cannot be ended ends itself when its lease is up.")

    def _list(self, place: AccountRegion, now: float) -> None:
        def listed(rows: list[ListedInstance], now: float) -> None:
            for row in rows:
                if row.ended:
                    self._failures.pop(row.id, None)
            self._lifecycle.listed(place, rows, now)

        self._listed[place] = now
        self._call(place, lambda: self._ec2.listing(place), listed, partial(self._failed, place))

    def _failed(self, key: AccountRegion | str, failure: Ec2Error, now: float) -> None:
        self._failures[key] = FailureStreak(self._failures.get(key, FailureStreak()).times + 1, failure.why, now)

    def _call(
        self,
        key: AccountRegion | str,
        ask: Callable[[], T],
        answered: Callable[[T, float], None],
        failed: Callable[[Ec2Error, float], None],
    ) -> None:
        """Start the call on a new thread, unless one with the same key is under way."""

        def finish(outcome: T | Ec2Error, now: float) -> None:
            self._under_way.discard(key)
            if isinstance(outcome, Ec2Error):
                failed(outcome, now)
            else:
                self._failures.pop(key, None)
                answered(outcome, now)

        def run() -> None:
            outcome: T | Ec2Error
            try:
                outcome = ask()
            except Ec2Error as error:
                outcome = error
            except Exception as error:
                log.exception("a call to EC2 failed")
                outcome = Ec2Error("unknown", f"AWS gave an answer that cannot be read ({error!r})")
            self._post(lambda now: finish(outcome, now))

        if key not in self._under_way:
            self._under_way.add(key)
            threading.Thread(target=run, name="ec2", daemon=True).start()
