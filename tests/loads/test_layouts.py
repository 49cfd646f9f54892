"""Each layout gives the building's load to the watt: across both clock changes, and however it is saved again."""

import contextlib
import csv
import io
import random

import pytest

from tests.loads.building import SEASONS, assert_same, building, read, workbook
from tests.loads.layouts import LAYOUTS
from wattherd.errors import UserError

BUILDINGS = {season: building(first) for season, first in SEASONS.items()}
ROWS = BUILDINGS["autumn"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_in_every_season(name):
    for rows in BUILDINGS.values():
        assert_same(read(LAYOUTS[name](rows)), rows)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_of_a_single_day(name):
    rows = building(days=1)
    assert_same(read(LAYOUTS[name](rows)), rows)


def written(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


SAVINGS = {
    "utf-16 with tabs": lambda rows: written(rows, delimiter="\t").encode("utf-16"),
    "utf-16 with no mark": lambda rows: written(rows).encode("utf-16-be"),
    "a mark and a hint": lambda rows: ("sep=;\n" + written(rows, delimiter=";")).encode("utf-8-sig"),
    "old Mac line ends": lambda rows: written(rows, lineterminator="\r"),
    "doubled line ends": lambda rows: written(rows, lineterminator="\r\r\n"),
    "all in quotes": lambda rows: written(rows, quoting=csv.QUOTE_ALL),
    "decimal commas in quotes": lambda rows: written([cell.replace(".", ",") for cell in row] for row in rows),
    "padded cells": lambda rows: written([[f" {cell} " for cell in row] for row in rows], delimiter="|"),
    "a title and a margin": lambda rows: written([["Hall 3", "1 May 2024"], [], *(["", *row, "", ""] for row in rows)]),
    "empty rows between": lambda rows: written(line for row in rows for line in (row, [""] * len(row))),
    "a workbook of text": lambda rows: workbook(Sheet1=rows),
    "a workbook with each line in one cell": lambda rows: workbook(Sheet1=[[";".join(row)] for row in rows]),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_saved_again(saving):
    for name in ("own_format", "irish", "day_to_a_row_with_a_total"):
        text = LAYOUTS[name](ROWS)
        rows = list(csv.reader((text if isinstance(text, str) else text.decode()).splitlines()))
        assert_same(read(SAVINGS[saving](rows)), ROWS)


def test_a_damaged_file_is_read_or_refused():
    dice, refused = random.Random(2), 0
    for write in LAYOUTS.values():
        whole = write(ROWS[:24])
        data = bytearray(whole.encode() if isinstance(whole, str) else whole)
        for _ in range(dice.randrange(1, 12)):
            at = dice.randrange(len(data))
            data[at : at + dice.randrange(9)] = dice.choice(
                [b"", b'"', b"\n", b",", b"-", b"9e9", b"<", dice.randbytes(2)]
            )
        refused += 1
        with contextlib.suppress(UserError):
            recording = read(bytes(data[: dice.randrange(len(data) // 2, len(data) + 1)]))
            refused -= 1
            assert list(recording.times) == sorted(set(recording.times))
            assert 0 <= recording.kwh < float("inf")
    assert 0 < refused < len(LAYOUTS)
