import base64
import hashlib
import json
import random
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.request import parse_http_list, parse_keqv_list

import jinja2
import pytest

from tests.helpers import free_port
from wattherd.errors import UserError
from wattherd.meters import NoReading
from wattherd.meters.values import parse_json


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("METER_SECRET", "s3 cret&")


@pytest.mark.parametrize(
    ("reply", "keys", "watts"),
    [
        ({"emeters": [{"power": -12.5}]}, {"field": "emeters.0.power"}, -12.5),
        ({"emeters": [{"power": 1}, {"power": 2}]}, {"field": "emeters.*.power", "scale": 10.0}, 30),
        ({"1.7.0": {"value": "1.5"}}, {"field": "1.7.0.value", "unit": "kW"}, 1500),
        (b"0", {}, 0),
    ],
)
def test_json(meter, device, reply, keys, watts):
    device.routes["/status?a=1"] = reply
    assert meter("http", url=f"{device.url}/status?a=1", **keys).read() == watts


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"p": [{"w": None}]}, "is null, not a number"),
        ({"p": [{"w": "unavailable"}]}, "not a number"),
        ({"p": [{"w": 5}, {"w": -32768}]}, "mark for no value"),
        ({"p": [{"w": "2147483647"}]}, "mark for no value"),
        ({"p": [{"w": True}]}, "is true, not a number"),
        (b'{"p": [{"w": NaN}]}', "not a number"),
        ({"p": [{"w": 1}, {}]}, "has no p"),
        ({"volts": 230, "em": {"power": 5}}, 'numbers at "em.power", "volts"'),
        (b"<html>\x1b[2J", r'not JSON: it begins "<html>\\u001b'),
        (b"[" * 100_000, "not JSON"),
        (b" " * 1_000_001, "larger than 1 MB"),
        (None, "HTTP 404"),
        (lambda request: request.answer(302, headers=[("Location", "/other")]), "HTTP 302"),
        (lambda request: request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 4\r\n\r\n12") and None, "broke off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_is_a_missing_reading_with_its_cause(meter, device, reply, cause):
    device.routes["/"] = reply
    with pytest.raises(NoReading, match=cause):
        meter("http", url=device.url, field="p.*.w").read()


def test_a_device_that_drips_its_reply_is_cut_off(meter, device):
    def drip(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while not device.over.wait(0.02):
            request.wfile.write(b"1")

    device.routes["/"] = drip
    with pytest.raises(NoReading, match=r"did not answer within 0\.2 s"):
        meter("http", url=device.url, timeout_seconds=0.2).read()


def test_a_failed_read_never_hands_on_the_last_value(meter, device):
    opened = meter("http", url=device.url)
    device.routes["/"] = 5
    assert opened.read() == 5
    device.routes.clear()
    with pytest.raises(NoReading):
        opened.read()


def test_shelly_of_the_first_generation(meter, device):
    def status(request):
        if request.headers["Authorization"] != "Basic " + base64.b64encode(b"admin:s3 cret&").decode():
            return request.answer(401, headers=[("WWW-Authenticate", 'Basic realm="shelly"')])
        return {"emeters": [{"power": watts, "is_valid": True} for watts in (100, 20, -3)]}

    device.routes |= {"/shelly": {"type": "SHEM-3"}, "/status": status}
    assert meter("shelly", url=device.url, secret_env="METER_SECRET").read() == 117
    assert meter("shelly", url=device.url, secret_env="METER_SECRET", phase=2).read() == 20
    with pytest.raises(NoReading, match="HTTP 401; check user"):
        meter("shelly", url=device.url).read()
    device.routes["/status"] = {"meters": [{"power": 0, "is_valid": False}]}
    with pytest.raises(NoReading, match="not valid"):
        meter("shelly", url=device.url).read()


class DigestGuard:
    """The login of a Shelly with firmware 2: it has room for 32 nonces, and each must be counted up from 1."""

    def __init__(self, status, seconds=0):
        self.status, self.seconds, self.nonces = status, seconds, {}

    def __call__(self, request):
        def sha(text):
            return hashlib.sha256(text.encode()).hexdigest()

        said = parse_keqv_list(parse_http_list(request.headers.get("Authorization", "").removeprefix("Digest ")))
        login, target, nonce = sha("admin:shellypro:s3 cret&"), sha(f"GET:{request.path}"), said.get("nonce")
        if nonce in self.nonces and (int(said["nc"], 16) > self.nonces[nonce] > 0 or said["nc"] == "00000001"):
            self.nonces[nonce] = int(said["nc"], 16)
            if said["response"] == sha(f"{login}:{nonce}:{said['nc']}:{said['cnonce']}:auth:{target}"):
                time.sleep(self.seconds)
                return self.status
        if len(self.nonces) >= 32:
            return request.answer(429)
        nonce = base64.b64encode(secrets.token_bytes(16)).decode()
        self.nonces[nonce] = 0
        challenge = f'Digest qop="auth", realm="shellypro", nonce="{nonce}", algorithm=SHA-256'
        return request.answer(401, headers=[("WWW-Authenticate", challenge)])


EM = {"em:0": {"total_act_power": 60, "a_act_power": 10, "b_act_power": 20, "c_act_power": 30}, "switch:100": {}}


@pytest.mark.parametrize(
    ("status", "keys", "watts"),
    [
        (EM, {}, 60),
        (EM, {"phase": 3}, 30),
        ({"em1:0": {"act_power": 1}, "em1:1": {"act_power": 2}, "switch:0": {"output": True}}, {"channel": 1}, 2),
        ({"switch:0": {"apower": 8.5}, "switch:1": {"apower": 1}}, {}, 9.5),
        ({"pm1:0": {"apower": 4}}, {}, 4),
    ],
)
def test_later_shellys_with_a_digest_login(meter, device, status, keys, watts):
    device.routes |= {"/shelly": {"gen": 2}, "/rpc/Shelly.GetStatus": DigestGuard(status)}
    assert meter("shelly", url=device.url, secret_env="METER_SECRET", **keys).read() == watts


def test_the_phases_of_a_shelly_share_one_nonce_and_their_requests(meter, device):
    guard = DigestGuard(EM, seconds=0.05)
    device.routes |= {"/shelly": {"gen": 2}, "/rpc/Shelly.GetStatus": guard}
    phases = [meter("shelly", url=device.url, secret_env="METER_SECRET", phase=phase) for phase in (1, 2, 3)]
    with ThreadPoolExecutor(3) as threads:
        for _ in range(4):
            assert list(threads.map(lambda phase: phase.read(), phases)) == [10, 20, 30]
    assert len(guard.nonces) == 1
    assert device.asked.count("/rpc/Shelly.GetStatus") < 12
    guard.nonces.clear()  # an hour has passed
    assert phases[0].read() == 10
    guard.nonces = dict.fromkeys(range(32), 1)
    with pytest.raises(NoReading, match="HTTP 429; it is turning logins away"):
        phases[0].read()


@pytest.mark.parametrize(("power", "keys", "watts"), [(42, {}, 42), ([1, 2], {}, 3), ([1, 2], {"channel": 1}, 2)])
def test_tasmota(meter, device, power, keys, watts):
    device.routes["/cm?user=admin&password=s3%20cret%26&cmnd=Status%208"] = {"StatusSNS": {"ENERGY": {"Power": power}}}
    assert meter("tasmota", url=device.url, secret_env="METER_SECRET", **keys).read() == watts


def test_tasmota_that_wants_a_referrer_and_has_an_infrared_head(meter, device):
    def guarded(request):
        if request.headers.get("Referer", "").find(own_name) == 7:
            return {"StatusSNS": {"Time": "2026-01-01T00:00:00", "SML": {"Total_in": 9.5, "Power_curr": -310}}}
        return None  # it hangs up

    device.routes["/cm?cmnd=Status%208"], own_name = guarded, "127.0.0.1"
    assert meter("tasmota", url=device.url).read() == -310
    own_name = "tasmota-1234"
    with pytest.raises(NoReading, match="SetOption128 1"):
        meter("tasmota", url=device.url).read()


def test_a_cause_holds_no_password(meter, device):
    for url in (device.url, f"http://127.0.0.1:{free_port()}"):
        with pytest.raises(NoReading, match="check url") as raised:
            meter("tasmota", url=url, secret_env="METER_SECRET").read()
        assert "cret" not in str(raised.value)


def test_homewizard(meter, device):
    device.routes["/api/v1/data"] = {"active_power_w": -543, "active_power_l2_w": 12}
    assert meter("homewizard", url=f"{device.url}/").read() == -543
    assert meter("homewizard", url=device.url, phase=2).read() == 12


def test_homewizard_with_a_token_is_read_by_its_second_api(meter, device):
    def measurement(request):
        assert (request.headers["Authorization"], request.headers["X-Api-Version"]) == ("Bearer s3 cret&", "2")
        return {"power_w": -678, "power_l1_w": -676, "energy_import_kwh": 13779.338}

    device.routes["/api/measurement"] = measurement
    opened = meter("homewizard", url=device.url, secret_env="METER_SECRET")
    assert (opened.read(), opened.energy_wh) == (-678, 13779338)


def test_home_assistant(meter, device, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfabc\r\n")
    state = {
        "state": "1.5",
        "attributes": {"unit_of_measurement": "kW"},
        "last_reported": datetime.now(UTC).isoformat(),
    }
    device.routes["/api/states/sensor.mains"] = lambda request: (
        state if request.headers["Authorization"] == "Bearer abc" else request.answer(401)
    )
    opened = meter("home-assistant", url=device.url, entity="sensor.mains", secret_file="token")
    assert opened.read() == 1500
    for change, cause in (
        ({"attributes": {"unit_of_measurement": "V"}}, 'has the unit "V"'),
        ({"state": "unavailable"}, '"unavailable", not a number'),
    ):
        state |= change
        with pytest.raises(NoReading, match=cause):
            opened.read()


def test_a_steady_sensor_of_home_assistant_is_read_though_its_cached_stamp_is_old(meter, device):
    def template(request):
        asked = json.loads(request.rfile.read(int(request.headers["Content-Length"])))
        sensor = SimpleNamespace(last_reported=reported)
        return jinja2.Template(asked["template"]).render(states={"sensor.solar": sensor}, **asked["variables"]).encode()

    hour_ago = datetime.now(UTC) - timedelta(hours=1)
    device.routes["/api/states/sensor.solar"] = {"state": "0", "last_reported": hour_ago.isoformat()}
    keys = {"url": device.url, "entity": "sensor.solar", "secret_env": "METER_SECRET", "unit": "W"}
    assert meter("home-assistant", **keys).read() == 0
    strict = meter("home-assistant", **keys, stale_seconds=60.0)
    device.routes["/api/template"], reported = template, datetime.now(UTC)
    assert strict.read() == 0
    reported = hour_ago
    with pytest.raises(NoReading, match="has not reported for over 60 s"):
        strict.read()
    device.routes["/api/template"] = lambda request: request.answer(401)
    with pytest.raises(NoReading, match="administrator's token"):
        strict.read()


@pytest.mark.parametrize("keys", [{"secret_env": "NO_SUCH_VARIABLE"}, {"secret_file": "absent"}])
def test_a_missing_secret_is_refused_at_the_start(meter, device, keys):
    with pytest.raises(UserError, match=r"site\.toml: meter m: .*password or token"):
        meter("http", url=device.url, **keys)


KEYS = ["gen", "emeters", "meters", "power", "em:0", "total_act_power", "StatusSNS", "ENERGY", "Power", "state"]
KEYS += ["attributes", "unit_of_measurement", "last_updated", "active_power_w"]


def random_json(dice, depth=3):
    if not depth or dice.random() < 0.2:
        return dice.choice([None, True, 1, -1e308, 10**400, "7", "kW", "", "9999-01-01T00:00Z", "2020-01-01"])
    if dice.random() < 0.3:
        return [random_json(dice, depth - 1) for _ in range(dice.randrange(3))]
    return {key: random_json(dice, depth - 1) for key in dice.sample(KEYS, 8)}


@pytest.mark.parametrize("driver", ["http", "shelly", "tasmota", "homewizard", "home-assistant"])
def test_fuzzed_replies_give_a_number_or_a_cause(meter, driver):
    def reply(path=""):
        made = random_json(dice)
        if isinstance(made, dict) and dice.random() < 0.5:  # or some drivers would never get as far as a number
            made = {"emeters": [{"power": 1}], "state": "7", "attributes": {"unit_of_measurement": "W"}} | made
        text = json.dumps(made).encode()
        return parse_json(text[: dice.randrange(len(text))] if dice.random() < 0.1 else text)

    dice = random.Random(driver)
    keys = {"http": {"field": "emeters.*.power"}, "home-assistant": {"entity": "a", "secret_env": "METER_SECRET"}}
    opened = meter(driver, url="http://127.0.0.1:9", **keys.get(driver, {}))
    opened.endpoint = SimpleNamespace(json=reply)
    kinds = set()
    for _ in range(150):
        try:
            kinds.add(type(opened.read()))
        except NoReading:
            kinds.add(NoReading)
    assert kinds == {float, NoReading}
