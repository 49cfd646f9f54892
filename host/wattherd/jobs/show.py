"""Jobs in words, for a terminal. What users and nodes wrote stays text."""

import re
import shlex
import time
from collections.abc import Sequence

from wattherd.common.formatting import count, duration, money, one_line
from wattherd.jobs.remote import Job

_COLOUR_OR_CONTROL = re.compile(r"(\x1b\[[0-9;]*[mK])|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")
NAME_WIDTH = 28


def tame(output: str) -> str:
    """A job's output may colour and redraw its line. It may not steer the terminal."""
    return _COLOUR_OR_CONTROL.sub(lambda found: found[1] or "\ufffd", output)


def energy(watt_hours: float) -> str:
    if watt_hours >= 999.5:
        return f"{watt_hours / 1000:,.1f} kWh"
    return f"{watt_hours:.{0 if watt_hours >= 10 else 2}f} Wh"


def cost(job: Job) -> str:
    """Empty for a job that has not run in the cloud."""
    if not job["cost_usd"]:
        return ""
    return money(job["cost_usd"]) + (f", saved {money(job['saved_usd'])}" if job["saved_usd"] > 0 else "")


def state(job: Job) -> str:
    if job["state"] == "failed":
        return f"failed ({job['exit_code']})"
    if job["state"] == "running" and job["progress"] is not None:
        return f"running {int(100 * job['progress'])}%"
    return str(job["state"])


def tasks(job: Job) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in (job["tasks"] or {}).items() if number)


def table(jobs: Sequence[Job]) -> str:
    rows = [("ID", "NAME", "OWNER", "STATE", "NODE", "RUN TIME", "ENERGY", "COST", "WHY"), *map(_row, jobs)]
    if not any(job["cost_usd"] for job in jobs):
        rows = [(*row[:-2], row[-1]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _row(job: Job) -> tuple[str, ...]:
    name = job["name"] if len(job["name"]) <= NAME_WIDTH else job["name"][: NAME_WIDTH - 1] + "…"
    ran = job["started"] is not None
    why = "; ".join(filter(None, (tasks(job), job["why"], job["notes"] and f"see wattherd jobs {job['id']}")))
    used = (duration(job["run_seconds"]), energy(job["energy_wh"])) if ran else ("-", "-")
    node = job["state"] != "waiting" and job["node"]
    cells = job["id"], name, job["owner"], state(job), node or "-", *used, cost(job) or "-", why
    return tuple(map(one_line, cells))


def details(job: Job) -> str:
    times = {
        key: job[key] and time.strftime("%F %T", time.localtime(job[key])) for key in ("submitted", "started", "ended")
    }
    facts = [
        ("job", job["id"]),
        *((key, job[key]) for key in ("name", "owner")),
        ("command", shlex.join(job["command"])),
        ("state", state(job)),
        ("why", job["why"]),
        ("tasks", tasks(job)),
        *((key, job[key]) for key in ("node", "cores", "priority")),
        *times.items(),
        ("run time", job["started"] and duration(job["run_seconds"])),
        ("energy", job["started"] and energy(job["energy_wh"])),
        ("cost", cost(job)),
        *((key, job[key]) for key in ("restarts", "failures")),
        *(("note", note) for note in job["notes"]),
    ]
    return "\n".join(f"{key.capitalize():<10} {one_line(str(value))}" for key, value in facts if value)


def ending(job: Job) -> str:
    """One sentence on a job that has ended."""
    how = {"done": "is done", "failed": f"failed with status {job['exit_code']}", "cancelled": "was cancelled"}
    used = [f"{duration(job['run_seconds'])} of run time", energy(job["energy_wh"])] if job["started"] else []
    restarts = job["restarts"] and count(job["restarts"], "restart")
    facts = ", ".join(filter(None, (tasks(job), *used, cost(job), restarts)))
    return one_line(
        f"job {job['id']} {how[job['state']]}" + f" ({facts})" * bool(facts) + f": {job['why']}" * bool(job["why"])
    )
