"""What is wanted of the nodes, and what Slurm and the agents are told."""

import pytest

from tests.slurm.snapshots import OURS, advance, lifecycle_of, node, off, pending, running
from wattherd_scheduler.agent.slurm.throttle import PERIOD, duty_phase
from wattherd_scheduler.api.engine import Want
from wattherd_scheduler.api.jobs import JobRequest
from wattherd_scheduler.api.nodes import NodeSpec
from wattherd_scheduler.slurm import agents, batch, cloud, demand, reconcile, time_limits
from wattherd_scheduler.slurm.lifecycle import FIRST_RETRY_SECONDS, REGISTER_SECONDS
from wattherd_scheduler.slurm.matcher import STARVING_SECONDS, Matcher, startable
from wattherd_scheduler.slurm.reconcile import DesiredState
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, Reservation
from wattherd_scheduler.slurm.time_limits import TimeLimit

SAVES = frozenset({"checkpoint"})


def wants(nodes, *jobs, now=0, **fields):
    snapshot = ClusterSnapshot(nodes, list(jobs), **fields)
    cores = {name: each.cpus for name, each in nodes.items()}
    return Matcher(snapshot, cores, [name for name in nodes if nodes[name].takes_jobs]).wants(startable(snapshot), now)


def as_cloud_job(job, asleep=0.0, limits=None):
    lifecycle = lifecycle_of({"a": node()}, job)
    matcher = Matcher(lifecycle.snapshot, {"a": 4}, ["a"])
    [found] = cloud.describe(lifecycle, matcher, {}, {"a": 1.0}, set(), {job.id: asleep}, limits or {})
    return found


@pytest.mark.parametrize(
    ("needs", "want"),
    [
        ({}, Want(("a", "b"), 1, 1)),
        ({"partitions": frozenset({"gpu"})}, Want(("b",), 1, 1)),
        ({"constraint": "fast"}, Want(("b",), 1, 1)),
        ({"gres": (("gpu", 1),)}, Want(("b",), 4, 4)),
        ({"memory_mb": 5000}, Want(("b",), 8, 8)),
        ({"cpus": 5}, Want(("b",), 8, 8)),
        ({"required": ("a",)}, Want(("a",), 1, 1)),
        ({"excluded": ("a",)}, Want(("b",), 1, 1)),
        ({"is_exclusive": True}, Want(("a", "b"), 4, 4)),
        ({"width": 2}, Want(("a", "b"), 2, 1, 2)),
        ({"width": 3}, None),
        ({"width": 2, "constraint": "fast"}, None),
        ({"required": ("elsewhere",)}, None),
        ({"reservation": "next-week"}, None),
    ],
)
def test_a_job_wants_the_nodes_that_it_can_use(needs, want):
    big = off(
        cpus=8, memory_mb=8000, features=frozenset({"fast"}), gres=(("gpu", 2),), partitions=frozenset({"all", "gpu"})
    )
    assert wants({"a": off(), "b": big}, pending(1, needs)) == ((want,) if want else ())


@pytest.mark.parametrize(
    "fields",
    [
        {"priority": 0},
        {"dependency": "afterok:1"},
        {"reason": "BeginTime"},
        {"reason": "ReqNodeNotAvail, UnavailableNodes:a", "eligible": 3600.0},
        {"reason": "AssocMaxJobsLimit"},
    ],
)
def test_a_job_that_could_not_start_wants_nothing(fields):
    assert wants({"a": off()}, pending(2, **fields)) == ()


def test_room_on_running_nodes_is_used_first_and_an_array_keeps_to_its_throttle():
    nodes = {"a": node("mixed", used_cpus=1), "b": off()}
    array = pending(1, array=1, indices=(range(100),))
    assert wants(nodes, array) == (Want(("a", "b"), 97, 1),)
    assert wants(nodes, array._replace(at_once=6), running(2, "a", array=1)) == (Want(("a", "b"), 2, 1),)


def test_a_reservation_keeps_its_nodes_for_its_jobs():
    jobs = pending(1), pending(2, {"reservation": "class"})
    found = wants({"a": off(), "b": off()}, *jobs, reservations=(Reservation("class", frozenset("b"), True),))
    assert [want.nodes for want in found] == [("a",), ("b",)]


