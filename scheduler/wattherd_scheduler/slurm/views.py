"""Turns the stored rows of Slurm's jobs into the views that their owners see."""

import json
import re
import sqlite3

from wattherd_scheduler.agent.slurm.throttle import SUSPENDED
from wattherd_scheduler.api.job_service import why_slowed
from wattherd_scheduler.api.jobs import ENDED, JobView, task_id
from wattherd_scheduler.slurm.poller import SlurmPoller

_SUMS = """
SELECT state, count(*) AS count, min(started) AS started, sum(earlier_seconds + seconds) AS seconds,
    sum(joules) AS joules, max(exit_code) AS exit_code, sum(restarts) AS restarts, sum(failures) AS failures
FROM tasks WHERE job = ? GROUP BY state
"""
_WAITS = {
    "JobHeldUser": "is held; `scontrol release` lets it go",
    "JobHeldAdmin": "is held by an administrator",
    "BeginTime": "waits for its start time, as a requeued job does for a while",
    "DependencyNeverSatisfied": "waits for a job that has failed",
    "JobArrayTaskLimit": "as many of its tasks run as may at once",
}


class SlurmViewer:
    def __init__(self, poller: SlurmPoller) -> None:
        self._store, self._poller = poller.store, poller

    def task(self, job: sqlite3.Row, task: sqlite3.Row) -> JobView:
        has_ended = task["ended"] is not None
        return _view(job, task["earlier_seconds"] + task["seconds"], task["joules"])._replace(
            id=task_id(job["job"], task["number"]),
            why=self._why(task),
            progress=1.0 if task["state"] == "done" else None,
            has_outputs=bool(job["has_outputs"]) and has_ended and task["state"] != "cancelled",
            **{name: task[name] for name in ("state", "node", "started", "ended", "exit_code", "restarts", "failures")},
        )

    def array(self, job: sqlite3.Row) -> JobView:
        sums = self._store.query(_SUMS, job["job"])
        counts = {row["state"]: row["count"] for row in sums}
        ended = sum(counts.get(state, 0) for state in ENDED)
        sample = self._store.query("SELECT * FROM tasks WHERE job = ? AND state = ? LIMIT 1", job["job"], job["state"])
        return _view(job, sum(row["seconds"] for row in sums), sum(row["joules"] for row in sums))._replace(
            why=self._why(sample[0]) if sample else "",
            started=min((row["started"] for row in sums if row["started"]), default=None),
            progress=ended / max(1, sum(counts.values())),
            exit_code=None if job["ended"] is None else max(row["exit_code"] or 0 for row in sums),
            restarts=sum(row["restarts"] for row in sums),
            failures=sum(row["failures"] for row in sums),
            tasks=counts,
            has_outputs=bool(job["has_outputs"]) and ended > 0,
        )

    def _why(self, task: sqlite3.Row) -> str:
        poller = self._poller
        if task["state"] == "waiting":
            return _why_waiting(task["why"], poller.power_reason, poller.are_nodes_off)
        if task["state"] != "running":
            return str(task["why"])
        duty = poller.duties.get(task["id"], 1.0)
        if task["id"] in poller.lifecycle.evictions:
            return "is about to be requeued, since one of its nodes is to stop"
        if duty == SUSPENDED:
            return "suspended in Slurm"
        return "" if poller.lifecycle.is_released else why_slowed(duty, poller.power_reason)


def _why_waiting(reason: str, power_reason: str, are_nodes_off: bool) -> str:
    """Explain the reason code that Slurm gives for a pending job."""
    if reason.startswith("Dependency "):
        return f"waits for job {', '.join(re.findall(r'[:]([0-9]+)', reason)[:5]) or 'of the same name'}"
    if reason in _WAITS:
        return _WAITS[reason]
    if reason.startswith(("ReqNodeNotAvail", "Nodes required", "NodeDown", "Resources", "Priority")):
        if are_nodes_off:
            return power_reason or "waits for a node to be started"
        return "every node that could run it is busy"
    return "" if reason in ("", "None") else f"Slurm gives the reason {reason}"


def _view(job: sqlite3.Row, seconds: float, joules: float) -> JobView:
    return JobView(
        id=str(job["job"]),
        command=tuple(json.loads(job["command"])),
        why="",
        node=None,
        started=None,
        run_seconds=seconds,
        energy_wh=joules / 3600,
        progress=None,
        exit_code=None,
        restarts=0,
        failures=0,
        tasks=None,
        has_outputs=False,
        notes=tuple(json.loads(job["notes"])),
        **{name: job[name] for name in ("owner", "name", "state", "cores", "priority", "submitted", "ended")},
    )
