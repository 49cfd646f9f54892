"""The host's parts that need no process."""

import json
import logging
import socket
from types import SimpleNamespace

import pytest

from tests.host.rig import SITE
from wattherd.common.address import listen_on
from wattherd.common.clock import Clock
from wattherd.common.logs import logged
from wattherd.control import Controller, Observation, Orders
from wattherd.control.messages import NodeStatus, Status
from wattherd.errors import UserError
from wattherd.model import overrides
from wattherd.model.overrides import Override
from wattherd.rpc.status_publisher import StatusPublisher
from wattherd.server import recording
from wattherd.server.control_process import ControlProcess
from wattherd.server.dry_run import DryRun
from wattherd.server.events import EventQueue
from wattherd.server.recording import DecisionLog
from wattherd.site import parse_site
from wattherd.store import state_file
from wattherd.store.records import ReadingRecord, Sample
from wattherd.store.state_file import StateFile
from wattherd_scheduler.api.engine import Demand, Want

TEXT = SITE.replace("METER_URL", "http://127.0.0.1:9/").replace("sample_seconds = 0.2", "sample_seconds = 10")
LAB = parse_site(TEXT)
NOW = 1_780_000_200.0


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (Override("cap", "ada", NOW + 60), "needs watts"),
        (Override("cap", "ada", NOW + 60, watts=float("nan")), "needs watts"),
        (Override("cap", "ada", NOW + 60, watts=-1), "needs watts"),
        (Override("pause", "ada", NOW - 1), "end before it begins"),
        (Override("pause", "ada", NOW + 60, start=NOW + 120), "end before it begins"),
        (Override("pause", "ada", float("inf")), "within 366 days"),
        (Override("pause", "ada", NOW + 60, note="x" * 201), "shorten it"),
        (Override("hold", "ada", NOW + 60, nodes=("pc1",)), '"on" or "off"'),
        (Override("hold", "ada", NOW + 60, nodes=("pc9",), state="on"), "no node pc9; its nodes are pc1, pc2"),
        (Override("nap", "ada", NOW + 60), "one of cap, hold"),
    ],
)
def test_an_override_that_cannot_be_carried_out_is_refused(override, words):
    with pytest.raises(UserError, match=words):
        overrides.check(override, LAB, NOW)


def test_the_later_of_two_holds_counts_and_a_node_that_has_left_the_site_does_not():
    holds = [
        Override("hold", "ada", NOW, nodes=("pc1", "pc2", "gone"), state="on"),
        Override("hold", "bob", NOW, nodes=("pc2",), state="off"),
    ]
    assert overrides.override_orders(holds, LAB, NOW - 1).holds == {"pc1": "on", "pc2": "off"}


def test_a_saved_value_that_changed_on_disk_is_set_aside_and_a_newer_one_is_refused(tmp_path):
    path = tmp_path / "state.json"
    StateFile(path, "it").save({"watts": 1500.25})
    assert StateFile(path, "it").load() == {"watts": 1500.25}
    whole = path.read_text()
    path.write_text(whole.replace("1500", "9500"))
    state = StateFile(path, "it")
    assert state.load() is None
    assert [alarm.key for alarm in state.alarms()] == ["damaged:state.json"]
    assert "9500" in next(tmp_path.glob("state.json.damaged-*")).read_text()
    path.write_text(json.dumps({**json.loads(whole), "version": 2}))
    with pytest.raises(UserError, match="upgrade wattherd"):
        StateFile(path, "it").load()