def test_a_wide_job_waits_for_busy_nodes_with_the_rest_off_but_not_for_ever():
    nodes = {"a": node("allocated", used_cpus=4), "b": off(), "c": off()}
    jobs = running(1, "a"), pending(2, {"width": 3})
    assert wants(nodes, *jobs) == ()
    assert wants(nodes, *jobs, now=STARVING_SECONDS + 1) == (Want(("b", "c"), 2, 1, 2),)


@pytest.mark.parametrize(
    ("state", "reason", "desired", "steps"),
    [
        ("idle", "", "drained", "DRAIN"),
        ("idle+drain", OURS, "off", "POWER_DOWN"),
        ("idle+drain+power_down", OURS, "off", ""),
        ("idle+powering_down", OURS, "off", "DRAIN"),
        ("idle+drain+powered_down", OURS, "off", ""),
        ("idle+powered_down", "", "off", "DRAIN"),
        ("down*", "Not responding", "off", "DOWN RESUME DRAIN POWER_DOWN"),
        ("down~", "ResumeTimeout reached", "off", "DOWN RESUME DRAIN"),
        ("idle#", "", "off", "DOWN RESUME DRAIN POWER_DOWN"),
        ("idle+drain+powered_down", OURS, "on", ""),
        ("idle+drain", OURS, "on", "RESUME"),
        ("idle", "", "on", ""),
        *(("idle+drain", "new disk", desired, "") for desired in ("on", "drained", "off")),
        *(("down", "fan", desired, "") for desired in ("on", "drained", "off")),
    ],
)
def test_the_next_steps_follow_from_what_slurm_shows(state, reason, desired, steps):
    assert (
        " ".join(step for step, _ in reconcile.steps(node(state, reason), DesiredState(desired), has_jobs=False))
        == steps
    )


def test_a_drain_that_slurm_dropped_for_our_power_down_is_put_back():
    assert reconcile.steps(node("idle+powering_down", "fan"), DesiredState("off"), has_jobs=False) == [("DRAIN", "fan")]


def test_the_calls_do_not_grow_with_the_nodes():
    nodes = {
        f"n{n}": node(("idle", "down*", "idle+drain")[n % 3], ("", "Not responding", OURS)[n % 3]) for n in range(900)
    }
    desired = {name: DesiredState(("off", "on")[n % 2], f"reason {n}") for n, name in enumerate(nodes)}
    assert len(reconcile.updates(ClusterSnapshot(nodes), desired)) <= 4 + reconcile.MAX_REASONS


def test_a_node_is_ours_from_the_call_that_drains_it():
    nodes = {"n1": node("idle+powered_down"), "n2": node("idle+powered_down"), "sick": node(), "well": node()}
    desired = dict.fromkeys(nodes, DesiredState("on")) | {"sick": DesiredState("unhealthy", "health_command: fan")}
    assert list(reconcile.drained_as_ours(reconcile.updates(ClusterSnapshot(nodes), desired))) == ["n1", "n2"]


def test_a_job_is_signalled_and_given_time_before_it_is_requeued_and_its_node_stops():
    job, done = running(1, "a", "b", tags=SAVES), []
    lifecycle = lifecycle_of({"a": node("allocated"), "b": node("allocated")}, job)
    lifecycle.nodes["b"].duty = 0.2
    lifecycle.vacate("a", "a busy office", 20, lambda: done.append("a"), now=0)
    advance(lifecycle, 1)
    assert (lifecycle.desired_states()["a"], lifecycle.checkpointing) == (
        DesiredState("drained", "off: a busy office"),
        {},
    )
    lifecycle.update(ClusterSnapshot({"a": node("allocated+drain", OURS), "b": node("allocated")}, [job]))
    advance(lifecycle, 2)
    told = dict(agents.agent_orders(lifecycle, agents.ClusterInfo("lab"), {}, 2))
    assert (told["a"].save, told["b"].save, told["b"].duties) == ([1], [1], [(1, 1.0)])
    assert (lifecycle.requeues(11), lifecycle.requeues(12)) == ([], ["1"])
    lifecycle.update(ClusterSnapshot(lifecycle.snapshot.nodes, [pending(1, restarts=1)]))
    lifecycle.nodes["a"].jobs = {}
    advance(lifecycle, 13)
    assert (done, lifecycle.requeues(13)) == (["a"], [])


