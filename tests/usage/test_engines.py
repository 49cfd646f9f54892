"""What each engine counts to an owner and account, and which tiers it gives the controller, on a virtual clock."""

import pytest

from tests.scheduler.model import Model
from tests.slurm.snapshots import ALL, lifecycle_of, node, running
from wattherd.server.governed import with_governed_work
from wattherd_scheduler.api.engine import Demand
from wattherd_scheduler.api.usage import Payer, Use
from wattherd_scheduler.builtin.core import steering
from wattherd_scheduler.protocol.messages import Ending
from wattherd_scheduler.slurm.demand import node_tiers
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, Needs
from wattherd_scheduler.slurm.store import SlurmStore

ADA = Payer("ada", "grant7")


def counted(model):
    model.state.charge_running(model.now)
    return model.state.new_usage


def test_run_time_leaves_out_the_sleep_and_cards_keep_their_measured_energy():
    model = Model({"a": {"cores": 4, "resources": {"gpu": 2}}})
    trained = model.submit(work=1000, cores=3, resources={"gpu": 2}, account="grant7")
    model.submit(work=1000, owner="bob")
    model.set_duty("a", 0.5)
    model.scheduler.set_watts({"a": 500}, model.now)
    model.scheduler.set_card_watts(model.nodes["a"], {str(trained.number): 300}, model.now)
    model.run(40)
    counted(model)
    model.run(60)
    assert counted(model) == {ADA: Use(150, 100, 45_000, 30_000), Payer("bob", ""): Use(50, 0, 5000, 0)}


def test_every_attempt_counts_and_one_that_was_given_up_and_ran_on_counts_once():
    model = Model({"a": {}}, lost_seconds=30)
    task = model.task(model.submit(work=1000, account="grant7"))
    model.run(10)
    model.scheduler.ended(task, Ending("evicted", run_seconds=10), model.now)
    model.settle()
    model.run(20)
    assert counted(model)[ADA].core_seconds == 30
    model.scheduler.agent_disconnected(model.nodes["a"], model.now)
    model.run(100)
    assert (task.state, counted(model)[ADA].core_seconds) == ("waiting", 30)
    model.wake("a", holds=[(task.id, task.attempt, 120.0)])
    assert (task.state, counted(model)[ADA].core_seconds) == ("running", 130)


def test_a_new_account_pays_from_the_change_on():
    model = Model({"a": {}})
    job = model.submit(work=100, account="grant7")
    model.run(30)
    steering.update(model.state, job.number, {"account": "grant8"}, model.now)
    model.run(until=job)
    assert {payer.account: use.core_seconds for payer, use in counted(model).items()} == {"grant7": 30, "grant8": 70}


def test_a_job_on_several_nodes_counts_them_all_and_gives_each_its_tier():
    model = Model({"a": {"cores": 2}, "b": {"cores": 2}})
    for each in model.nodes.values():
        each.features |= {"gang"}
    model.scheduler.set_watts({"a": 100, "b": 50}, model.now)
    model.submit(work=1000, cores=2, node_count=2, account="grant7", tier="slowed-last")
    model.run(10)
    assert counted(model) == {ADA: Use(40, 0, 1500, 0)}
    assert model.demand().tiers == {"a": 1, "b": 1}


def test_a_node_has_the_highest_tier_of_its_jobs_and_of_governed_work():
    model = Model({name: {"cores": 2} for name in "abcd"})
    for name, tiers in {"a": ["slowed-first"], "b": ["slowed-first", "normal"], "c": ["normal", "slowed-last"]}.items():
        for tier in tiers:
            model.submit(work=100, nodes=(name,), tier=tier)
    assert model.demand().tiers == {"a": -1, "c": 1}
    assert with_governed_work(Demand(tiers={"a": -1, "c": 1}), {"a": 0.5, "c": 0.5}).tiers == {"c": 1}


def poll(store, time, *jobs, asleep=()):
    nodes = {name: node("allocated", used_cpus=4) for name in "ab"}
    store.record(ClusterSnapshot(nodes, list(jobs), taken=time), dict(asleep), {"a": 100, "b": 50}, keep_days=1)


def test_slurms_job_counts_all_its_nodes_and_runs_once_across_restarts_and_outlasts_its_record(tmp_path):
    needs = Needs(ALL, width=2, total_cpus=8, gres=(("gpu", 1),))
    job = running(7, "a", "b", user="ada", account="grant7")._replace(needs=needs)
    store = SlurmStore(tmp_path)
    store.card_watts = {"7": 200}
    poll(store, 1000, job)
    poll(store, 1000.5, job)
    poll(store, 1010, job._replace(used=10))
    assert store.usage() == {ADA: Use(80, 20, 3500, 2000)}
    poll(store := SlurmStore(tmp_path), 1050, job._replace(used=50))
    poll(store, 1050, job._replace(used=5, restarts=1))
    ended = job._replace(used=10, restarts=1, state="COMPLETED", ended=1060)
    poll(store, 1060, ended)
    poll(store := SlurmStore(tmp_path), 1070, ended)
    store._purge(before=2000)
    assert not store.query("SELECT * FROM jobs")
    assert store.usage() == {ADA: Use(8 * 60, 2 * 60, 3500, 2000)}


def test_slurms_job_is_not_charged_for_its_sleep_by_a_host_that_has_just_started(tmp_path):
    job = running(7, "a", user="ada", account="grant7", started=900)
    poll(SlurmStore(tmp_path), 1000, job._replace(used=100), asleep={7: 70})
    poll(store := SlurmStore(tmp_path), 1100, job._replace(used=200))
    assert store.usage()[ADA].core_seconds == 30
    poll(store, 1101, job._replace(used=201), asleep={7: 141})
    poll(store := SlurmStore(tmp_path), 1200, job._replace(used=205, state="COMPLETED", ended=1105))
    assert store.usage()[ADA].core_seconds == 64


@pytest.mark.parametrize(
    ("labels", "tiers"),
    [
        ({"qos": "slowed-last"}, {"a": 1}),
        ({"qos": "slowed-first"}, {"a": -1}),
        ({"tags": frozenset({"slowed-first"})}, {"a": -1}),
        ({"tags": frozenset({"slowed-last"})}, {}),
        ({"qos": "high"}, {}),
    ],
)
def test_sbatch_sets_a_tier_by_its_qos_and_a_comment_only_lowers_it(tmp_path, labels, tiers):
    store, job = SlurmStore(tmp_path), running(7, "a", **labels)
    lifecycle = lifecycle_of({"a": node(), "b": node()}, job)
    poll(store, 1000, job)
    assert node_tiers(lifecycle, store.tiers) == tiers
    poll(store, 1001, running(7, "a"))
    assert node_tiers(lifecycle, store.tiers) == {}