def test_a_full_disk_is_an_alarm_until_a_save_goes_through(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    state = StateFile(tmp_path / "state.json", "the overrides")
    with monkeypatch.context() as patch:
        patch.setattr(state_file, "write_atomically", full)
        assert not state.save(1)
    assert "a restart would lose the overrides" in state.alarms()[0].text
    assert state.save(1)
    assert not state.alarms()


def test_a_node_that_went_down_and_came_up_between_turns_is_told_in_that_order():
    events = EventQueue(LAB, Clock(), StatusPublisher())
    for node, state in [("pc1", "stopped"), ("pc1", "running"), ("pc2", "running"), ("pc1", "stopped")]:
        events.news(node, state)
    told = [events.take(0).nodes for _ in range(4)]
    assert told == [{"pc1": "stopped", "pc2": "running"}, {"pc1": "running"}, {"pc1": "stopped"}, {}]


def test_without_control_every_node_is_on_and_the_waiting_work_runs():
    assert recording.uncontrolled_watts(LAB, Demand()) == 40
    assert recording.uncontrolled_watts(LAB, Demand(busy={"pc1": 1.0})) == 140
    assert recording.uncontrolled_watts(LAB, Demand((Want(("pc1",), 50),))) == 140
    assert recording.uncontrolled_watts(LAB, Demand((Want(("pc1", "pc2"), 50),), {"pc2": 0.5})) == 240


def test_late_readings_of_two_phases_become_samples_once_both_have_come():
    phases = "".join(f'[[meters]]\nname = "{name}"\nmeasures = "building"\n' for name in "ab")
    site = parse_site(phases + TEXT[TEXT.index("[[limits]]") :].replace("off_watts = 0", "off_watts = 5"))
    late = recording.LateSamples()
    assert late.add(site, [ReadingRecord(NOW + n, "a", 100 + n) for n in (0, 10, 30)]) == []
    samples = late.add(site, [ReadingRecord(NOW + n + 0.2, "b", 200) for n in (0, 10, 30)])
    assert samples == [Sample(NOW, 10, 300, 10, 10), Sample(NOW + 10, 20, 320, 10, 10)]


@pytest.mark.parametrize("sign", [1, -1])
def test_late_readings_of_solar_lower_the_office_whichever_way_its_meter_counts(sign):
    site = parse_site(TEXT + '[[meters]]\nname = "roof"\nmeasures = "solar"\n')
    readings = [ReadingRecord(NOW + n, *pair) for n in (0, 10) for pair in (("office", 500), ("roof", sign * 200))]
    assert [sample.office for sample in recording.LateSamples().add(site, readings)] == [300]


@pytest.mark.parametrize(
    ("meters", "limit"),
    [
        ({"a": 'measures = "building"\nnodes = "pc[1-2]"', "b": 'measures = "building"\nnodes = "pc[1-2]"'}, ""),
        ({"a": 'measures = "office"'}, 'meter = "a"\nnodes = "pc[1-2]"'),
        ({"a": 'measures = "circuit"'}, 'meter = "a"'),
    ],
    ids=["nodes on two phases", "an office meter", "a circuit that names no nodes"],
)
def test_a_dry_run_puts_its_nodes_behind_the_meters_that_the_controller_does(meters, limit):
    tables = "".join(f'[[meters]]\nname = "{name}"\n{keys}\n' for name, keys in meters.items())
    site = parse_site(f"{tables}[[limits]]\nwatts = 1000\n{limit}\n{TEXT[TEXT.index('[[nodes]]') :]}")
    real = Controller(site)
    dry_run = DryRun(site, real, None)
    for n in range(30):
        seen = Observation(NOW + 10 * n, dict.fromkeys(meters, (500.0 + n % 2) / len(meters)), {})
        real.decide(seen._replace(orders=Orders(paused=True)))
        dry_run.decide(seen, real.status())
    status = dry_run.annotate(real.status())
    assert all("would be running at 100%" in node.reason for node in status.nodes)
    assert status.budget_watts == pytest.approx(real.status().budget_watts, abs=5)


def test_a_dry_run_on_a_building_meter_sees_the_effect_of_its_own_decisions():
    site = parse_site(TEXT.replace('measures = "office"', 'measures = "building"'))
    real = Controller(site)
    dry_run = DryRun(site, real, None)
    starts = []
    for n in range(100):
        seen = Observation(NOW + 10 * n, {"office": 830.0 + n % 2}, {})
        real.decide(seen._replace(orders=Orders(paused=True)))
        starts += dry_run.decide(seen, real.status()).start
    status = dry_run.annotate(real.status())
    assert 0 < len(starts) == len(set(starts))
    assert status.building_watts == 831
    assert 100 < status.budget_watts <= 170


@pytest.mark.parametrize("text", ["", "lab", "127.0.0.1:99999", "http://127.0.0.1:80", "127.0.0.1:-1"])
def test_an_address_that_is_none_is_refused(text):
    with pytest.raises(UserError, match="is not HOST:PORT"):
        listen_on(text)


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(UserError, match="another program listens"):
        listen_on(f"127.0.0.1:{other.getsockname()[1]}")


def test_a_node_with_no_driver_cannot_be_served(tmp_path):
    with pytest.raises(UserError, match=r"pc1, pc2 cannot be reached with no driver.*--dry-run"):
        ControlProcess(parse_site(TEXT.replace('driver = "local"', "")), tmp_path, Clock(), dry_run=False)


def test_text_from_outside_cannot_forge_a_line_of_the_log(capfd):
    with logged(verbose=False):
        logging.getLogger("wattherd.test").warning("ada: %s", "x\n2026-01-01 error \x1b[2J")
    [line] = capfd.readouterr().err.splitlines()
    assert line.endswith(r"warning ada: x\n2026-01-01 error \x1b[2J")


def test_duty_gets_an_entry_at_most_once_a_sample_and_only_for_a_whole_percent():
    decision_log = DecisionLog()
    turns = [(0, {"pc1": 0.471}), (1, {"pc1": 0.3}), (2, {"pc1": 0.2}), (10, {}), (20, {"pc1": 0.201}), (21, {})]
    decisions = [(time, SimpleNamespace(stop=(), start=(), duty=duty, reason="why")) for time, duty in turns]
    entries = [entry for time, decision in decisions for entry in decision_log.records(time, decision, False, 10)]
    assert [(entry.time, entry.detail) for entry in entries] == [(0, "pc1 to 47%"), (10, "pc1 to 20%")]


@pytest.mark.parametrize(("measures", "cluster"), [("office", 0.2 * 120 + 0.8 * 20), ("building", 20)])
def test_a_sample_has_the_mean_of_nodes_that_only_the_model_sees(measures, cluster):
    site, sampler = parse_site(TEXT.replace('measures = "office"', f'measures = "{measures}"')), recording.Sampler()
    for time, watts, has_reading in [(100, 120, True), (102, 20, False), (110, 20, True)]:
        node = NodeStatus("pc1", "running", None, 1.0, watts, 0, "")
        status = Status(time, 500 + watts, 500, watts, None, "", 1, (), (node,), ())
        sample = sampler.step(site, status, None, has_reading)
    assert (sample.time, sample.seconds, sample.office, sample.cluster) == (100, 10, 500, pytest.approx(cluster))
