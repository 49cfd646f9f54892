"""Bugs to plant in the product, each with what the simulation should then say."""

from typing import NamedTuple

from tests.whole import faults, people, sites
from wattherd.cloud.lifecycle import Lifecycle
from wattherd.control.aligned import AlignedWindow
from wattherd.control.breaker import Breaker
from wattherd.control.rolling import RollingWindow
from wattherd.control.timing import DelayEstimator
from wattherd.server import loop
from wattherd_firmware import bands
from wattherd_scheduler.api.jobs import JobRequest
from wattherd_scheduler.builtin import loop as engine_loop
from wattherd_scheduler.builtin.connections import AgentConnections
from wattherd_scheduler.builtin.store import rows
from wattherd_scheduler.transport.connection import AgentConnection

_unfinished, _to_job, _listed = rows.unfinished, rows.to_job, Lifecycle.listed
_book, _orders, _demand = AlignedWindow._book, loop.override_orders, engine_loop.demand


class Plant(NamedTuple):
    where: object
    what: dict
    words: str
    world: dict
    """The faults and the site under which it shows soonest."""
    seed: int = 0
    """A seed that has shown it."""


def _without_running_tasks(db):
    return [(job, [task for task in tasks if task.state != "running"]) for job, tasks in _unfinished(db)]


def _cut_afresh(row):
    job = _to_job(row)
    job.cut = max(0, job.cut - 1)
    return job


def _known_only(lifecycle, place, listed, now):
    tokens = {instance.token for instance in lifecycle.state.instances.values()}
    _listed(lifecycle, place, [row for row in listed if row.token in tokens], now)


def _forget_launch(lifecycle, token, failure, now):
    lifecycle.state.instances = {name: each for name, each in lifecycle.state.instances.items() if each.token != token}


def _stop_at_once(connections, name, reason, grace_seconds, done):
    done()


def _book_less(rule, bookings, now):
    _book(rule, [each._replace(watts=0.7 * each.watts) for each in bookings], now)


def _generous(kind):
    update = kind.update

    def generous(rule, now):
        update(rule, now)
        rule.budget_w, rule.sustained_w, rule.excess_w = rule.budget_w + 150, rule.sustained_w + 150, 0.0

    return {"update": generous}


def _without(field, empty):
    return {"override_orders": lambda *arguments: _orders(*arguments)._replace(**{field: empty})}


def _always_prompt(estimator):
    estimator.average_s, estimator.is_known, estimator.may_be_prompt = estimator._sample_s, True, False


def _without_gangs(*arguments):
    return _demand(*arguments)._replace(gangs=())


def _host_dies_before_a_peak(world):
    if world.host.process and all(each.state == "on" for each in world.home):
        world.host.kill()
        world.set_office(sites.OFFICE_MOST)
        for _ in range(330):
            world.office = sites.OFFICE_MOST
            yield 0
        world.host.start()


def _wide_gang_comes(world):
    if world.host.is_in_control:
        world.host.engine.submit_later([JobRequest("ada", ("work", "60"), node_count=3, cores=2, priority=1)])
    yield 0


OVER = "over the limit"
RESTARTS = {"faults": [faults.host_killed]}
CALM = {"faults": [], "actions": [], "limit": 1250, "measures": "building", "delay": 0, "is_delay_stated": True}
CALM |= {"is_guaranteed": False, "has_cards": False, "has_pool": False}
PLANTS = {
    "a restart forgets the running tasks": Plant(rows, {"unfinished": _without_running_tasks}, "lost", RESTARTS, 1),
    "a restart cuts a unit of work again": Plant(rows, {"to_job": _cut_afresh}, "counted twice", RESTARTS, 17),
    "a node is stopped unvacated": Plant(AgentConnections, {"vacate": _stop_at_once}, "stopped with tasks", CALM),
    "a launch is forgotten": Plant(
        Lifecycle,
        {"listed": _known_only, "launch_failed": _forget_launch},
        "leaked",
        {"faults": [faults.aws_fails], "has_pool": True},
    ),
    "a window books too little": Plant(AlignedWindow, {"_book": _book_less}, OVER, CALM | {"kind": "aligned"}),
    "a rolling window allows a node too many": Plant(
        RollingWindow, _generous(RollingWindow), OVER, CALM | {"kind": "rolling"}, 1
    ),
    "a breaker allows a node too many": Plant(
        Breaker, _generous(Breaker), OVER, CALM | {"kind": "breaker", "is_guaranteed": True}
    ),
    "a late meter is taken for a prompt one": Plant(
        DelayEstimator,
        {"_estimate": _always_prompt},
        OVER,
        CALM | {"kind": "aligned", "delay": 20, "is_guaranteed": True},
        11,
    ),
    "a board alone sheds nothing": Plant(
        bands.Fallback,
        {"_shed": lambda *_: None},
        OVER,
        CALM | {"kind": "breaker", "faults": [_host_dies_before_a_peak]},
    ),
    "a card is never limited": Plant(
        AgentConnection,
        {"set_limits": lambda *_: None},
        "under a cap",
        CALM | {"has_cards": True, "has_pool": False, "actions": [people.cap]},
        15,
    ),
    "the controller is told of no gang": Plant(
        engine_loop,
        {"demand": _without_gangs},
        "several duties",
        CALM | {"has_cards": True, "faults": [_wide_gang_comes]},
    ),
    "a cap is dropped": Plant(loop, _without("caps", ()), "under a cap", CALM | {"actions": [people.cap]}),
    "a hold is dropped": Plant(loop, _without("holds", {}), "held off", CALM | {"actions": [people.hold_off]}),
    "a reload changes nothing": Plant(
        loop.ControlLoop,
        {"change_site": lambda *_: None},
        OVER,
        CALM | {"kind": "breaker", "limit": 1500, "actions": [people.change_limit]},
    ),
}
