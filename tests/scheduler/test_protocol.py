"""The messages between host and agent, and agents of another version than their host."""

import contextlib
import json
import subprocess

import pytest

from tests.helpers import until
from tests.scheduler.upgrade import check_agent_is_replaced_after_its_job, upgrade
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec, SlurmOptions
from wattherd_scheduler.protocol import messages as m
from wattherd_scheduler.protocol.framing import Decoder, Frame, WireError
from wattherd_scheduler.slurm.engine import SlurmEngine
from wattherd_scheduler.transport.connection import AgentConnection
from wattherd_scheduler.transport.local import LocalNode

ATTEMPT = '"task":"7_1","attempt":2'
RUN = f'{ATTEMPT},"job":7,"number":1,"restarts":0,"seconds":1.5,"text":null,"input":null'
RELEASED = [
    (m.Welcome(1, "q", "pc1"), "welcome", '"version":1,"queue":"q","node":"pc1"'),
    (
        m.Settings(2, False, {}, True, 9),
        "settings",
        '"cores":2,"low_priority":false,"system":{},"allow_root":true,"log_bytes":9',
    ),
    (m.SetDuty(0.5, 0.25), "duty", '"duty":0.5,"fallback":0.25'),
    (m.JobFile("k"), "file", '"key":"k"'),
    (m.DescribeJob({"job": 7, "new_option": 1}), "job", '"job":7,"new_option":1'),
    (m.RunTask("7_1", 2, 7, 1, 0, 1.5, None, None), "run", RUN),
    (m.RunTask("7_1", 2, 7, 1, 0, 1.5, None, None, 5, "c"), "run", RUN + ',"stop":5,"checkpoint":"c"'),
    (m.Standby(7), "standby", '"job":7'),
    (m.Save("7_1", 2), "save", ATTEMPT + ',"grace":0.0'),
    (m.Evict("7_1", 2, 30.0), "evict", ATTEMPT + ',"grace":30.0'),
    (m.Drop([["7_1", 2]], [7]), "drop", '"attempts":[["7_1",2]],"jobs":[7]'),
    (m.Vacate(30.0, True), "vacate", '"grace":30.0,"freeze":true'),
    (m.ControlSlurm({"cluster": "c"}), "slurm", '"cluster":"c"'),
    (m.Heartbeat("", True, [], [(3, 1.0)]), "news", '"pinned":"","can_dump":true,"progress":[],"slurm":[[3,1.0]]'),
    (m.Log("7_1", 2, 5), "log", ATTEMPT + ',"offset":5'),
    (m.Checkpoint("7_1", 2, "state", 1.5, 0.5), "checkpoint", ATTEMPT + ',"kind":"state","seconds":1.5,"progress":0.5'),
    (m.Ended("7_1", 2, m.Ending("exited", 3)), "ended", ATTEMPT + ',"ending":["exited",3,"",0.0,false,false]'),
    (m.Leaving("why", 10.0), "leaving", '"reason":"why","grace":10.0'),
    (m.Vacated(["7_1"]), "vacated", '"frozen":["7_1"]'),
]


@pytest.mark.parametrize(("message", "kind", "fields"), RELEASED)
def test_a_message_has_the_released_bytes(message, kind, fields):
    encoded = message.to_frame().encode()
    assert encoded[8:].decode() == f'["{kind}",{{{fields}}}]'
    assert m.parse(*Decoder().feed(encoded)) == message


def test_fields_that_the_first_release_lacks_have_defaults():
    hello = {"attempts": [["7", 1, 2.0]], "memory_mb": 8, "arch": "x86_64", "age": 3.0}
    assert m.parse(Frame("hello", hello)) == m.Hello([("7", 1, 2.0)], 8, "x86_64", 3.0, build="")
    assert m.parse(Frame("refused", {"why": "is stopping"})) == m.Refused("is stopping", version=1)


def test_an_agent_cannot_name_a_file_or_send_numbers_out_of_range():
    header = json.loads('{"task":"7","attempt":1,"kind":"state","seconds":NaN,"progress":9,"file":"/etc/passwd"}')
    assert m.parse(Frame("checkpoint", header)) == m.Checkpoint("7", 1, "state", 0.0, 1.0, file=None)
    with pytest.raises(WireError, match="'ended' message that cannot be read"):
        m.parse(Frame("ended", {"task": "7", "attempt": 1, "ending": ["exited"]}))


