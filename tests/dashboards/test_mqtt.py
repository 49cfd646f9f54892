"""The host on a real broker. `home_assistant.py` holds the same messages against Home Assistant's own code."""

import signal

import pytest

from tests.dashboards.broker import AVAILABILITY, STATE, TARIFF, host_on_a_broker, mqtt_table
from tests.helpers import until
from tests.host.rig import SITE
from wattherd.errors import UserError
from wattherd.mqtt.caps import parse_cap
from wattherd.mqtt.probe import probe_broker
from wattherd.site import read_site
from wattherd.site.mqtt import Mqtt

TABLE = Mqtt(url="mqtt://127.0.0.1", cap_minutes=30)


@pytest.mark.parametrize(
    ("payload", "watts", "minutes"),
    [
        (b"50", 50, 30),
        (b"2500.0\n", 2500, 30),
        (b"2,5 kW", 2500, 30),
        (b'{"watts": 0, "minutes": 5}', 0, 5),
        (b'{"watts": 1, "minutes": 1e9}', 1, 30),
    ],
)
def test_a_cap_ends_within_the_sites_minutes(payload, watts, minutes):
    cap = parse_cap(payload, TABLE, 100.0)
    assert (cap.kind, cap.watts, cap.end) == ("cap", watts, 100 + 60 * minutes)


@pytest.mark.parametrize(
    "payload", [b"-1", b"NaN", b"true", b"unavailable", b"\xff", b'{"watts": 1, "kind": "pause"}', b"1" + b" " * 300]
)
def test_any_other_message_is_refused(payload):
    with pytest.raises(UserError, match="is not a cap"):
        parse_cap(payload, TABLE, 0.0)


@pytest.mark.firmware
def test_a_host_shows_itself_and_takes_caps_only_while_the_site_allows_it(tmp_path):
    with host_on_a_broker(tmp_path) as (rig, broker, heard):

        def caps():
            return [(each["who"], each["watts"]) for each in rig.status()["overrides"]]

        rig.client.post("/api/jobs", {"command": ["sleep", "600"]})
        state = heard.state(lambda state: state["tasks_running"] and state["cluster_kwh"] and state["cost"])
        assert (state["office_watts"], state["limit_watts"], state["nodes_running"]) == (100, 1000, 1)
        assert heard.last[AVAILABILITY] == b"online"
        fields = {topic.split("/")[3] for topic, config in heard.configs().items() if "state_topic" in config}
        assert {"cluster_kwh", "cap_watts", "cost"} <= fields <= state.keys()
        site = read_site(rig.site_path)
        assert probe_broker(site.mqtt, site)[0]
        assert "refuses us" in probe_broker(site.mqtt.model_copy(update={"user": "you"}), site)[1]

        rig.client.post("/api/overrides", {"kind": "cap", "watts": 200, "minutes": 9})
        heard.send("90")
        rig.until(lambda status: status["budget_watts"] == 90)
        heard.send("99 kW", retain=True)
        until(lambda: caps() == [("host", 200), ("MQTT", 99_000)], "the cap to be replaced")
        assert rig.status()["budget_watts"] == 200
        assert heard.state(lambda state: state["cap_watts"] == 240)["cap_ends"]
        heard.send("off")
        until(lambda: caps() == [("host", 200)], "the cap to end")
        assert "MQTT: Set an override: keep the cluster under 90 W" in rig.log

        rig.stop(signal.SIGKILL)
        until(lambda: heard.last[AVAILABILITY] == b"offline", "the host to be missed")
        shown = heard.state()["cluster_kwh"]
        del heard.last[STATE]
        rig.start()
        assert heard.state()["cluster_kwh"] >= shown
        heard.send("junk")
        until(lambda: "'junk' is not a cap" in rig.log, "the refusal")
        assert rig.log.count("Set an override: keep the cluster under 99 kW") == 1

        broker.stop()
        heard.last.clear()
        broker.start()
        until(lambda: heard.last.get(AVAILABILITY) == b"online" and len(heard.configs()) > 15, "a new announcement")

        rig.write_site(SITE + TARIFF + mqtt_table(broker, allow_cap=False))
        until(lambda: not any("command_topic" in config for config in heard.configs().values()), "the cap to go")
        heard.send("0")
        until(lambda: "is not allowed" in rig.log, "the refusal")
        assert caps() == [("host", 200)]
        rig.write_site(SITE)
        until(lambda: not heard.configs(), "the entities to go")
