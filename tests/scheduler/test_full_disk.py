"""A node whose disk takes nothing more."""

from tests.helpers import until
from wattherd_scheduler.agent.outbox import Outbox
from wattherd_scheduler.system.agent_dir import AgentDir

SAVER = """
cd "$WATTHERD_CHECKPOINT_DIR"
trap 'echo saved > place; : > .done' USR1
echo begun
while :; do sleep 0.05; done
"""


def test_a_task_goes_on_when_its_checkpoint_cannot_be_copied(make):
    cluster = make("a")
    cluster.wake()
    AgentDir(cluster.folder / "a").spool.rmdir()
    job = cluster.shell(SAVER, checkpoint=True, checkpoint_seconds=1)
    until(lambda: cluster.log(job).count("could not be copied") > 1, "a second try")
    assert cluster.log(job).count("begun") == 1


def test_a_result_that_was_only_half_kept_is_removed_by_the_next_agent(tmp_path):
    home = AgentDir(tmp_path)
    home.make()
    (home.kept / "7-1").mkdir()
    (home.kept / "7-1" / "story.0a1b2c3d.part").touch()
    Outbox(home)
    assert not list(home.kept.iterdir())