@pytest.mark.parametrize("job", [running(1, "a", may_requeue=False), running(1, "a", state="SUSPENDED")])
def test_a_node_stays_for_a_job_that_slipped_in_before_the_drain(job):
    lifecycle = lifecycle_of({"a": node()})
    lifecycle.vacate("a", "no work", 20, pytest.fail, now=0)
    lifecycle.update(ClusterSnapshot({"a": node("allocated+drain", OURS)}, [job]))
    advance(lifecycle, 30)
    assert (lifecycle.told, lifecycle.requeues(30), lifecycle.desired_states()) == (
        [("a", "running")],
        [],
        {"a": DesiredState("on")},
    )


def test_with_slurm_silent_a_job_that_is_not_known_keeps_its_node_and_nothing_is_woken():
    lifecycle = lifecycle_of({"a": node()})
    lifecycle.is_stale = True
    lifecycle.agent_reported("a", {7: 0.0}, now=0)
    told = demand.current_demand(lifecycle, demand.PendingWork((Want(("a",), 1),)), {}, 0)
    assert (told.wants, told.busy, set(told.pinned)) == ((), {"a": 1.0}, {"a"})
    lifecycle.update(lifecycle.snapshot, began=1)  # Slurm has no such job: these are processes that one has left behind
    told = demand.current_demand(lifecycle, demand.PendingWork(), {}, 2)
    assert (told.busy, told.pinned) == ({}, {})


@pytest.mark.parametrize(
    ("state", "comment", "is_requeued"),
    [
        ("FAILED", "", True),
        ("COMPLETED", "checkpoint", True),
        ("COMPLETED", "wattherd checkpoint", False),
        ("COMPLETED", "", False),
        ("CANCELLED", "checkpoint", False),
    ],
)
def test_a_job_that_ends_during_its_eviction(state, comment, is_requeued):
    job = running(1, "a", tags=frozenset(comment.split()))
    lifecycle = lifecycle_of({"a": node("allocated")}, job)
    lifecycle.evict(job, 5, now=0)
    lifecycle.update(ClusterSnapshot(lifecycle.snapshot.nodes, [job._replace(state=state)]))
    assert bool(lifecycle.requeues(5)) == is_requeued


def test_a_wide_job_has_one_duty_and_the_least_work_is_cheapest_to_lose():
    jobs = (
        running(1, "a", "b", used=1000),
        running(2, "c", used=1000, tags=SAVES),
        running(3, "d", used=300, limit=600),
    )
    lifecycle = lifecycle_of({name: node("allocated", used_cpus=4) for name in "abcd"}, *jobs)
    lifecycle.nodes["b"].duty = 0.3
    told = dict(agents.agent_orders(lifecycle, agents.ClusterInfo("lab"), {}, 0))
    assert (told["a"].duties, told["a"].wide, told["b"].duty, told["b"].duties) == ([(1, 0.3)], [1], 0.3, [])
    work = demand.current_demand(lifecycle, demand.PendingWork(), {1: 400}, 0)
    assert sorted(work.vacate_cost, key=work.vacate_cost.get) == ["c", "d", "a", "b"]
    assert (work.gangs, work.ends_in) == ((("a", "b"),), {"d": 300})
    lifecycle.draining = frozenset("d")
    assert lifecycle.desired_states()["d"].state == "drained"


def test_a_node_whose_slurmd_never_registers_is_set_aside_for_longer_each_time():
    lifecycle = lifecycle_of({"a": off()})
    advance(lifecycle, REGISTER_SECONDS + 1)
    again = REGISTER_SECONDS + FIRST_RETRY_SECONDS + 2
    assert (demand.usable_nodes(lifecycle, again - 2), demand.usable_nodes(lifecycle, again)) == ([], ["a"])
    advance(lifecycle, again)
    assert demand.usable_nodes(lifecycle, again + 1.5 * FIRST_RETRY_SECONDS) == []


