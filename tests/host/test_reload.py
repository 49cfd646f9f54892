"""A change to a running host is made whole or not at all, and a bug beside the controller does not end control."""

import contextlib
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import NO_AWS, until
from tests.host.rig import METER_URL, SITE, Rig
from wattherd.boards.hub import BoardHub
from wattherd.common.clock import Clock
from wattherd.errors import UserError
from wattherd.model.overrides import Override
from wattherd.rpc.channel import ControlUnavailable
from wattherd.server import loop
from wattherd.server.control_process import ControlProcess
from wattherd.site import parse_site, read_site
from wattherd_scheduler.api.engine import Demand, Want

QUIET = SITE.replace(METER_URL, "http://127.0.0.1:9/").replace("sample_seconds = 0.2", "sample_seconds = 10")
THIRD_NODE = """
[[nodes]]
name = "pc3"
idle_watts = 20
full_watts = 120
driver = "local"
always_on = true
"""


def board(port):
    return f'\n[[boards]]\nname = "rack"\naddress = "127.0.0.1/8"\nhost = "127.0.0.1"\nhost_port = {port}\n'


def bound(port=0, address="127.0.0.1"):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    try:
        udp.bind((address, port))
    except OSError:
        udp.close()
        raise
    return udp


def free_udp_port():
    with bound() as udp:
        return udp.getsockname()[1]


def site_alarm(status):
    return next((alarm["text"] for alarm in status["alarms"] if alarm["key"] == "site"), "")


def test_with_a_boards_port_taken_nothing_of_the_site_file_is_in_effect_until_it_is_mended(tmp_path):
    with Rig(tmp_path) as rig:
        with bound() as taken:
            port = taken.getsockname()[1]
            edited = SITE.replace("watts = 1000", "watts = 9000") + board(port)
            rig.write_site(edited)
            status = rig.until(site_alarm)
            assert f"cannot listen for boards on UDP port {port}" in site_alarm(status)
            assert (status["limit_watts"], status["boards"]) == (1000, [])

            with bound() as also_taken:
                other = also_taken.getsockname()[1]
                rig.write_site(edited.replace(board(port), board(other)) + THIRD_NODE)
                status = rig.until(lambda status: f"port {other}" in site_alarm(status))
            assert (status["limit_watts"], [node["name"] for node in status["nodes"]]) == (1000, ["pc1", "pc2"])

        rig.write_site(edited + THIRD_NODE)
        status = rig.until(lambda status: [node["state"] for node in status["nodes"][2:]] == ["running"])
        assert (status["limit_watts"], status["boards"][0]["name"], site_alarm(status)) == (9000, "rack", "")
        assert "Traceback" not in rig.log


class Bench:
    """A control process whose loop the test turns. It has no agent, polls no meter, and only lists its starts."""

    def __init__(self, folder):
        self.path = folder / "site.toml"
        self.path.write_text(QUIET)
        self.time, self.started = time.time(), []
        self.process = ControlProcess(read_site(self.path), folder, self, dry_run=False)
        self.loop, self.drivers = self.process.loop, self.process.drivers
        self.drivers.start = self.started.append
        self.drivers.engine.open(lambda *_: None)
        self.loop._publisher.publish = lambda _, snapshot: setattr(self, "snapshot", snapshot)

    real, speed = Clock().real, 1.0

    def now(self):
        """The bench is also the site's clock."""
        return self.time

    def step(self, seconds=0.0):
        self.time += seconds
        self.loop.step(self.process.events.take(0))

    def reload(self, text):
        self.path.write_text(text)
        with ThreadPoolExecutor() as pool:
            reloading = pool.submit(self.process.reload)
            until(lambda: self.step() or reloading.done())
        reloading.result()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    for name, value in NO_AWS.items():
        monkeypatch.setenv(name, value)
    bench = Bench(tmp_path)
    with contextlib.closing(bench.drivers):
        yield bench


def test_a_port_is_released_when_a_later_driver_refuses_the_site(bench):
    def refuse(site, rollback):
        raise UserError("not this site")

    bench.drivers.cloud.prepare, before, port = refuse, bench.loop.site, free_udp_port()
    with pytest.raises(UserError, match="not this site"):
        bench.reload(QUIET + board(port))
    bound(port).close()
    assert (bench.loop.site, bench.drivers.hub.boards()) == (before, ())


def test_a_change_that_the_loop_does_not_come_to_in_time_is_never_made(bench, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "CALL_SECONDS", 0.01)
    before, port = bench.loop.site, free_udp_port()
    bench.path.write_text(QUIET.replace("watts = 1000", "watts = 9000") + board(port))
    with pytest.raises(ControlUnavailable, match="nothing was changed"):
        bench.process.reload()
    with pytest.raises(ControlUnavailable, match="nothing was changed"):
        bench.process.add_override(Override("pause", "ada", bench.time + 60))
    bench.step()
    bound(port).close()
    assert (bench.loop.site, bench.snapshot.overrides, bench.snapshot.status.limits[0].watts) == (before, (), 1000)
    assert not (tmp_path / "overrides.json").exists()


def test_a_port_moves_to_another_address_and_is_never_let_go(tmp_path):
    port = free_udp_port()
    narrow = parse_site(QUIET + board(port))
    wide = parse_site(QUIET + board(port).replace('host = "127.0.0.1"\n', ""))
    with contextlib.closing(BoardHub(narrow, tmp_path, None)) as hub:
        with contextlib.ExitStack() as rollback:
            hub.prepare(wide, rollback)
        bound(port, "127.0.0.2").close()
        with pytest.raises(OSError, match="in use"):
            bound(port)
        hub.prepare(wide, contextlib.ExitStack())()
        with pytest.raises(OSError, match="in use"):
            bound(port, "127.0.0.2")


def test_a_bug_in_a_callback_or_in_the_price_rules_does_not_end_control(bench, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(bench.drivers.tariffs, "advise", lambda *_: 1 / 0)
        bench.process.events.call_soon(lambda: 1 / 0)
        bench.process.events.readings({"office": 321})
        bench.step()
        bench.step(1)
    assert bench.snapshot.status.office_watts == 321
    assert [alarm.key for alarm in bench.snapshot.alarms] == ["rules"]
    assert sum(bool(record.exc_info) for record in caplog.records) == 2
    bench.step(1)
    assert bench.snapshot.alarms == ()


def test_a_slow_meters_last_reading_outlasts_a_reload_and_starts_nothing(bench):
    slow = QUIET.replace("timeout_seconds = 5", "refresh_seconds = 60\ndelay_seconds = 0")
    bench.drivers._replace_poller = lambda poller: poller.close()
    bench.drivers.demand = lambda: Demand((Want(("pc1", "pc2"), 2),))
    bench.reload(slow)
    bench.process.events.readings({"office": 1500})
    bench.step()
    bench.step(50)

    bench.reload(slow.replace("watts = 1000", "watts = 9000"))
    for _ in range(30):
        bench.step(1)
    assert (bench.snapshot.status.office_watts, bench.started) == (1500, [])

    bench.process.events.readings({"office": 1501})
    for _ in range(30):
        bench.step(1)
    assert bench.started
