"""Following a job from the command line: its output, its end, and the files that it brings back."""

import base64
import codecs
import io
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import click

from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.jobs import show
from wattherd.jobs.remote import ENDED, WAIT_SECONDS, Job, Remote, pace


def tell(text: str) -> None:
    click.echo(f"wattherd: {one_line(text)}", err=True)


def until_ended(remote: Remote, id: str, deadline: float = math.inf) -> Job:
    """The job when it has ended, or as it is at the deadline. At a terminal, says why it waits."""
    told, patience = "", 1.0
    while True:
        began = time.monotonic()
        job: Job = remote.get(f"/{id}", wait=max(0.0, min(patience, deadline - began)))
        if job["state"] in ENDED or time.monotonic() >= deadline:
            return job
        told, patience = _tell_why(job, told), WAIT_SECONDS
        pace(began, had_news=False)


def _tell_why(job: Job, told: str) -> str:
    why: str = job["why"] if job["state"] == "waiting" else ""
    if why and why != told and sys.stderr.isatty():
        tell(f"job {job['id']} waits: {why}")
    return why


def output(remote: Remote, id: str, follow: bool) -> Iterator[bytes]:
    """One task's output: what there is now or, with `follow`, all of it as it comes."""
    offset, told, patience = 0, "", 1.0
    while True:
        began = time.monotonic()
        reply = remote.get(f"/{id}/log", offset=offset, wait=patience if follow else 0)
        data, offset = base64.b64decode(reply["base64"]), reply["next_offset"]
        if data:
            yield data
        if reply["ended"] or not (data or follow):
            return
        if not data:
            told, patience = _tell_why(remote.get(f"/{id}"), told), WAIT_SECONDS
        pace(began, had_news=bool(data))


def tasks_of(remote: Remote, job: Job, follow: bool) -> Iterator[Job]:
    """In order. Divisible work is cut as it runs, so with `follow` this looks again until the job has ended."""
    seen: set[str] = set()
    while True:
        for task in remote.tasks(job["id"]):
            if task["id"] not in seen:
                seen.add(task["id"])
                yield task
        if job["state"] in ENDED or not follow:
            return
        job = until_ended(remote, job["id"], time.monotonic() + 1)


def print_output(remote: Remote, job: Job, follow: bool) -> None:
    """Byte for byte, unless to a terminal. Each task of an array gets a heading, on standard error."""
    for task in [job] if job["tasks"] is None else tasks_of(remote, job, follow):
        if not follow and task["started"] is None:
            continue
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for place, data in enumerate(output(remote, task["id"], follow)):
            if task is not job and place == 0:
                click.echo(f"==> {task['id']} <==", err=True)
            sys.stdout.buffer.write(show.tame(decoder.decode(data)).encode() if sys.stdout.isatty() else data)
            sys.stdout.buffer.flush()


def fetch_outputs(remote: Remote, job: Job, folder: Path) -> bool:
    """Unpack what the job brought back, an array's tasks each in a folder named by its number. False if nothing."""
    from wattherd_scheduler.util import archive

    tasks = [job] if job["tasks"] is None else remote.tasks(job["id"])
    fetched = False
    for task in (task for task in tasks if task["has_outputs"]):
        target = folder if task is job else folder / task["id"].partition("_")[2]
        packed = io.BytesIO(remote.download(f"/{task['id']}/outputs"))
        try:
            fetched |= bool(archive.unpack(packed, target))
        except OSError as error:
            cure = f"they are still on the host: try wattherd wait {job['id']} --into FOLDER"
            raise UserError(one_line(f"cannot put the outputs of {task['id']} in {target} ({error}); {cure}")) from None
    return fetched


def conclude(remote: Remote, job: Job, into: Path | None) -> int:
    """Bring back an ended job's outputs, say what its owner should know, and give its status."""
    folder = into or Path(f"wattherd-{job['id']}")
    if job["has_outputs"] and fetch_outputs(remote, job, folder):
        tell(f"the outputs of job {job['id']} are in {folder}/")
    elif job["has_outputs"]:
        tell(f"job {job['id']} left no file that --fetch names")
    for note in job["notes"]:
        tell(f"job {job['id']}: {note}")
    if job["state"] != "done" or sys.stderr.isatty():
        tell(show.ending(job))
    return int(job["exit_code"] or job["state"] != "done")
