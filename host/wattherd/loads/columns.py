"""A column of text, kept small and worked on in bulk."""

import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

_ZEROS = str.maketrans("123456789", "0" * 9)
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2019": "'", "\ufeff": None, "\u200b": None, "\u200e": None})


def plain(text: str) -> str:
    """Full-width digits, hard spaces and typeset signs, as their ASCII kin."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_SIGNS)


def bare(cell: str) -> str:
    """A cell without the marks that keep a spreadsheet from converting it."""
    return cell.strip(" \t\r\n=\"'")


def shape(text: str) -> str:
    """The text with every digit a zero. A column has few shapes, and each need be understood only once."""
    return text.translate(_ZEROS)


def numbered(texts: Iterable[str]) -> tuple[list[str], Ints]:
    """The distinct texts, and which of them each one is."""
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    which = np.fromiter(map(numbers.__getitem__, texts), np.int64)
    return list(numbers), which


def shapes_in(chunk: str) -> tuple[list[str], Ints]:
    """The distinct shapes of a chunk's cells, and which of them each cell has."""
    shaped = shape(chunk) + "\0"
    first = shaped[: shaped.index("\0") + 1]
    if shaped == first * (cells := len(shaped) // len(first)):
        return [first[:-1]], np.zeros(cells, np.int64)
    return numbered(shaped.split("\0")[:-1])


class Column:
    def __init__(self, number: int, name: str) -> None:
        self.number, self.name = number, name
        self.chunks: list[str] = []
        """Runs of cells, each joined by NULs."""
        self.sample: list[str] = []
        """Some cells that are not empty, from all along the column."""

    def extend(self, cells: Sequence[str]) -> None:
        self.chunks.append(plain("\0".join(cells)))
        filled, most = (list(filter(None, cells)), 100) if len(self.sample) < 200 else (cells, 2)
        self.sample += filter(None, (bare(plain(cell)) for cell in filled[:: len(filled) // most + 1 | 1]))

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(chunk.split("\0") for chunk in self.chunks)

    def __getitem__(self, row: int) -> str:
        return next(itertools.islice(self, row, None))


# JOINED: Numbers, with either decimal mark and any grouping.


_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>[-+])? ?[€$£]?"
    r"(?P<digits>\d{1,3}(?:[ ']\d{3})+(?:[.,]\d*)?|\d[\d.,]{0,40}|[.,]\d{1,40})(?P<power>[eE][-+]?\d{1,3})?"
    r"(?P<minus>-)?(?(open)\)) ?(?P<unit>[kKmM]?[wW][hH]?|[€$£])?",
    re.ASCII,
)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"\d{1,3}(?:[.,]\d{2,3})*[.,]\d{3}")
_PLAIN = re.compile(r" *[-+]?0{1,40}(\.0{0,40})? *")
_ONES = str.maketrans("23456789", "1" * 8)
_WHOLES = str.maketrans({"\0": " ", ".": None})
_NOTHING = {"", "-", "--", "?", "n/a", "na", "nan", "null", "none", "unavailable", "unknown"}


def is_number(cell: str) -> bool:
    return not math.isnan(number(cell, "."))


def is_nothing(cell: str) -> bool:
    return bare(cell).lower() in _NOTHING


def unit_beside(cell: str) -> str:
    return (match["unit"] or "") if (match := _NUMBER.fullmatch(cell)) else ""


def _mark(digits: str) -> str | None:
    """The decimal mark that the digits prove."""
    marks = [letter for letter in digits if letter in ".,"]
    if not marks or _EITHER.fullmatch(digits):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return "." if marks[0] == "," else ","
    return marks[-1]


def number(cell: str, mark: str) -> float:
    """The cell's value, or NaN. `mark` is the decimal mark where the cell does not show its own."""
    if not (match := _NUMBER.fullmatch(bare(cell))):
        return math.nan
    whole, _, fraction = match["digits"].partition(_mark(match["digits"]) or mark)
    if not (fraction or "0").isdigit() or (re.search("[.,]", whole) and not _GROUPED.fullmatch(whole)):
        return math.nan
    value = float(f"0{re.sub(r'[^0-9]', '', whole)}.{fraction}{match['power'] or ''}")
    negative = match["sign"] == "-" or match["open"] or match["minus"]
    return math.nan if math.isinf(value) else -value if negative else value


class DecimalEvidence(NamedTuple):
    mark: str | None
    """The decimal mark that the column proves."""
    doubt: str | None
    """A cell that could be read both ways."""
    small_wholes: bool
    """Whether it has whole numbers below a thousand, as it would if the mark in `doubt` groups thousands."""


def evidence(column: Column) -> DecimalEvidence:
    doubt, small_wholes = None, False
    for chunk in column.chunks:
        if "." in chunk or "," in chunk or not small_wholes:
            # One cell stands for all that differ from it only in which digits, other than zero, they have.
            ones = chunk.translate(_ONES)
            for cell in dict.fromkeys(ones.split("\0")):
                if match := _NUMBER.fullmatch(bare(cell)):
                    digits = match["digits"]
                    if mark := _mark(digits) or (match["power"] and re.sub(r"[^.,]", "", digits)):
                        return DecimalEvidence(mark, None, False)
                    if not doubt and _EITHER.fullmatch(digits):
                        at = f"\0{ones}\0".index(f"\0{cell}\0") + cell.index(digits)
                        doubt = chunk[at : at + len(digits)]
                    small_wholes = small_wholes or (digits.isdigit() and 0 < int(digits) < 1000)
    return DecimalEvidence(None, doubt, small_wholes)


def parse_numbers(column: Column, mark: str) -> tuple[Floats, Bools]:
    """The values, NaN where there is none, and which cells hold something that is no number."""
    values, wrong = zip(*(_parse_chunk(chunk, mark) for chunk in column.chunks), strict=True)
    return np.concatenate(values), np.concatenate(wrong)


def _parse_chunk(chunk: str, mark: str) -> tuple[Floats, Bools]:
    pointed = chunk if mark == "." else chunk.replace(".", "x").replace(",", ".")
    shapes, which = shapes_in(pointed)
    simple = np.array([bool(_PLAIN.fullmatch(one)) for one in shapes])[which]
    wrong = np.zeros(len(which), bool)
    if simple.all() and max(map(len, shapes)) < 16:  # so few digits, divided once, give just what float() would
        divisors = np.array([10.0 ** one.partition(".")[2].count("0") for one in shapes])
        return np.fromstring(pointed.translate(_WHOLES), np.int64, sep=" ") / divisors[which], wrong
    values = np.empty(len(which))
    values[simple] = np.array(pointed.split("\0"), object)[simple].astype(float)
    others, which = numbered(np.array(chunk.split("\0"), object)[~simple])
    values[~simple] = np.array([number(cell, mark) for cell in others])[which]
    wrong[~simple] = np.array([not is_nothing(cell) for cell in others])[which]
    return values, wrong & np.isnan(values)
