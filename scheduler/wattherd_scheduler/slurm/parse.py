"""Parsers for the way in which Slurm writes amounts, times, lists and constraints."""

import re
from collections import Counter
from functools import lru_cache

from wattherd_scheduler.util.durations import slurm_seconds

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40, "P": 1 << 50}


def optional(text: str) -> str:
    """Return the text, or "" if it is one of Slurm's words for no value."""
    return "" if text in ("(null)", "N/A") else text


def integer(text: str) -> int:
    """Parse a whole number. Raise ValueError unless it fits in 64 bits, as all of Slurm's do."""
    if abs(number := int(text)) >= 1 << 64:
        raise ValueError(f"the number {text[:30]}… is too large")
    return number


@lru_cache(4096)
def gres(text: str) -> tuple[tuple[str, int], ...]:
    """Parse generic resources: a node's `gpu:a100:2(S:0-1)`, a job's `gres:gpu:2` (22.05) or `gres/gpu=2` (24.11)."""
    found: Counter[str] = Counter()
    for entry in filter(None, re.sub(r"\([^)]*\)|gres[:/]|:no_consume", "", optional(text)).split(",")):
        parts = re.split("[:=]", entry)
        amount = re.fullmatch(r"([0-9]+)([KMGTP]?)", parts[-1].upper()) if len(parts) > 1 else None
        parts = parts[:-1] if amount else parts
        for name in {parts[0], ":".join(filter(None, parts))}:
            found[name] += integer(amount[1]) * _UNITS[amount[2]] if amount else 1
    return tuple(sorted((name, count) for name, count in found.items() if count))


def megabytes(resources: str) -> int:
    """Return the memory in a list such as `cpu=4,mem=1.50G,node=2`."""
    found = re.search(r"(?:^|,)mem=([0-9.]+)([KMGTP]?)", resources)
    return round(float(found[1]) * _UNITS[found[2] or "M"] / _UNITS["M"]) if found else 0


def version(text: str) -> tuple[int, ...]:
    """Return the release, such as (24, 11), from `24.11.5` or `slurm-wlm 24.11.5`."""
    return tuple(map(int, re.findall("[0-9]+", text)[:2]))


def seconds(text: str) -> int | None:
    """Parse `1-02:03:04` or `3:04`. Return None for no limit, which Slurm shows as a year once the job runs."""
    return None if text == "365-00:00:00" else slurm_seconds(text)


def indices(text: str) -> tuple[range, ...]:
    """Parse an array's `1,3,10-20:2`, without its `%` part."""
    parts = re.findall(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?", text)
    spans = tuple(range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in parts)
    if any(span.stop > 1 << 32 for span in spans):
        raise ValueError(f"{text[:30]!r} is not a list of an array's tasks")
    return tuple(filter(None, spans))


def exit_status(text: str) -> int:
    """Return the exit status as a shell gives it, from a wait status (22.05) or from `code:signal` (24.11)."""
    code, found, signal = text.partition(":")
    status, number = (int(code), int(signal)) if found else (int(code) >> 8 & 255, int(code) & 127)
    return 128 + number if number else status


def satisfies(constraint: str, features: frozenset[str]) -> bool:
    """Return whether a node could serve a job with this `--constraint`.

    Where the job wants different features on different nodes, as in `[a*2&b*4]`, a node with any of them could.
    """
    if "*" in constraint:
        constraint = re.sub(r"\*[0-9]+", "", constraint).replace("&", "|")
    outer: list[tuple[bool, str]] = []
    value, operator = True, "&"
    for token in re.findall(r"[^&|,()\[\]]+|.", constraint):
        if token in "&|,":
            operator = token
        elif token in "([":
            outer.append((value, operator))
            value, operator = True, "&"
        else:
            if token in ")]":
                operand = value
                value, operator = outer.pop() if outer else (True, "&")
            else:
                operand = token.lstrip("!") not in features if token.startswith("!") else token in features
            value = (value or operand) if operator == "|" else (value and operand)  # Slurm has no precedence
    return value
