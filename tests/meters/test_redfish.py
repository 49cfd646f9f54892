import pytest

from tests.meters.bmc import PASSWORD, USER, V1, FakeBmc, link
from wattherd.meters import NoReading
from wattherd.meters.redfish import Bmc
from wattherd.site.access import Credentials


@pytest.fixture
def bmc(secure_device):
    return FakeBmc(secure_device)


@pytest.fixture
def open_bmc(meter, bmc, certificate, monkeypatch):
    monkeypatch.setenv("BMC", PASSWORD)
    keys = {"user": USER, "secret_env": "BMC", "fingerprint": certificate.fingerprint}
    return lambda path="", **more: meter("redfish", url=bmc.server.url + path, **keys | more)


def test_the_outermost_chassis_is_read_with_one_request_a_reading(open_bmc, bmc):
    opened = open_bmc()
    assert opened.read() == 344
    bmc.server.asked.clear()
    assert opened.read() == 344
    assert bmc.server.asked == [f"{V1}/Chassis/1/Power"]


def test_the_url_picks_a_chassis_which_may_have_only_the_newer_resource(open_bmc):
    assert open_bmc(f"{V1}/Chassis/GPU/").read() == 71.5


def test_a_null_is_no_reading(open_bmc, bmc):
    opened = open_bmc(f"{V1}/Chassis/1")
    opened.read()
    bmc.replies[f"{V1}/Chassis/1/Power"]["PowerControl"][0]["PowerConsumedWatts"] = None
    with pytest.raises(NoReading, match="is null"):
        opened.read()
    with pytest.raises(NoReading, match="reports no watts"):
        opened.read()


def test_two_chassis_side_by_side_are_not_guessed_between(open_bmc, bmc):
    del bmc.replies[f"{V1}/Chassis/GPU"]["Links"]
    with pytest.raises(NoReading, match=f'has "{V1}/Chassis/GPU", "{V1}/Chassis/1"; add the one'):
        open_bmc().read()


def test_a_link_to_another_server_is_not_followed(open_bmc, bmc, device):
    bmc.replies[f"{V1}/Chassis/1"]["Power"] = {"@odata.id": f"{device.url}{V1}/Power"}
    bmc.replies[f"{V1}/Chassis"]["Members"] = [link("Chassis/1")]
    with pytest.raises(NoReading, match="reports no watts"):
        open_bmc().read()
    assert device.asked == []


def test_a_wrong_password_is_named(open_bmc):
    with pytest.raises(NoReading, match="HTTP 401; check user"):
        open_bmc(user="other").read()


def test_the_switch_sends_only_orders_that_change_something_and_never_cuts_the_power(device):
    fake, bmc = FakeBmc(device), Bmc(device.url, Credentials(USER, PASSWORD))
    for state in ("Off", "On", "On", "Off"):
        bmc.switch(state)
        assert bmc.power_state() == state
    assert fake.resets == ["On", "GracefulShutdown"]
    allowed = fake.system["Actions"]["#ComputerSystem.Reset"]["ResetType@Redfish.AllowableValues"]
    allowed.remove("GracefulShutdown")
    bmc.switch("On")
    with pytest.raises(NoReading, match="does not offer the reset GracefulShutdown"):
        bmc.switch("Off")
    allowed.append("PushPowerButton")
    bmc.switch("Off")
    assert fake.resets[2:] == ["On", "PushPowerButton"]
