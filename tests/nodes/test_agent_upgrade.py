"""An agent that is reached over real SSH, and is older than its host."""

import pytest

from tests.helpers import until
from tests.nodes.lab import PYTHON, SHARED_FOLDER
from tests.scheduler.cluster import Cluster
from tests.scheduler.upgrade import check_agent_is_replaced_after_its_job
from wattherd_scheduler.api.nodes import NodeSpec
from wattherd_scheduler.ssh import Login, SshNode
from wattherd_scheduler.system.agent_dir import AgentDir

pytestmark = pytest.mark.ssh


@pytest.mark.parametrize("protocol_changes", [False, True])
def test_an_older_agent_finishes_its_job_and_is_then_replaced(lab, monkeypatch, tmp_path, protocol_changes):
    pc = lab.node("pc1").boot()
    login = Login(pc.address, key=lab.key, known_hosts=lab.known_hosts)
    with Cluster(tmp_path, {}, lost_seconds=8) as cluster:
        cluster.specs = [NodeSpec("pc1", SshNode("pc1", login, "/var/lib/wattherd-agent", PYTHON))]
        cluster.engine.reconfigure(cluster.specs, cluster.options)
        cluster.engine.expect("pc1")
        until(lambda: cluster.states.get("pc1") == "running", "pc1 to come up")
        cluster.engine.set_duty({"pc1": 1.0}, 0.5)
        pid = AgentDir(pc.disk / "wattherd-agent" / "pc1").pid
        check_agent_is_replaced_after_its_job(cluster, monkeypatch, protocol_changes, pid, lab.shared, SHARED_FOLDER)
