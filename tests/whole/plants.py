"""Bugs to plant in the product, each with what the simulation should then say, and seeds that have shown it."""

from dataclasses import replace
from typing import NamedTuple

from wattherd.cloud.lifecycle import Lifecycle
from wattherd.control.aligned import AlignedWindow
from wattherd.control.breaker import Breaker
from wattherd.control.rolling import RollingWindow
from wattherd.control.timing import DelayEstimator
from wattherd.server import loop
from wattherd_firmware import bands
from wattherd_scheduler.builtin import loop as engine_loop
from wattherd_scheduler.builtin.connections import AgentConnections
from wattherd_scheduler.builtin.store import rows
from wattherd_scheduler.transport.connection import AgentConnection

_unfinished, _to_job, _listed = rows.unfinished, rows.to_job, Lifecycle.listed
_update, _orders, _demand = Breaker.update, loop.override_orders, engine_loop.demand


class Plant(NamedTuple):
    where: object
    what: dict
    words: str
    seeds: tuple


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


def _stop_at_once(fleet, name, reason, grace_seconds, done):
    done()


def _book_less(kind):
    book = kind._book
    return lambda rule, bookings, now: book(rule, [each._replace(watts=0.8 * each.watts) for each in bookings], now)


def _generous(breaker, now):
    _update(breaker, now)
    breaker.budget_w, breaker.sustained_w, breaker.excess_w = breaker.budget_w + 150, breaker.sustained_w + 150, 0.0


def _without(field, empty):
    return {"override_orders": lambda *arguments: _orders(*arguments)._replace(**{field: empty})}


def _always_prompt(estimator):
    estimator.average_s, estimator.is_known = estimator._sample_s, True


def _without_gangs(state):
    return replace(_demand(state), gangs=())


OVER = "over the limit"
PLANTS = {
    "a restart forgets the running tasks": Plant(rows, {"unfinished": _without_running_tasks}, "lost", ()),
    "a restart cuts a unit of work again": Plant(rows, {"to_job": _cut_afresh}, "counted twice", ()),
    "a node is stopped unvacated": Plant(AgentConnections, {"vacate": _stop_at_once}, "stopped with tasks", ()),
    "a launch is forgotten": Plant(Lifecycle, {"listed": _known_only, "launch_failed": _forget_launch}, "leaked", ()),
    "a window books too little": Plant(AlignedWindow, {"_book": _book_less(AlignedWindow)}, OVER, ()),
    "a rolling window books too little": Plant(RollingWindow, {"_book": _book_less(RollingWindow)}, OVER, ()),
    "a breaker allows a node too many": Plant(Breaker, {"update": _generous}, OVER, ()),
    "a late meter is taken for a prompt one": Plant(DelayEstimator, {"_estimate": _always_prompt}, OVER, ()),
    "a board alone sheds nothing": Plant(bands.Fallback, {"_shed": lambda *_: None}, OVER, ()),
    "a card is never limited": Plant(AgentConnection, {"set_limits": lambda *_: None}, "", ()),
    "the controller is told of no gang": Plant(engine_loop, {"demand": _without_gangs}, "several duties", ()),
    "a cap is dropped": Plant(loop, _without("caps", ()), "under a cap", ()),
    "a hold is dropped": Plant(loop, _without("holds", {}), "held off", ()),
    "a reload changes nothing": Plant(loop.ControlLoop, {"change_site": lambda *_: None}, OVER, ()),
}
