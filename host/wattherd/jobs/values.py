"""Parsers for sizes, times, arrays and dependencies as sbatch writes them. Each raises ValueError with the cure."""

import math
import re
import signal
from datetime import datetime, timedelta
from typing import NamedTuple, get_args

from wattherd_scheduler.api.jobs import ID_PATTERN, MAX_TASKS, MailType, is_id
from wattherd_scheduler.util.batch_names import DEPENDENCY_OPTIONS
from wattherd_scheduler.util.durations import slurm_seconds

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{1,15})?)"
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}


class Array(NamedTuple):
    """The tasks' numbers, and how many may run at once (0 for all)."""

    numbers: list[int]
    at_once: int


class WarningSignal(NamedTuple):
    """The options of `JobRequest` for the signal that comes before the time limit."""

    signal: str
    signal_seconds: int
    signal_shell: bool


def job_id(text: str) -> str:
    if not is_id(text.strip()):
        raise ValueError("is not a job's id; one looks like 12, or 12_3 for a task of an array")
    return "_".join(str(int(part)) for part in text.split("_"))


def megabytes(text: str) -> int:
    found = re.fullmatch(rf"{_NUMBER} ?(?:([KMGT])(?:I?B)?)?", text.strip().upper())
    if not found:
        raise ValueError("is not an amount of memory; write it as 500M or 4G")
    return math.ceil(float(found[1]) * 1024.0 ** ("KMGT".index(found[2] or "M") - 1))


def seconds(text: str) -> float:
    """Parse a time with units, as `1h30m`, or in one of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M, D-H:M:S."""
    text = text.strip().lower()
    with_unit = rf"{_NUMBER} ?(d|h|m|s)(?:ays?|ours?|in|ec)? ?"
    if re.fullmatch(f"(?:{with_unit})+", text):
        total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(with_unit, text))
    else:
        total = slurm_seconds(text) or 0
    if total <= 0:
        raise ValueError("is not a length of time; write it as 90s, 45m, 2h, 1:30:00 or 2-00:00:00")
    return total


def time_limit(text: str) -> float | None:
    """Parse a time as `seconds` does, or one of sbatch's words for no limit."""
    is_unlimited = text.strip().lower() in ("unlimited", "infinite", "-1") or slurm_seconds(text.strip()) == 0
    return None if is_unlimited else seconds(text)


def signal_name(text: str) -> str:
    """Return "USR1" for that, for `SIGUSR1` or for `10`."""
    word = text.strip().upper()
    try:
        found = signal.Signals(int(word)) if word.isdecimal() else signal.Signals[f"SIG{word.removeprefix('SIG')}"]
    except (KeyError, ValueError):
        raise ValueError("is not a signal; write it as USR1 or TERM") from None
    return found.name.removeprefix("SIG")


def warning_signal(text: str) -> WarningSignal:
    """Parse `[B:]SIGNAL[@SECONDS]`."""
    found = re.fullmatch(r"([Bb]:)?(\w{1,20})(?:@([0-9]{1,5}))?", text.strip())
    if not found:
        raise ValueError("is not a signal and its time; write it as USR1@120, or as B:USR1@120 for the script alone")
    return WarningSignal(signal_name(found[2]), int(found[3] or 60), bool(found[1]))


def node_count(text: str) -> int:
    """Parse `2`, or sbatch's `2-4`, of which the least is taken."""
    found = re.fullmatch(r"([1-9][0-9]{0,5})(?:-[0-9]{1,6})?", text.strip())
    if not found:
        raise ValueError("is not a number of nodes")
    return int(found[1])


def deadline(text: str, now: datetime | None = None) -> float:
    """Return seconds since the epoch for `8h`, for `07:00` (the next such time), or for a date. Times are local."""
    now, text = now or datetime.now(), text.strip()
    try:
        if found := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})", text):
            today = now.replace(hour=int(found[1]), minute=int(found[2]), second=0, microsecond=0)
            moment = (today if today > now else today + timedelta(days=1)).timestamp()
        elif re.match(r"[0-9]{4}-[0-9]{2}-", text):
            moment = datetime.fromisoformat(text).timestamp()
        else:
            moment = now.timestamp() + seconds(text if text[-1:].isalpha() else "")
    except (ValueError, OverflowError):
        raise ValueError("is not a deadline; write it as 8h, 2d, 07:00 or '2031-03-05 07:00'") from None
    if moment <= now.timestamp():
        raise ValueError("has passed; give a time in the future")
    return moment


