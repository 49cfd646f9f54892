"""Bugs to plant in the product, each with what the simulation should then say, and a seed that has shown it."""

from wattherd.cloud.lifecycle import Lifecycle
from wattherd.control.aligned import AlignedWindow
from wattherd_firmware import bands
from wattherd_scheduler.builtin.connections import AgentConnections
from wattherd_scheduler.builtin.store import rows

_unfinished, _to_job, _listed, _book = rows.unfinished, rows.to_job, Lifecycle.listed, AlignedWindow._book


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


def _book_less(rule, bookings, now):
    _book(rule, [booking._replace(watts=0.9 * booking.watts) for booking in bookings], now)


PLANTS = {
    "a restart forgets the running tasks": (rows, {"unfinished": _without_running_tasks}, "lost", 0),
    "a restart cuts a unit of work again": (rows, {"to_job": _cut_afresh}, "counted twice", 0),
    "a node is stopped unvacated": (AgentConnections, {"vacate": _stop_at_once}, "stopped with tasks", 0),
    "a launch is forgotten": (Lifecycle, {"listed": _known_only, "launch_failed": _forget_launch}, "leaked", 17),
    "a window books too little": (AlignedWindow, {"_book": _book_less}, "over the limit", 0),
    "a board alone sheds nothing": (bands.Fallback, {"_shed": lambda *_: None}, "over the limit", 3),
}
