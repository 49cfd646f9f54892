"""A table's column of text, and the numbers in it, with either decimal mark and any grouping of digits."""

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


def normalize(text: str) -> str:
    """Replace full-width digits, hard spaces and typeset signs by their ASCII forms."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_SIGNS)


def strip_cell(cell: str) -> str:
    """Return the cell without spaces, and without the quotes and = that keep a spreadsheet from converting it."""
    return cell.strip(" \t\r\n=\"'")


def shape(text: str) -> str:
    """Return the text with every digit replaced by 0. A column has few shapes, and each is parsed only once."""
    return text.translate(_ZEROS)


def factorize(texts: Iterable[str]) -> tuple[list[str], Ints]:
    """Return the distinct texts, and for each text its index among them."""
    numbers: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    which = np.fromiter(map(numbers.__getitem__, texts), np.int64)
    return list(numbers), which


def shapes_in(chunk: str) -> tuple[list[str], Ints]:
    """Return the distinct shapes of a chunk's cells, and for each cell the index of its shape."""
    shaped = shape(chunk) + "\0"
    first = shaped[: shaped.index("\0") + 1]
    if shaped == first * (cells := len(shaped) // len(first)):
        return [first[:-1]], np.zeros(cells, np.int64)
    return factorize(shaped.split("\0")[:-1])


class Column:
    def __init__(self, number: int, name: str) -> None:
        self.number, self.name = number, name
        self.chunks: list[str] = []
        """The cells, in chunks of many that are joined by NULs, which takes far less memory than a list."""
        self.sample: list[str] = []
        """A sample of the cells that are not empty, taken from all along the column."""

    def extend(self, cells: Sequence[str]) -> None:
        self.chunks.append(normalize("\0".join(cells)))
        filled, wanted = (list(filter(None, cells)), 100) if len(self.sample) < 200 else (cells, 2)
        stride = (len(filled) // wanted + 1) | 1  # odd, so that rows of two alternating kinds are both sampled
        self.sample += filter(None, (strip_cell(normalize(cell)) for cell in filled[::stride]))

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(chunk.split("\0") for chunk in self.chunks)

    def __getitem__(self, row: int) -> str:
        return next(itertools.islice(self, row, None))


_CURRENCY = r"(?:[€£¥₹]|[A-Z]{0,2}\$|EUR|USD|GBP|CHF|[SN][EO]K|DKK|PLN|CZK|AUD|CAD|NZD|JPY|[kK]r\.?|zł|Kč)"
_NUMBER = re.compile(
    rf"(?:{_CURRENCY} ?)?(?P<open>\()?(?P<sign>[-+])? ?(?:{_CURRENCY} ?(?P<minus_after>-)?)?"
    r"(?P<digits>\d{1,3}(?:[ ']\d{3})+(?:[.,]\d*)?|\d[\d.,]{0,40}|[.,]\d{1,40})(?P<power>[eE][-+]?\d{1,3})?"
    rf"(?P<minus>-)?(?: ?{_CURRENCY}(?=\)))?(?(open)\)) ?(?:(?P<unit>[kKmM]?[wW][hH]?)|{_CURRENCY}(?:/[kM]Wh)?)?",
    re.ASCII,
)
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"\d{1,3}(?:[.,]\d{2,3})*[.,]\d{3}")
_PLAIN = re.compile(r" *[-+]?0{1,40}(\.0{0,40})? *")
_ONES = str.maketrans("23456789", "1" * 8)
_MISSING = {"", "-", "--", "?", "n/a", "na", "nan", "null", "none", "unavailable", "unknown"}


def is_number(cell: str) -> bool:
    return not math.isnan(parse_number(cell, "."))


def is_missing(cell: str) -> bool:
    return strip_cell(cell).lower() in _MISSING


def unit_in_cell(cell: str) -> str:
    return (match["unit"] or "") if (match := _NUMBER.fullmatch(cell)) else ""


def _proven_mark(digits: str) -> str | None:
    """Return the decimal mark that the digits prove, or None if they have none or could be read both ways."""
    marks = [letter for letter in digits if letter in ".,"]
    if not marks or _AMBIGUOUS.fullmatch(digits):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:
        return "." if marks[0] == "," else ","
    return marks[-1]


def parse_number(cell: str, mark: str) -> float:
    """Return the cell's value, or NaN. `mark` is the decimal mark to assume where the cell does not prove its own."""
    if not (match := _NUMBER.fullmatch(strip_cell(cell))):
        return math.nan
    whole, _, fraction = match["digits"].partition(_proven_mark(match["digits"]) or mark)
    if not (fraction or "0").isdigit() or (re.search("[.,]", whole) and not _GROUPED.fullmatch(whole)):
        return math.nan
    value = float(f"0{re.sub(r'[^0-9]', '', whole)}.{fraction}{match['power'] or ''}")
    negative = match["sign"] == "-" or match["open"] or match["minus"] or match["minus_after"]
    if math.isinf(value):
        return math.nan
    return -value if negative else value


class DecimalEvidence(NamedTuple):
    mark: str | None
    """The decimal mark, if some cell of the column proves it."""
    ambiguous: str | None
    """A number such as 1.234, whose mark could be a decimal mark or group thousands."""
    small_wholes: bool
    """Whether the column has whole numbers below 1000, as it would if the ambiguous mark groups thousands."""


def decimal_evidence(column: Column) -> DecimalEvidence:
    ambiguous, small_wholes = None, False
    for chunk in column.chunks:
        if "." in chunk or "," in chunk or not small_wholes:
            # One cell stands for all that differ from it only in which digits, other than zero, they have.
            ones = chunk.translate(_ONES)
            for cell in dict.fromkeys(ones.split("\0")):
                if match := _NUMBER.fullmatch(strip_cell(cell)):
                    digits = match["digits"]
                    if mark := _proven_mark(digits) or (match["power"] and re.sub(r"[^.,]", "", digits)):
                        return DecimalEvidence(mark, None, False)
                    if not ambiguous and _AMBIGUOUS.fullmatch(digits):
                        at = f"\0{ones}\0".index(f"\0{cell}\0") + cell.index(digits)
                        ambiguous = chunk[at : at + len(digits)]
                    small_wholes = small_wholes or (digits.isdigit() and 0 < int(digits) < 1000)
    return DecimalEvidence(None, ambiguous, small_wholes)


def parse_numbers(column: Column, mark: str) -> tuple[Floats, Bools]:
    """Return the values, with NaN where there is none, and a mask of the cells that hold text that is not a number."""
    values, wrong = zip(*(_parse_chunk(chunk, mark) for chunk in column.chunks), strict=True)
    return np.concatenate(values), np.concatenate(wrong)


def _parse_chunk(chunk: str, mark: str) -> tuple[Floats, Bools]:
    pointed = chunk if mark == "." else chunk.replace(".", "x").replace(",", ".")
    shapes, which = shapes_in(pointed)
    simple = np.array([bool(_PLAIN.fullmatch(one)) for one in shapes])[which]
    values, wrong = np.empty(len(which)), np.zeros(len(which), bool)
    if simple.all():
        return np.array(pointed.split("\0"), float), wrong
    values[simple] = np.array(pointed.split("\0"), object)[simple].astype(float)
    others, which = factorize(np.array(chunk.split("\0"), object)[~simple])
    values[~simple] = np.array([parse_number(cell, mark) for cell in others])[which]
    wrong[~simple] = np.array([not is_missing(cell) for cell in others])[which]
    return values, wrong & np.isnan(values)
