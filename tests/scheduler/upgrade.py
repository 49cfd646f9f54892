"""Makes the code in this process pass for a later release of wattherd."""

import functools

from tests.helpers import until
from wattherd_scheduler.protocol.messages import VERSION
from wattherd_scheduler.transport import bundle, connection

RUNS_UNTIL = "echo start >> starts; echo before; until [ -e enough ]; do sleep 0.05; done; echo after"


def upgrade(monkeypatch, protocol_changes):
    version = VERSION + 1 if protocol_changes else VERSION
    sources, name = dict(bundle._sources()), "wattherd_scheduler/protocol/messages.py"
    sources[name] = sources[name].replace(b"\nVERSION = %d\n" % VERSION, b"\nVERSION = %d  # later\n" % version)
    monkeypatch.setattr(bundle, "_sources", lambda: sources)
    for cached in ("build_id", "zipapp"):
        monkeypatch.setattr(bundle, cached, functools.cache(getattr(bundle, cached).__wrapped__))
    monkeypatch.setattr(connection, "VERSION", version)
    monkeypatch.setattr(connection, "_INCOMPATIBLE_RETRY_SECONDS", 0.3)


def check_agent_is_replaced_after_its_job(cluster, monkeypatch, protocol_changes, agent_pid, folder, folder_on_node):
    """The cluster has one running node, pc1, and a short `lost_seconds`."""
    job = cluster.shell(RUNS_UNTIL, folder=str(folder_on_node))
    cluster.await_log(job, "before")
    old = agent_pid()
    cluster.engine.close()
    upgrade(monkeypatch, protocol_changes)
    bundle.zipapp()
    cluster.open()
    lost_at = cluster.engine.loop.now() + cluster.options.lost_seconds
    cluster.engine.set_duty({"pc1": 1.0}, 0.5)
    waiting = cluster.shell("echo next", folder=str(folder_on_node))

    until(lambda: cluster.engine.loop.now() > lost_at + 1, "the time after which a silent node's tasks are lost")
    if protocol_changes:
        assert until(cluster.engine.alarms) == {
            "agent:pc1": "The agent on pc1 cannot be used: it speaks version 1 of the protocol, and this host speaks "
            "version 2. Its jobs run on at the fallback duty, and it is replaced when they have ended."
        }
        assert "its agent speaks version 1 of the protocol" in cluster.engine.node_errors()["pc1"]
    else:
        assert (cluster.engine.alarms(), cluster.states) == ({}, {"pc1": "running"})
    assert (agent_pid(), cluster.jobs.wait(job, 0).state) == (old, "running")

    (folder / "enough").touch()
    assert [(view.state, view.restarts) for view in map(cluster.wait, (job, waiting))] == [("done", 0)] * 2
    assert (cluster.log(job), (folder / "starts").read_text()) == ("before\nafter\n", "start\n")
    new = until(lambda: agent_pid() != old and agent_pid(), "a new agent")
    assert cluster.wait(cluster.shell("sleep 1.5", folder=str(folder_on_node))).state == "done"
    assert (agent_pid(), cluster.engine.alarms(), cluster.states) == (new, {}, {"pc1": "running"})
