"""Cards are handed out: real agents on the stand-in for NVML, under the built-in engine."""

import os

import pytest

from tests.hardware.machine import GPU_IS_LOST, FakeMachine
from tests.helpers import until
from tests.scheduler.cluster import Cluster, is_gone
from wattherd_scheduler.agent.cards import CardPool
from wattherd_scheduler.api.jobs import JobError
from wattherd_scheduler.hardware.discovery import find_cards
from wattherd_scheduler.protocol.hardware import SetLimits
from wattherd_scheduler.util.gpus import is_model

SHOW = 'echo "[$CUDA_VISIBLE_DEVICES]"'


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """A node with two A100 and a V100. The machine is under `machine`."""
    folder = tmp_path_factory.mktemp("cards")
    machine = FakeMachine(folder)
    machine.add_nvidia(), machine.add_nvidia("Tesla V100-SXM2-32GB", 32768), machine.add_nvidia()
    with Cluster(folder, {"a": {"cores": 4, "resources": {"gpu": 3}}}) as cluster:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in machine.env.items():
                patch.setenv(name, value)
            cluster.wake()
        cluster.machine = machine
        until(cluster.engine.hardware, "the first report")
        yield cluster


def hold(node, **resources):
    """Start a job that lasts, and return its id and the cards that it sees."""
    id = node.shell(f"{SHOW}; exec sleep 600", resources=resources, environment={"CUDA_VISIBLE_DEVICES": "7"})
    return id, until(lambda: node.log(id), "the job to start").strip()


def cancel(node, *ids):
    for id in ids:
        node.jobs.cancel(id, "ada")
    until(lambda: not any(card.holder for card in node.engine.hardware()["a"].cards), "the cards to come free")


@pytest.mark.parametrize(
    ("model", "wanted", "matches"),
    [
        ("NVIDIA A100-SXM4-40GB", "a100", True),
        ("NVIDIA A100-SXM4-40GB", "a10", False),
        ("NVIDIA GeForce RTX 4090", "rtx4090", True),
        ("NVIDIA GeForce RTX 4090", "RTX_4090", True),
        ("NVIDIA A100 80GB PCIe", "a100_80gb", True),
        ("NVIDIA RTX A4000", "a40", False),
    ],
)
def test_a_model_is_named_by_whole_words(model, wanted, matches):
    assert is_model(model, wanted) == matches


def test_each_task_gets_its_own_cards_and_one_that_asked_for_none_sees_none(node):
    (first, one), (second, two), (third, none) = hold(node, gpu=1), hold(node, gpu=2), hold(node)
    assert (one, two, none) == ("[0]", "[1,2]", "[]")
    until(lambda: node.engine.demand().busy == {"a": 1.0}, "the cards to make the node busy")
    waiting = node.shell(SHOW, resources={"gpu": 1})
    node.jobs.cancel(first, "ada")
    assert (node.wait(waiting).state, node.log(waiting)) == ("done", "[0]\n")
    cancel(node, second, third)


def test_a_model_can_be_asked_for_and_one_that_is_not_there_is_refused(node):
    (first, a100), (second, v100) = hold(node, **{"gpu:a100": 2}), hold(node, **{"gpu:v100": 1})
    assert (a100, v100) == ("[0,2]", "[1]")
    with pytest.raises(JobError, match=r"no node has the h100 cards .* NVIDIA A100-SXM4-40GB, Tesla V100"):
        node.shell("true", resources={"gpu:h100": 1})
    cancel(node, first, second)


def test_a_warm_worker_is_used_only_for_its_own_cards_and_leaves_them_to_the_next_job(node):
    def look():
        return os.environ["CUDA_VISIBLE_DEVICES"], os.getpid()

    seen = [node.value(node.call(look, resources=each)) for each in ({}, {"gpu": 1}, {"gpu": 1}, {})]
    assert [cards for cards, _ in seen] == ["", "0", "0", ""]
    assert seen[0] == seen[3]
    assert seen[1] == seen[2]
    id, cards = hold(node, gpu=1)
    assert (cards, is_gone(seen[1][1]), is_gone(seen[0][1])) == ("[0]", True, False)
    cancel(node, id)