def test_a_node_whose_agent_is_silent_counts_as_on_until_slurm_misses_it_too():
    lifecycle = lifecycle_of({"a": node()})
    lifecycle.agent_disconnected("a", 0, is_gone=False)
    advance(lifecycle, 1000)
    assert (lifecycle.told, lifecycle.why_pinned("a")) == ([], "its agent does not answer")
    lifecycle.update(ClusterSnapshot({"a": node("idle*")}))
    advance(lifecycle, 1001)
    assert lifecycle.told == [("a", "stopped")]


def test_time_asleep_is_given_back_once_and_taken_away_at_a_requeue():
    def adjust(job, asleep, limits):
        return time_limits.adjust(ClusterSnapshot({}, [job]), {1: asleep}, {1: 1.0}, limits)

    job = running(1, "a", limit=3600, used=600)
    assert adjust(job, 300, {}) == ({1: TimeLimit(60, 60)}, [])
    assert adjust(job._replace(limit=4200), 300, {1: TimeLimit(60, 60)}) == ({1: TimeLimit(60, 70)}, [])  # an agent's
    limits, calls = adjust(job._replace(used=3000), 300, {})
    assert (limits, calls) == ({1: TimeLimit(60, 65)}, [("update", "JobId=1", "TimeLimit=65")])
    assert adjust(job._replace(used=3000), 300, limits)[1] == calls  # Slurm did not hear it
    assert adjust(job._replace(used=3500, limit=3900), 300, limits)[1] == []
    assert adjust(job._replace(used=4400, limit=4500), 360, limits)[1] == [("update", "JobId=1", "TimeLimit=76")]
    assert adjust(pending(1, limit=3900), 0, limits)[1] == [("update", "JobId=1", "TimeLimit=60")]


@pytest.mark.parametrize(("words", "limit"), [({"expect-3600"}, None), ((), 3600), ((), 6300)])
def test_the_pools_do_not_take_time_asleep_for_work_done(words, limit):
    job = running(1, "a", used=3000, limit=limit, tags=frozenset({"cloud", *words}))
    seen = as_cloud_job(job, asleep=2400, limits={1: TimeLimit(60, limit // 60)} if limit else None)
    assert (seen.seconds, seen.running[0].unsaved_seconds) == (3000, 600)


@pytest.mark.parametrize(("asked", "arch"), [("", ""), ("amd64", "x86_64"), ("ARM64", "aarch64")])
def test_the_pools_hear_of_a_jobs_architecture(asked, arch, tmp_path):
    request = JobRequest("ann", ("true",), arch=asked, cloud=True)
    options = batch.prepare(request, tmp_path / "jobs", {}, {"a": NodeSpec("a", None)}, 600).options
    [comment] = [option.removeprefix("--comment=") for option in options if option.startswith("--comment=")]
    assert as_cloud_job(pending(1, tags=frozenset(comment.split()))).arch == arch


def test_jobs_on_one_node_take_turns():
    for step in range(50):
        assert sum(duty_phase(0.25, lane, 1000.001 + step * PERIOD / 50)[0] for lane in range(8)) == 2


@pytest.mark.parametrize(
    ("fields", "waiting"),
    [
        ({"reason": "PartitionNodeLimit"}, 1),
        ({"reason": "BeginTime", "restarts": 1, "eligible": 120.0}, 1),
        ({"reason": "BeginTime", "restarts": 1, "eligible": 3600.0}, 0),
        ({"reason": "BeginTime", "eligible": 120.0}, 0),
        ({"reason": "Licenses"}, 0),
    ],
)
def test_a_cloud_job_wants_instances_while_it_is_too_wide_for_home_or_was_just_requeued(fields, waiting):
    job = as_cloud_job(pending(1, {"width": 4}, tags=frozenset({"cloud"}), **fields))
    assert (job.width, job.waiting, job.home_able, job.home_slots) == (4, waiting, False, 0)
