"""Following a job from the command line: its output, its end, and the files that it brings back."""

import codecs
import io
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from wattherd.client.jobs import JobClient, pause_after_empty_poll
from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.jobs import show
from wattherd_scheduler.api.jobs import ENDED, JobView

_WAIT_SECONDS = 15


def tell(text: str) -> None:
    """Print a message on standard error."""
    click.echo(f"wattherd: {one_line(text)}", err=True)


def until_ended(client: JobClient, id: str, deadline: float = math.inf) -> JobView:
    """Return the job when it has ended, or as it is at the deadline. At a terminal, say why it waits."""
    told, wait = "", 1.0
    while True:
        began = time.monotonic()
        job = client.job(id, wait=max(0.0, min(wait, deadline - began)))
        if job.state in ENDED or time.monotonic() >= deadline:
            return job
        told, wait = _tell_why(job, told), _WAIT_SECONDS
        pause_after_empty_poll(began)


def _tell_why(job: JobView, told: str) -> str:
    why = job.why if job.state == "waiting" else ""
    if why and why != told and sys.stderr.isatty():
        tell(f"job {job.id} is queued: {why}")
    return why


def output(client: JobClient, id: str, follow: bool) -> Iterator[bytes]:
    """Yield one task's output: what there is now or, with `follow`, all of it as it comes."""
    offset, told, wait = 0, "", 1.0
    while True:
        began = time.monotonic()
        data, is_complete = client.log(id, offset, wait if follow else 0)
        offset += len(data)
        if data:
            yield data
        if is_complete or not (data or follow):
            return
        if not data:
            told, wait = _tell_why(client.job(id), told), _WAIT_SECONDS
            pause_after_empty_poll(began)


def tasks_of(client: JobClient, job: JobView, follow: bool) -> Iterator[JobView]:
    """Yield the tasks in order. Divisible work is cut as it runs, so `follow` looks again until the job ends."""
    seen: set[str] = set()
    while True:
        for task in client.tasks(job.id):
            if task.id not in seen:
                seen.add(task.id)
                yield task
        if job.state in ENDED or not follow:
            return
        job = until_ended(client, job.id, time.monotonic() + 1)


def print_output(client: JobClient, job: JobView, follow: bool) -> None:
    """Print the output byte for byte, unless to a terminal. An array's tasks get headings on standard error."""
    for task in [job] if job.tasks is None else tasks_of(client, job, follow):
        if not follow and task.started is None:
            continue
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for place, data in enumerate(output(client, task.id, follow)):
            if task is not job and place == 0:
                click.echo(f"==> {task.id} <==", err=True)
            sys.stdout.buffer.write(show.sanitize(decoder.decode(data)).encode() if sys.stdout.isatty() else data)
            sys.stdout.buffer.flush()


def fetch_outputs(client: JobClient, job: JobView, folder: Path) -> bool:
    """Unpack what the job brought back, and return whether there was anything.

    Each task of an array gets a folder that is named by its number.
    """
    from wattherd_scheduler.util import archive

    tasks = [job] if job.tasks is None else client.tasks(job.id)
    fetched = False
    for task in (task for task in tasks if task.has_outputs):
        target = folder if task is job else folder / task.id.partition("_")[2]
        packed = io.BytesIO(client.outputs(task.id))
        try:
            fetched |= bool(archive.unpack(packed, target))
        except OSError as error:
            cure = f"they are still on the host: try wattherd wait {job.id} --into FOLDER"
            raise UserError(one_line(f"cannot put the outputs of {task.id} in {target} ({error}); {cure}")) from None
    return fetched


def conclude(client: JobClient, job: JobView, into: Path | None) -> int:
    """Bring back an ended job's outputs, say what its owner should know, and return its exit status."""
    folder = into or Path(f"wattherd-{job.id}")
    if job.has_outputs and fetch_outputs(client, job, folder):
        tell(f"the outputs of job {job.id} are in {folder}/")
    elif job.has_outputs:
        tell(f"job {job.id} left no file that --fetch names")
    for note in job.notes:
        tell(f"job {job.id}: {note}")
    if job.state != "done" or sys.stderr.isatty():
        tell(show.ending(job))
    return job.exit_code or (0 if job.state == "done" else 1)
