"""Slurm's host-list syntax: `pc[01-03,07],rack[1-2]n[1-4]`."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

MAX_NAMES = 100_000
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
NAME_RULE = "letters, digits, dots, dashes and underscores, at most 63, starting with a letter or a digit"
_MAX_NAME_LENGTH = 63
_BRACKETS = re.compile(r"\[([^\]]*)\]")


class _Span(NamedTuple):
    numbers: range
    width: int


if TYPE_CHECKING:  # a node's Python may be too old for this
    _Term = list[str | list[_Span]]
    """One name's pattern, as its plain pieces and the ranges in each of its brackets."""


def expand(pattern: str) -> tuple[str, ...]:
    """Return every name in the list, in order, or raise ValueError with the cause and the cure."""
    names: list[str] = []
    for term in _parse(pattern)[0]:
        choices = [[piece] if isinstance(piece, str) else _numbers(piece) for piece in term]
        names += map("".join, itertools.product(*choices))
    return tuple(names)


def count_names(pattern: str) -> int:
    """Return how many names `expand` would give, or raise as it would, and build none of them."""
    return _parse(pattern)[1]


def _parse(pattern: str) -> tuple[list[_Term], int]:
    _within_limit(pattern.count(","))
    terms, total = [], 0
    for text in _split(pattern):
        pieces = _BRACKETS.split(text.strip())
        term: _Term = [_spans(piece) if n % 2 else piece for n, piece in enumerate(pieces)]
        brackets = [piece for piece in term if not isinstance(piece, str)]
        total += math.prod(sum(len(span.numbers) for span in spans) for spans in brackets)
        _within_limit(total)
        longest = "".join(piece if isinstance(piece, str) else _longest(piece) for piece in term)
        if not NAME.fullmatch(longest):
            raise ValueError(f'gives the name "{longest[:70]}"; a name is made of {NAME_RULE}')
        terms.append(term)
    return terms, total


def _split(pattern: str) -> Iterator[str]:
    """Yield the texts between the commas that are outside brackets."""
    start, brackets, is_inside = 0, 0, False
    for mark in re.finditer(r"[\[\],]|\Z", pattern):
        if mark[0] == ("]" if is_inside else "["):
            is_inside, brackets = not is_inside, brackets + 1
            if brackets > 2 * _MAX_NAME_LENGTH:
                raise ValueError(f"gives a name that is too long; a name is made of {NAME_RULE}")
        elif mark[0] in ("[", "]") or (is_inside and not mark[0]):
            raise ValueError('has a bracket without its partner; write it as "pc[01-08]"')
        elif not is_inside:
            yield pattern[start : mark.start()]
            start, brackets = mark.end(), 0


def _spans(text: str) -> list[_Span]:
    spans = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*", part)
        if not found:
            raise ValueError(f"has [{text[:70]}]; brackets hold numbers and ranges, such as [01-08,12]")
        first, last = found[1], found[2] or found[1]
        if int(last) < int(first):
            raise ValueError(f"has a range that runs backwards; write [{last}-{first}]")
        _within_limit(int(last) - int(first) + 1)
        spans.append(_Span(range(int(first), int(last) + 1), len(first)))
    return spans


def _numbers(spans: list[_Span]) -> list[str]:
    return [str(number).zfill(span.width) for span in spans for number in span.numbers]


def _longest(spans: list[_Span]) -> str:
    return max((str(span.numbers[-1]).zfill(span.width) for span in spans), key=len)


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
