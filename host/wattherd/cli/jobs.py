"""The researcher's commands, in the habits of Slurm's."""

import itertools
import math
import sys
import time
from pathlib import Path

import click

from wattherd.cli.job_values import ID
from wattherd.cli.options import json_option, print_json
from wattherd.cli.submit import submit
from wattherd.client.jobs import PATIENCE_SECONDS, JobClient
from wattherd.jobs import follow, show
from wattherd_scheduler.api.jobs import ENDED, UNFINISHED, JobView

__all__ = ["cancel", "jobs", "logs", "submit", "wait"]
TIMED_OUT = 124


@click.command()
@click.argument("id", type=ID, required=False)
@click.option("--me", is_flag=True, help="Only your own jobs.")
@click.option("-u", "--user", "owner", help="Only this person's jobs.")
@click.option(
    "-t",
    "--state",
    "states",
    type=click.Choice([*UNFINISHED, *ENDED], case_sensitive=False),
    multiple=True,
    help="Only jobs in this state.",
)
@click.option("--search", metavar="WORDS", help="Only jobs with all these words in their id, name, owner or command.")
@click.option("--with-failures", is_flag=True, help="Only jobs that have failed, or have a task that has.")
@click.option("-n", "--limit", type=click.IntRange(1), default=100, show_default=True, help="The most rows to list.")
@click.option("-a", "--all", "everything", is_flag=True, help="List every row.")
@json_option
def jobs(
    id: str | None,
    me: bool,
    owner: str | None,
    states: tuple[str, ...],
    search: str | None,
    with_failures: bool,
    limit: int,
    everything: bool,
    as_json: bool,
) -> None:
    """List jobs, with why each waits and the energy that it has used; or show one job and its tasks.

    Unfinished jobs are listed before any that have ended.
    """
    client = JobClient()
    max_rows = None if everything else limit + 1
    if id:
        job = client.job(id)
        rows = [] if job.tasks is None else list(client.tasks(id, ("failed",) if with_failures else states, max_rows))
    else:
        wanted = {"search": search, "with_failures": "true" if with_failures else None}
        rows = _listing(client, states, max_rows, mine="true" if me else None, owner=owner, **wanted)
    more = len(rows) == max_rows
    rows = rows[:limit] if more else rows
    if as_json:
        listed = [row._asdict() for row in rows]
        print_json({**job._asdict(), "task_list": listed} if id else listed)
    elif id:
        click.echo(show.details(job) + (f"\n\n{show.table(rows)}" if rows else ""))
    else:
        none = "No job matches." if search or with_failures else "No jobs. Submit one with: wattherd submit -- COMMAND"
        click.echo(show.table(rows) if rows else none)
    if more:
        follow.tell(f"these are the first {limit:,}; --all lists the rest")


def _listing(client: JobClient, states: tuple[str, ...], max_rows: int | None, **whose: str | None) -> list[JobView]:
    found: dict[str, JobView] = {}  # by id: a job may end between the two requests
    for group in [states] if states else [UNFINISHED, ENDED]:
        found |= {
            job.id: job for job in client.jobs(group, None if max_rows is None else max_rows - len(found), **whose)
        }
    return list(itertools.islice(found.values(), max_rows))


@click.command()
@click.argument("id", type=ID)
@click.option("-f", "--follow", "following", is_flag=True, help="Keep printing until the job ends, wherever it moves.")
@json_option
def logs(id: str, following: bool, as_json: bool) -> None:
    """Print what a job wrote to standard output and standard error.

    For an array, prints each task's output in order. 12_3 names one task.
    """
    client = JobClient(patience=PATIENCE_SECONDS if following else 0, on_outage=follow.tell)
    job = client.job(id)
    if as_json:
        tasks = [job] if job.tasks is None else follow.tasks_of(client, job, following)
        texts = {task.id: b"".join(follow.output(client, task.id, following)) for task in tasks}
        decoded = {task: text.decode(errors="replace") for task, text in texts.items()}
        print_json({"id": id, "log": "".join(decoded.values()), "tasks": None if job.tasks is None else decoded})
        return
    follow.print_output(client, job, following)
    job = client.job(id) if following else job
    if job.state in ("failed", "cancelled"):
        follow.tell(show.ending(job))
    elif job.started is None:
        follow.tell(show.with_why(f"job {id} has not started", job))


@click.command()
@click.argument("ids", metavar="ID...", type=ID, nargs=-1, required=True)
@click.option("--timeout", type=click.FloatRange(0), help=f"Give up after so many seconds, with status {TIMED_OUT}.")
@click.option("--into", type=click.Path(path_type=Path), help="Where outputs go.  [default: wattherd-ID]")
@json_option
def wait(ids: tuple[str, ...], timeout: float | None, into: Path | None, as_json: bool) -> None:
    """Wait for jobs to end, bring back their outputs, and exit with their status (the highest, if several).

    The jobs go on if this command is stopped, and it rides out a restart of the host.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    client = JobClient(patience=PATIENCE_SECONDS if timeout is None else timeout, on_outage=follow.tell)
    for id in ids[1:]:
        client.job(id)  # a wrong id is refused now, not hours later
    found, statuses = [], []
    for id in ids:
        found.append(job := follow.until_ended(client, id, deadline))
        if job.state in ENDED:
            statuses.append(follow.conclude(client, job, into / id if into and len(ids) > 1 else into))
        else:
            follow.tell(show.with_why(f"job {id} is still {job.state}", job))
    if as_json:
        _print_jobs(found, ids)
    sys.exit(max(statuses) if len(statuses) == len(ids) else TIMED_OUT)


@click.command()
@click.argument("ids", metavar="ID...", type=ID, nargs=-1)
@click.option("--me", is_flag=True, help="Every unfinished job of yours.")
@json_option
def cancel(ids: tuple[str, ...], me: bool, as_json: bool) -> None:
    """End jobs, or single tasks of an array (12_3)."""
    if bool(ids) == me:
        raise click.UsageError("name the jobs to cancel, or give --me for all of yours")
    client = JobClient()
    wanted = list(ids) or [job.id for job in client.jobs(UNFINISHED, None, mine="true")]
    found = client.cancel(wanted)
    if as_json:
        _print_jobs(found, ids)
        return
    for job in found:
        ended = job.state in ("done", "failed")
        click.echo(f"Job {job.id} " + (f"had already ended: {show.state(job)}." if ended else "is cancelled."))
    if not found:
        click.echo("You have no unfinished jobs.")


def _print_jobs(found: list[JobView], ids: tuple[str, ...]) -> None:
    """Print one JSON object if one job was named, and otherwise a list."""
    print_json(found[0]._asdict() if len(ids) == 1 else [job._asdict() for job in found])
