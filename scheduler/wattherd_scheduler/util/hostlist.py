"""Slurm's host-list syntax: `pc[01-03,07],rack[1-2]n[1-4]`."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable

MAX_NAMES = 100_000
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
NAME_RULE = "letters, digits, dots, dashes and underscores, at most 63, starting with a letter or a digit"


def expand(pattern: str) -> tuple[str, ...]:
    """Return every name in the list, in order, or raise ValueError with the cause and the cure."""
    if not re.fullmatch(r"(?:[^\[\]]|\[[^\[\]]*\])*", pattern):
        raise ValueError('has a bracket without its partner; write it as "pc[01-08]"')
    names: list[str] = []
    for term in re.split(r",(?![^\[]*\])", pattern):
        pieces = re.split(r"\[([^\]]*)\]", term.strip())
        choices = [_numbers(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
        _within_limit(len(names) + math.prod(map(len, choices)))
        names += map("".join, itertools.product(*choices))
    for name in names:
        if not NAME.fullmatch(name):
            raise ValueError(f'gives the name "{name[:70]}"; a name is made of {NAME_RULE}')
    return tuple(names)


def _numbers(text: str) -> list[str]:
    numbers: list[str] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*", part)
        if not found:
            raise ValueError(f"has [{text}]; brackets hold numbers and ranges, such as [01-08,12]")
        first, last = found[1], found[2] or found[1]
        if int(last) < int(first):
            raise ValueError(f"has a range that runs backwards; write [{last}-{first}]")
        _within_limit(len(numbers) + int(last) - int(first) + 1)
        numbers += (str(n).zfill(len(first)) for n in range(int(first), int(last) + 1))
    return numbers


def _within_limit(names: int) -> None:
    if names > MAX_NAMES:
        raise ValueError(f"names more than {MAX_NAMES:,} nodes, which is the limit; check the ranges")


def compress(names: Iterable[str]) -> str:
    """Return a short list that `expand` and Slurm read back as these names, though not in their order."""
    series: dict[tuple[str, int], list[int]] = defaultdict(list)
    for name in set(names):
        stem = name.rstrip("0123456789")
        digits = name[len(stem) :]
        is_numbered = 0 < len(digits) < 10
        series[(stem, len(digits)) if is_numbered else (name, 0)] += [int(digits)] if is_numbered else []
    terms = []
    for (stem, width), numbers in sorted(series.items()):
        text = ranges(numbers, width)
        terms.append(f"{stem}[{text}]" if len(numbers) > 1 else stem + text)
    return ",".join(terms)


def ranges(numbers: Iterable[int], width: int = 1) -> str:
    """Return the numbers as ranges, such as "1-3,7"."""
    runs = ([n for _, n in run] for _, run in itertools.groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]:0{width}}" + (f"-{run[-1]:0{width}}" if len(run) > 1 else "") for run in runs)
