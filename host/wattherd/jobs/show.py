"""Jobs in words, for a terminal. What users and nodes wrote stays text."""

import re
import shlex
import time
from collections.abc import Sequence

from wattherd.common.formatting import aligned, count, duration, money, one_line
from wattherd_scheduler.api.jobs import JobView
from wattherd_scheduler.api.tiers import NORMAL_TIER

_COLOUR_OR_CONTROL = re.compile(r"(\x1b\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")
NAME_WIDTH = 28
_WEEKDAY_SECONDS = 6 * 86400


def sanitize(output: str) -> str:
    """Return a job's output without control codes, except those that colour or redraw its line."""
    return _COLOUR_OR_CONTROL.sub(lambda found: found[1] or "\ufffd", output)


def energy(watt_hours: float) -> str:
    if watt_hours >= 999.5:
        return f"{watt_hours / 1000:,.1f} kWh"
    return f"{watt_hours:.{0 if watt_hours >= 10 else 2}f} Wh"


def cost(job: JobView) -> str:
    """Return the cost and the saving, or nothing for a job that has not run in the cloud."""
    if not job.cost_usd:
        return ""
    return money(job.cost_usd) + (f", saved {money(job.saved_usd)}" if job.saved_usd > 0 else "")


def state(job: JobView) -> str:
    if job.state == "failed":
        return f"failed ({job.exit_code})"
    if job.state == "running" and job.progress is not None:
        return f"running {int(100 * job.progress)}%"
    return job.state


def tasks(job: JobView) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in (job.tasks or {}).items() if number)


def estimate(job: JobView) -> str:
    """Return words such as "estimated start 18:15, end Fri 06:10", or nothing."""
    times = {"start": job.estimated_start, "end": job.estimated_end}
    known = ", ".join(f"{what} {_rough_time(when)}" for what, when in times.items() if when)
    return known and f"estimated {known}"


def _rough_time(when: float) -> str:
    then = time.localtime(when)
    if then[:3] == time.localtime()[:3]:
        return time.strftime("%H:%M", then)
    return time.strftime("%a %H:%M" if when < time.time() + _WEEKDAY_SECONDS else "%F %H:%M", then)


def table(jobs: Sequence[JobView]) -> str:
    rows = [("ID", "NAME", "OWNER", "STATE", "NODE", "RUN TIME", "ENERGY", "COST", "WHY"), *map(_row, jobs)]
    if not any(job.cost_usd for job in jobs):
        rows = [(*row[:-2], row[-1]) for row in rows]
    return "\n".join(aligned(rows))


def _row(job: JobView) -> tuple[str, ...]:
    name = job.name if len(job.name) <= NAME_WIDTH else job.name[: NAME_WIDTH - 1] + "…"
    ran = job.started is not None
    more = f"see wattherd jobs {job.id}" if job.notes else ""
    why = "; ".join(filter(None, (tasks(job), job.why, estimate(job), more)))
    used = (duration(job.run_seconds), energy(job.energy_wh)) if ran else ("-", "-")
    node = None if job.state == "waiting" else job.node_list
    cells = job.id, name, job.owner, state(job), node or "-", *used, cost(job) or "-", why
    return tuple(map(one_line, cells))


def details(job: JobView) -> str:
    times = {"submitted": job.submitted, "started": job.started, "ended": job.ended}
    facts = [
        ("job", job.id),
        *((key, getattr(job, key)) for key in ("name", "owner", "account")),
        ("command", shlex.join(job.command)),
        ("state", state(job)),
        ("why", job.why),
        ("tasks", tasks(job)),
        ("nodes" if job.peers else "node", job.node_list),
        ("cores", f"{job.cores} on each node" if job.peers else job.cores),
        ("priority", job.priority),
        ("tier", job.tier != NORMAL_TIER and job.tier),
        *((key, time.strftime("%F %T", time.localtime(when))) for key, when in times.items() if when),
        ("estimate", estimate(job).removeprefix("estimated ")),
        ("run time", job.started and duration(job.run_seconds)),
        ("energy", job.started and energy(job.energy_wh)),
        ("cost", cost(job)),
        *((key, getattr(job, key)) for key in ("restarts", "failures")),
        *(("note", note) for note in job.notes),
    ]
    return "\n".join(f"{key.capitalize():<10} {one_line(str(value))}" for key, value in facts if value)


def ending(job: JobView) -> str:
    """Return one sentence on a job that has ended."""
    how = {"done": "is done", "failed": f"failed with status {job.exit_code}", "cancelled": "was cancelled"}
    used = [f"{duration(job.run_seconds)} of run time", energy(job.energy_wh)] if job.started else []
    restarts = count(job.restarts, "restart") if job.restarts else ""
    facts = ", ".join(filter(None, (tasks(job), *used, cost(job), restarts)))
    return one_line(with_why(f"job {job.id} {how[job.state]}" + (f" ({facts})" if facts else ""), job))


def with_why(sentence: str, job: JobView) -> str:
    return f"{sentence}: {job.why}" if job.why else sentence