def test_the_host_passes_over_an_unknown_kind_and_field(tmp_path):
    delivered = []
    connection = AgentConnection(NodeSpec("a", None), EngineOptions(), "q", tmp_path, lambda *a: delivered.extend(a[2]))
    (tmp_path / "file").touch()
    connection.receive(None, [Frame("later", file=tmp_path / "file"), Frame("vacated", {"frozen": [], "later": 1})])
    assert (delivered, connection.error, list(tmp_path.iterdir())) == ([m.Vacated([])], "", [])


def test_an_agent_passes_over_an_unknown_kind_and_field(tmp_path):
    node, decoder, kinds = LocalNode("a", tmp_path), Decoder(), []
    with contextlib.ExitStack() as stack:
        node.wake()
        stack.callback(node.stop)
        agent = stack.enter_context(node._home.await_agent(None))
        agent.sendall(Frame("welcome", {"version": m.VERSION, "queue": "q", "node": "a", "later": 1}).encode())
        agent.sendall(Frame("later").encode() + Frame("vacate", {"grace": 1, "freeze": False, "later": 1}).encode())
        while "vacated" not in kinds:
            received = agent.recv(1 << 16)
            assert received, "the agent hung up"
            kinds += [frame.kind for frame in decoder.feed(received)]


@pytest.mark.parametrize("protocol_changes", [False, True])
def test_an_older_agent_finishes_its_job_and_is_then_replaced(make, monkeypatch, tmp_path, protocol_changes):
    cluster = make(["pc1"], lost_seconds=4)
    cluster.wake()
    pid = cluster.nodes["pc1"].pid
    check_agent_is_replaced_after_its_job(cluster, monkeypatch, protocol_changes, pid, tmp_path, tmp_path)


def test_an_agent_that_cannot_be_used_or_replaced_says_why(make, monkeypatch):
    def fail(only_if_idle):
        raise OSError("the disk is full")

    cluster = make("a")
    cluster.wake()
    cluster.engine.close()
    upgrade(monkeypatch, protocol_changes=True)
    monkeypatch.setattr(cluster.nodes["a"], "replace_agent", fail)
    cluster.open()
    assert "It could not be replaced (the disk is full). Restart the node." in until(cluster.engine.alarms)["agent:a"]


def test_a_duty_that_was_decided_before_a_node_was_lost_does_not_reach_its_next_boot(make):
    cluster = make("a")
    cluster.wake()
    cluster.crash("a")
    until(lambda: cluster.states["a"] == "stopped", "the node to be lost")
    cluster.engine.set_duty({"a": 0.7}, 0.5)
    cluster.nodes["a"].wake()
    cluster.engine.expect("a")
    until(lambda: cluster.states["a"] == "running", "the node to come back")
    job = cluster.shell("true")
    assert cluster.jobs.wait(job, 1).state == "waiting"
    cluster.engine.set_duty({"a": 0.7}, 0.5)
    assert cluster.wait(job).state == "done"


def test_the_slurm_engine_replaces_an_older_agent_that_has_no_jobs(monkeypatch, tmp_path):
    node = LocalNode("a", tmp_path / "a")
    engine = SlurmEngine(tmp_path / "jobs", [NodeSpec("a", node)], EngineOptions(slurm=SlurmOptions(bin=tmp_path)))
    with contextlib.ExitStack() as stack:
        node.wake()
        stack.callback(node.stop)
        node._home.await_agent(None).close()
        old = node.pid()
        upgrade(monkeypatch, protocol_changes=False)
        engine.open(lambda *_: None)
        stack.callback(engine.close)
        until(lambda: node.pid() not in (None, old), "a new agent")


def test_an_agent_that_is_a_service_is_started_again_by_its_manager_alone(tmp_path):
    node = LocalNode("a", tmp_path)
    with contextlib.ExitStack() as stack:
        old = node._launch()
        stack.callback(node.stop)
        node._home.await_agent(old).close()
        command = [*old.args[:3], "replace", "--no-launch", "--if-idle", *old.args[4:]]
        replacing = stack.enter_context(subprocess.Popen(command))
        assert old.wait(30) == 0
        with pytest.raises(subprocess.TimeoutExpired):
            replacing.wait(1)
        assert not node.alive()
        node.wake()
        assert replacing.wait(30) == 0
