"""A job list in the Standard Workload Format of the Parallel Workloads Archive."""

import contextlib
import gzip
import io
import re
import zlib
from datetime import datetime, tzinfo
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from wattherd.common.text import decode
from wattherd.errors import UserError

MAX_BYTES = 200_000_000
MAX_LINES = 5_000_000
MAX_VALUE = 1e10
FIELDS = 8
"""The fields that are read, which end with the processors requested. The format has 18."""


class ListedJob(NamedTuple):
    submitted: float
    seconds: float
    cores: int
    deadline: float | None = None


class JobList(NamedTuple):
    """The jobs of one file, with times that count from the first job."""

    name: str
    jobs: list[ListedJob]
    skipped: int
    """How many lines had no run time or no processors, as jobs that were cancelled before they began have."""
    first_hour: float | None = None
    """The first job's time of day where the list was kept, if the header says."""

    def placed(self, start: float, zone: tzinfo) -> list[ListedJob]:
        """Return the jobs moved in time, so that the first arrives at `start` or at its own time of day after it."""
        if self.first_hour is not None:
            start += (self.first_hour - _hour(start, zone)) % 24 * 3600
        return [
            job._replace(
                submitted=start + job.submitted, deadline=None if job.deadline is None else start + job.deadline
            )
            for job in self.jobs
        ]


def _hour(time: float, zone: tzinfo) -> float:
    then = datetime.fromtimestamp(time, zone)
    return then.hour + then.minute / 60 + then.second / 3600


def read_jobs(path: Path, cores_per_processor: int = 1, slack_seconds: float | None = None) -> JobList:
    """Read a job list. With `slack_seconds`, each job is due so long after it would end if it began at once."""
    try:
        with path.open("rb") as file:
            return parse_jobs(file.read(MAX_BYTES + 1), str(path), cores_per_processor, slack_seconds)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); name a job list") from None


def parse_jobs(data: bytes, name: str, cores_per_processor: int = 1, slack_seconds: float | None = None) -> JobList:
    text, rows, skipped = _text(data, name), [], 0
    for number, line in enumerate(text.splitlines(), 1):
        if fields := _fields(line):
            submitted, seconds, processors = _row(fields, f"{name}:{number}")
            if min(seconds, processors) > 0 and submitted >= 0:
                rows.append((submitted, seconds, max(1, round(processors * cores_per_processor))))
            else:
                skipped += 1
    if not rows:
        raise UserError(f"{name}: has no job with a run time and processors; name a job list in SWF")
    first = min(rows)[0]
    jobs = [
        ListedJob(at - first, seconds, cores, None if slack_seconds is None else at - first + seconds + slack_seconds)
        for at, seconds, cores in sorted(rows, key=lambda row: row[0])
    ]
    header, hour = dict(re.findall(r"^; *(\w+): *(\S+)", text[:20000], re.MULTILINE)), None
    with contextlib.suppress(KeyError, ValueError, OverflowError, OSError):
        hour = _hour(float(header["UnixStartTime"]) + first, ZoneInfo(header["TimeZoneString"]))
    return JobList(Path(name).name, jobs, skipped, hour)


def _fields(line: str) -> list[str]:
    """Split a line into its fields. A few commas are within numbers, and splitting there would shift the rest."""
    line = line.partition(";")[0].strip(", \t")
    return line.split(",") if line.count(",") >= FIELDS - 1 else line.split()


def _row(fields: list[str], place: str) -> tuple[float, float, float]:
    with contextlib.suppress(ValueError):
        _, submitted, _, seconds, given, _, _, asked = values = [float(field) for field in fields[:FIELDS]]
        if all(abs(value) < MAX_VALUE for value in values):
            return submitted, seconds, given if given > 0 else asked
    cure = "each line has 18 numbers such as 1234.5: id, submit time, wait, run time, processors, …"
    raise UserError(f"{place}: is not a job in SWF; {cure}; start a comment with ;")


def _text(raw: bytes, name: str) -> str:
    try:
        if raw.startswith(b"\x1f\x8b"):
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise UserError(f"{name}: is a damaged archive; download it again") from None
    if len(raw) > MAX_BYTES:
        raise UserError(f"{name}: is larger than {MAX_BYTES // 10**6} MB, the limit; cut it to the load's period")
    if raw.count(b"\n") > MAX_LINES:
        raise UserError(f"{name}: has more than {MAX_LINES:,} lines, the limit; cut it to the load's period")
    if (decoded := decode(raw)) is None:
        raise UserError(f"{name}: is not text; name a job list in SWF")
    return decoded.text.rstrip("\x1a")
