"""Keeps each Slurm job's account and tier, and counts its run time and energy to its owner and account."""

import json
import sqlite3
from collections.abc import Iterable

from wattherd_scheduler.api.jobs import NO_INDEX
from wattherd_scheduler.api.tiers import TIER_RANKS
from wattherd_scheduler.api.usage import Payer, Use, add_usage
from wattherd_scheduler.slurm.snapshot import SlurmJob
from wattherd_scheduler.util.gpus import GPU

_COUNTED = """
SELECT owner, json_extract(options, '$.account'), iif(restarts = :restarts, seconds, 0)
FROM jobs LEFT JOIN tasks ON tasks.job = jobs.job AND number = :task WHERE jobs.job = :job
"""


def write_labels(db: sqlite3.Connection, job: SlurmJob, before: SlurmJob | None) -> None:
    """Store the account and the tier that a job was given with `sbatch`, or has been given since with `scontrol`.

    `before` is the job at the last poll. What wattherd has stored stays until Slurm shows a change.
    """
    old = before or SlurmJob(job.id, job.state, job.needs)
    labels = {name: getattr(job, name) for name in ("account", "tier") if getattr(job, name) != getattr(old, name)}
    if labels and before:
        db.execute("UPDATE jobs SET options = json_patch(options, ?) WHERE job = ?", (json.dumps(labels), job.number))
    elif labels:
        query = "UPDATE jobs SET options = json_patch(?, options) WHERE job = ? AND folder = ''"
        db.execute(query, (json.dumps(labels), job.number))


def read_tiers(db: sqlite3.Connection, jobs: Iterable[SlurmJob]) -> dict[int, int]:
    """Return the rank of each of these jobs that is not of the normal tier, by its number."""
    query = "SELECT job, json_extract(options, '$.tier') FROM jobs WHERE job IN (SELECT value FROM json_each(?))"
    rows = db.execute(query, (json.dumps([job.number for job in jobs]),))
    return {number: rank for number, tier in rows if (rank := TIER_RANKS.get(tier))}


def count_use(db: sqlite3.Connection, job: SlurmJob, run_seconds: float, joules: float, card_joules: float) -> None:
    """Count the job's new energy, and what its run time has grown by. Call this before its task's row is written."""
    task = job.indices[0][0] if job.indices else NO_INDEX
    values = {"job": job.number, "task": task, "restarts": job.restarts}
    owner, account, counted = db.execute(_COUNTED, values).fetchone()
    seconds, needs = max(0.0, run_seconds - counted), job.needs
    cards = dict(needs.total_gres).get(GPU) or dict(needs.gres).get(GPU, 0) * len(job.nodes)
    use = Use(seconds * needs.total_cpus, seconds * cards, joules, card_joules)
    add_usage(db, {Payer(owner, job.account or account or ""): use})