def begin(text: str, now: datetime | None = None) -> float:
    """Return seconds since the epoch for a time as sbatch's --begin takes it, or for `8h`. Times are local."""
    now, text = now or datetime.now(), text.strip().lower()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    text = f"{_HOURS[text]}:00" if text in _HOURS else text
    try:
        if text in ("today", "tomorrow"):
            return (midnight + timedelta(days=text == "tomorrow")).timestamp()
        if found := re.fullmatch(r"now(?:([+-][0-9]{1,9}) ?(?:(second|minute|hour|day|week)s?)?)?", text):
            return now.timestamp() + timedelta(**{f"{found[2] or 'second'}s": int(found[1] or 0)}).total_seconds()
        if found := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?(am|pm)?", text):
            hour = int(found[1]) % 12 + 12 * (found[4] == "pm") if found[4] else int(found[1])
            today = midnight.replace(hour=hour, minute=int(found[2]), second=int(found[3] or 0))
            return (today if today > now else today + timedelta(days=1)).timestamp()
        if re.match(r"[0-9]{4}-[0-9]{2}-", text):
            return datetime.fromisoformat(text.upper()).timestamp()
        return now.timestamp() + seconds(text if text[-1:].isalpha() else "")
    except (ValueError, OverflowError):
        raise ValueError("is not a time; write it as now+2hours, 18:00, tomorrow or 2031-03-05T07:00") from None


def array(text: str) -> Array:
    """Parse `1-100` or `0-30:5,99`, with `%4` at the end for at most four at once. It may be in brackets."""
    ranges, percent, at_once = re.sub(r"^\[(.*)\]", r"\1", text.replace(" ", "")).partition("%")
    parts = [re.fullmatch(r"([0-9]{1,15})(?:-([0-9]{1,15})(?::([1-9][0-9]{0,14}))?)?", p) for p in _listed(ranges)]
    if not all(parts) or (percent and not re.fullmatch("[0-9]{1,9}", at_once)):
        raise ValueError("is not a list of task numbers; write it as 1-100, as 0-30:5,99, or as 1-100%4")
    spans = [range(int(part[1]), int(part[2] or part[1]) + 1, int(part[3] or 1)) for part in parts if part]
    if not all(spans):
        raise ValueError("has a range that runs backwards; put the lower number first")
    if sum(map(len, spans)) > MAX_TASKS:
        raise ValueError(f"has more than {MAX_TASKS:,} tasks, the limit; split the job, or use --units")
    return Array(sorted({number for span in spans for number in span}), int(at_once or 0))


def _listed(text: str) -> list[str]:
    """Split at the commas. A script that builds a list often leaves one at its end."""
    return text.removesuffix(",").split(",")


def resources(text: str) -> dict[str, int]:
    """Parse `gpu=1,fpga=2`, or sbatch's `gpu:1` and `gpu:a100:1`. A name alone asks for one."""
    if text.strip().lower() == "none":
        return {}
    pattern = r"([A-Za-z][\w.-]*(?::(?![0-9]+$)[\w.-]+)?)(?:[=:]([0-9]{1,9}))?"
    parts = [re.fullmatch(pattern, part.strip()) for part in text.split(",")]
    if not all(parts):
        raise ValueError("is not a resource and its count; write it as gpu=1")
    return {part[1]: int(part[2] or 1) for part in parts if part}


def gpus(text: str) -> dict[str, int]:
    """Parse `2` or `a100:2`."""
    if not re.fullmatch(r"(?:[\w.-]+:)?[0-9]{1,9}", text.strip()):
        raise ValueError("is not a number of GPUs; write it as 2, or with their model as a100:2")
    return resources(f"gpu:{text.strip()}")


def dependencies(text: str, default: str = "afterok") -> list[tuple[str, str]]:
    """Return pairs of a kind of dependency and a job's id, which is empty for "singleton". Bare ids get the default."""
    pairs = []
    for part in _listed(text.replace(" ", "")) if text.strip() else ():
        found = re.fullmatch(rf"(?:({'|'.join(DEPENDENCY_OPTIONS)}):)?({ID_PATTERN}(?::{ID_PATTERN})*)", part)
        if found:
            pairs += [(found[1] or default, job_id(id)) for id in found[2].split(":")]
        elif part == "singleton":
            pairs.append((part, ""))
        else:
            kinds = "afterok:12, afterany:12:13, afternotok:12, aftercorr:12 or singleton"
            raise ValueError(f"is not a dependency that wattherd has; write {kinds}, with commas between")
    return pairs


def mail_types(text: str) -> list[str]:
    """Parse sbatch's `END,FAIL` or `ALL`."""
    words = [word.strip().upper() for word in text.split(",")]
    known = get_args(MailType)
    if not set(words) <= {*known, "ALL", "NONE"}:
        raise ValueError(f"is not a kind of mail that wattherd sends; write {', '.join(known)}, ALL or NONE")
    return [kind for kind in known if kind in words or "ALL" in words]