def test_a_jobs_energy_has_what_its_cards_measured(node):
    node.engine.account({"a": 400.0}, "")
    (plain, _), (heavy, _) = hold(node), hold(node, gpu=1)
    node.machine.cards[0].wanted_mw = 300_000
    until(lambda: node.jobs.get(heavy).run_seconds > 3, "some seconds of work")
    cancel(node, plain, heavy)
    node.machine.cards[0].wanted_mw = 0
    watts = {id: 3600 * node.jobs.get(id).energy_wh / node.jobs.get(id).run_seconds for id in (plain, heavy)}
    assert watts[heavy] > 1.5 * watts[plain]
    assert sum(watts.values()) == pytest.approx(400, rel=0.25)


def test_a_lost_card_is_not_handed_out_and_its_jobs_wait(node):
    node.machine.cards[0].error = GPU_IS_LOST
    until(lambda: node.engine.hardware()["a"].missing_cards == 1, "the loss to be reported")
    assert node.engine.hardware()["a"].alarms[0].startswith("GPU 0 is lost")
    id, cards = hold(node, gpu=2)
    assert cards == "[1,2]"
    cancel(node, id)
    whole = node.shell(SHOW, resources={"gpu": 3})
    assert "lost or missing" in node.jobs.get(whole).why
    node.machine.cards[0].error = 0
    assert (node.wait(whole).state, node.log(whole)) == ("done", "[0,1,2]\n")


def test_a_card_that_someone_else_keeps_busy_keeps_the_node_on_and_is_handed_out_last(node):
    node.machine.cards[0].wanted_mw, node.machine.cards[0].pid = 300_000, os.getpid()
    assert "is using GPU 0" in until(lambda: node.engine.demand().pinned.get("a"), "the node to be kept on")
    id, cards = hold(node, gpu=1)
    assert cards == "[1]"
    cancel(node, id)


def test_amd_cards_are_named_to_rocm_and_unseen_ones_go_by_number(machine):
    machine.add_amd(), machine.add_amd()
    pool, submitters = CardPool(), {"CUDA_VISIBLE_DEVICES": "3", "HIP_VISIBLE_DEVICES": "3", "HOME": "/"}
    assert pool.environment(submitters, pool.take("1", {"gpu": 1})) == submitters
    pool.count = 2
    assert pool.take("1", {"gpu": 1}) is None
    pool.offer_unseen()
    assert pool.environment({}, pool.take("1", {"gpu:a100": 1}))["CUDA_VISIBLE_DEVICES"] == "0"
    pool.offer(find_cards()[0], busy=())
    assert pool.environment(submitters, pool.take("2", {"gpu:gfx90a": 1})) == {"HOME": "/", "ROCR_VISIBLE_DEVICES": "1"}


def test_time_under_a_limit_counts_toward_a_time_limit_by_the_speed_that_is_left(node):
    node.engine.set_limits({"a": SetLimits(speed=0.01)})
    limited = node.shell("sleep 1", resources={"gpu": 1}, time_limit=0.5)
    plain = node.shell("sleep 600", time_limit=0.5)
    assert [node.wait(id).state for id in (limited, plain)] == ["done", "failed"]
    node.engine.set_limits({"a": SetLimits()})


def test_a_local_node_that_was_given_no_hardware_leaves_the_machines_alone(nvidia, tmp_path):
    nvidia.add_package()
    with Cluster(tmp_path, {"a": {}}) as cluster:
        cluster.wake()
        cluster.engine.set_limits({"a": SetLimits(gpu=150, cpu=50)})
        id = cluster.shell(SHOW, environment={"CUDA_VISIBLE_DEVICES": "1"})
        assert (cluster.wait(id).state, cluster.log(id), cluster.engine.hardware()) == ("done", "[1]\n", {})
    assert ([card.sets for card in nvidia.cards], nvidia.records.exists()) == ([0, 0], False)
