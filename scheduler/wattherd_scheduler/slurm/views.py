"""Slurm's jobs as their owners see them."""

import json
import sqlite3

from wattherd_scheduler.api.job_service import why_slowed
from wattherd_scheduler.api.jobs import ENDED, JobView, task_id
from wattherd_scheduler.slurm.endings import why_waiting
from wattherd_scheduler.slurm.poller import SlurmPoller
from wattherd_scheduler.slurm.store import SlurmStore

_SUMS = """
SELECT state, count(*) AS count, min(started) AS started, sum(earlier_seconds + seconds) AS seconds,
    sum(joules) AS joules, max(exit_code) AS exit_code, sum(restarts) AS restarts, sum(failures) AS failures
FROM tasks WHERE job = ? GROUP BY state
"""


class Viewer:
    def __init__(self, ledger: SlurmStore, poller: SlurmPoller) -> None:
        self._ledger, self._poller = ledger, poller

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
        sums = self._ledger.query(_SUMS, job["job"])
        counts = {row["state"]: row["count"] for row in sums}
        ended = sum(counts.get(state, 0) for state in ENDED)
        like = self._ledger.query("SELECT * FROM tasks WHERE job = ? AND state = ? LIMIT 1", job["job"], job["state"])
        return _view(job, sum(row["seconds"] for row in sums), sum(row["joules"] for row in sums))._replace(
            why=self._why(like[0]) if like else "",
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
            return why_waiting(task["why"], poller.power_reason, poller.are_nodes_off)
        if task["state"] != "running":
            return str(task["why"])
        duty = poller.duties.get(task["id"], 1.0)
        if task["id"] in poller.keeper.evictions:
            return "is about to be requeued, since one of its nodes is to stop"
        if duty < 0:
            return "suspended in Slurm"
        return "" if poller.keeper.is_released else why_slowed(duty, poller.power_reason)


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
