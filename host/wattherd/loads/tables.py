"""Finding the table in a text or a sheet: its separator, its title rows, its header and its columns."""

import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from wattherd.loads.columns import Column, is_number, normalize, parse_number, strip_cell
from wattherd.loads.context import ParseContext
from wattherd.loads.timestamps import kind_of, numeric_kind
from wattherd.loads.vocabulary import DAY_OF_MONTH, MONTH, TIME, YEAR, units_in

HEAD_ROWS = 200
MAX_CAPTIONS = 6
CHUNK_ROWS = 4096
CHUNK_CHARACTERS = 300_000
MAX_COLUMNS = 3000
MAX_CELLS = 100_000_000
SEPARATORS = {";": "semicolons", "\t": "tabs", ",": "commas", "|": "bars", " ": "spaces"}
Rows = list[list[str]]
Block = Sequence[Sequence[str]]
"""A run of rows, held as columns of equal length. There is at least one column."""


@dataclass
class DataTable:
    title: str
    """The text above the header."""
    columns: list[Column]
    first_row: int
    """The number of the first row of data, counted from 1."""
    separator: str = ""


def text_table(text: str, context: ParseContext, may_resplit: bool = True) -> DataTable | None:
    try:
        separator = max(SEPARATORS, key=lambda one: _score(text[:300_000], one))
        table = find_table(
            split_rows(text, separator), context, may_resplit, functools.partial(text_blocks, text, separator)
        )
    except csv.Error:
        raise context.error(
            "has a quote that is never closed, or a cell of over 130,000 characters; correct it"
        ) from None
    if table:
        table.separator = table.separator or separator
    return table


def _score(text: str, separator: str) -> tuple[bool, int]:
    """Rate how much the text looks like a table when split at `separator`. Spaces also occur in cells, so rank last."""
    try:
        head = _head(split_rows(text, separator), 60)
    except csv.Error:
        return False, 0
    rows = sum(len(row) > 1 and any(map(is_number, row)) and any(map(_could_be_date, row)) for row in head)
    rows = rows or (len(head) if _has_dates_apart(head) else 0)
    if not rows:
        return False, 0 if separator == "," else -1
    return separator != " ", rows


def _has_dates_apart(head: Rows) -> bool:
    """Return whether the rows are a table though none has both a whole date and a number."""
    if max(map(len, head), default=0) < 2:
        return False
    return bool(_below_date_parts(head)) or _days_across(head) is not None or _has_date_headings(head)


def _head(rows: Iterator[list[str]], max_rows: int) -> Rows:
    return [
        [strip_cell(normalize(cell)) for cell in row[: MAX_COLUMNS + 1]] for row in itertools.islice(rows, max_rows)
    ]


def _is_date(cell: str) -> bool:
    return kind_of(cell) in ("date", "stamp")


def _could_be_date(cell: str) -> bool:
    return _is_date(cell) or numeric_kind(parse_number(cell, ".")) is not None


def find_table(
    rows: Iterator[list[str]],
    context: ParseContext,
    may_resplit: bool = True,
    blocks: Callable[[int], Iterator[Block]] | None = None,
) -> DataTable | None:
    """Return the table in the rows, or None if no row has a date and a number.

    `blocks` gives the same rows more quickly, starting from a given one.
    """
    raw = list(itertools.islice(rows, HEAD_ROWS))
    head = _head(iter(raw), HEAD_ROWS)
    if max(map(len, head), default=0) > MAX_COLUMNS:
        raise context.error(f"has more than {MAX_COLUMNS:,} columns, the limit; is it a meter export?")
    if (top := _days_across(head)) is not None:
        turned = itertools.zip_longest(*raw[top:], *itertools.islice(rows, MAX_COLUMNS), fillvalue="")
        return find_table(itertools.chain(([" ".join(row)] for row in head[:top]), map(list, turned)), context, False)
    if _has_date_headings(head):
        return find_table(_with_dates_from_headings(itertools.chain(raw, rows)), context, False)
    start = _below_date_parts(head) or _first_data_row(head)
    if start is None:
        # A spreadsheet that did not know the separator keeps each line in its first cell.
        packed = may_resplit and any(map(any, head)) and sum(not any(row[1:]) for row in head) > 0.9 * len(head)
        lines = (row[0] if row else "" for row in itertools.chain(raw, rows))
        return text_table(normalize_newlines("\n".join(lines)), context, may_resplit=False) if packed else None
    start = _with_unread_rows(head, start)
    above, captions = _without_captions(head[:start], head[start : start + 20])
    names, title = _header(above)
    title = "\n".join([title, *("\t".join(row) for row in captions)]) if captions else title
    width = max(len(names), *map(len, head[start:]))
    columns = [Column(n + 1, name) for n, name in enumerate(names + [""] * (width - len(names)))]
    table = DataTable(title, columns, start + 1)
    _fill(table, blocks(start) if blocks else row_blocks(itertools.chain(raw[start:], rows)), context)
    return table


def _days_across(head: Rows) -> int | None:
    """Return the index of the header, if the table has a day to a column and the times of day down its side."""
    for n, row in enumerate(head[:-20]):
        if sum(kind_of(cell) == "date" for cell in row[1:4]) > 1:
            below = head[n + 1 : n + 21]
            if all(line and kind_of(line[0]) == "clock" and not any(map(_is_date, line)) for line in below):
                return n
    return None


def _is_date_heading(row: list[str]) -> bool:
    filled = [cell for cell in row if cell.strip()]
    return len(filled) == 1 and kind_of(normalize(filled[0])) == "date"


def _has_date_headings(head: Rows) -> bool:
    """Return whether the rows have only a time of day, and their date stands alone above each day's."""
    timed = [n for n, row in enumerate(head) if row and kind_of(row[0]) == "clock"]
    if len(timed) < 12 or any(_is_date(cell) for n in timed for cell in _edge_cells(head[n])):
        return False
    return any(map(_is_date_heading, head[: timed[0]]))


def _with_dates_from_headings(rows: Iterator[list[str]]) -> Iterator[list[str]]:
    date = ""
    for row in rows:
        if _is_date_heading(row):
            date, row = strip_cell("".join(row)), []
        elif row and kind_of(normalize(row[0])) == "clock":
            row = [f"{date} {strip_cell(row[0])}", *row[1:]]
        yield row


def _below_date_parts(head: Rows) -> int | None:
    """Return the index of the first row of data, if the year, the month and the day have a column each."""
    for n, (row, below) in enumerate(itertools.pairwise(head[:30]), 1):
        named = {
            next((k for k, cell in enumerate(row[:12]) if words(cell)), -1) for words in (YEAR, MONTH, DAY_OF_MONTH)
        }
        if len(named) == 3 and all(0 <= k < len(below) and below[k].isdigit() for k in named):
            return n
    return None


def _first_data_row(head: Rows) -> int | None:
    """Return the index of the first row of data. A title may have a date too, but not in the column of the data's."""
    tests: list[Callable[[str], bool]] = [_is_date, _could_be_date]
    numeric = [sum(map(is_number, _edge_cells(row))) for row in head]
    starts = []
    for min_numbers, is_date in enumerate(tests, 1):
        places = [next((n for n, cell in enumerate(_edge_cells(row)) if is_date(cell)), None) for row in head]
        counted = Counter(
            place for place, n in zip(places, numeric, strict=True) if place is not None and n >= min_numbers
        )
        for usual, rows in counted.most_common(1):
            fits = [place == usual for place in places]
            candidates = [n for n, fit in enumerate(fits) if fit and numeric[n] >= min_numbers]
            start = next((n for n in candidates if not _above_header(head, n)), candidates[0])
            while start and fits[start - 1]:
                start -= 1
            starts.append((rows * (30 if is_date is _is_date else 1), start))
    return max(starts)[1] if starts else None


def _edge_cells(row: list[str]) -> list[str]:
    """Return the first and last cells of a row, among which even a wide row has its date."""
    return row[:40] + row[40:][-5:]


def _above_header(head: Rows, n: int) -> bool:
    """Return whether a row with a date and a number is a title after all, because the header comes right below it."""
    below = next((row for row in head[n + 1 :] if any(row)), [])
    above = any(_is_date(cell) for row in head[:n] for cell in _edge_cells(row))
    worded = sum(map(bool, below)) > 1 and not any(kind_of(cell) or is_number(cell) for cell in below)
    return worded and not above and below not in head[:n]


def _with_unread_rows(head: Rows, start: int) -> int:
    """Move the start up over rows of data whose time cannot be read, so that they are not lost in the title."""
    numbers = [is_number(cell) for cell in head[start]]
    place = next((n for n, cell in enumerate(head[start]) if _is_date(cell)), None)
    while start and place is not None and any(numbers) and list(map(is_number, head[start - 1])) == numbers:
        if len(re.findall(r"\d+", head[start - 1][place])) < 3:
            break
        start -= 1
    return start


def _without_captions(above: Rows, data: Rows) -> tuple[Rows, Rows]:
    """Return the rows down to the header, and the captions that stand between it and the data."""
    places = {n for row in data for n, cell in enumerate(row) if cell}

    def score(row: list[str]) -> int:
        """Rate a row as a header, by the columns that it names and by whether it names a time and a unit."""
        named = [cell for n, cell in enumerate(row) if cell and n in places and not cell.endswith(":")]
        if len(named) < 2 and not (len(row) > 1 and not row[0]):
            return 0
        return len(named) + any(map(TIME, named[:8])) + any(map(units_in, named[:8]))

    rows, captions = list(above), list[list[str]]()
    while filled := [row for row in rows if any(row)][-MAX_CAPTIONS - 1 :]:
        *earlier, last = filled
        is_header = _is_units(last) or (not last[0] and sum(map(bool, last)) > 1)
        is_header |= _names_time_and_value(last) and not (earlier and _is_better_header(earlier[-1], last))
        if is_header or not any(score(row) > score(last) and _is_wordy(row) for row in earlier):
            break
        captions.insert(0, last)
        rows = rows[: max(n for n, row in enumerate(rows) if row is last)]
    return rows, captions


def _is_better_header(row: list[str], below: list[str]) -> bool:
    """Return whether a row names the time and the units of as many columns as a row of mere words below it."""
    as_wide = sum(map(bool, row)) >= sum(map(bool, below))
    return as_wide and _names_time_and_value(row) and any(map(units_in, row)) and not any(map(units_in, below))


def _names_time_and_value(row: list[str]) -> bool:
    return (
        sum(map(bool, row)) > 1
        and any(map(TIME, row[:8]))
        and not any(cell.endswith(":") or _is_date(cell) for cell in row)
    )


def _is_wordy(row: list[str]) -> bool:
    """Return whether a row can be a header: it has no date, and numbers only if it has a column for each interval."""
    return not any(map(_is_date, row)) and (len(row) > 20 or not any(map(is_number, row)))


def _header(above: Rows) -> tuple[list[str], str]:
    """Return the columns' names and the title. A row of units and rows of group names become part of the names."""
    rows = [row if any(re.search(r"\w", cell) for cell in row) else [] for row in above]
    while rows and not rows[-1]:
        rows.pop()
    names: list[str] = []
    if rows and (sum(map(bool, rows[-1])) > 1 or (len(rows[-1]) > 1 and not rows[-1][0]) or _is_units(rows[-1])):
        names = rows.pop()
        if rows and _is_units(names) and len(rows[-1]) <= len(names) + 1 and sum(map(bool, rows[-1])) > 1:
            names = _joined(rows.pop(), names)
        while rows and len(rows[-1]) > 1 and (not rows[-1][0] or _repeats(names)):
            groups: Iterator[str] = itertools.accumulate(rows.pop(), lambda left, cell: cell or left)
            names = _joined(list(groups), names)
    return names, "\n".join("\t".join(row) for row in rows)


def _repeats(names: list[str]) -> bool:
    filled = list(filter(None, names))
    return len(names) < 20 and len(set(filled)) < len(filled) - 1


def _is_units(row: list[str]) -> bool:
    """Return whether the row has a unit, and holds nothing but units and patterns such as dd.mm.yyyy."""
    unitlike = re.compile(r"[\[(].*[\])]|.{0,3}|k?[wv]arh?|[-dmyhstj./: ]+", re.IGNORECASE)
    return any(map(units_in, row)) and all(map(unitlike.fullmatch, row))


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    return [" ".join(pair).strip() for pair in itertools.zip_longest(upper, lower, fillvalue="")]


def _fill(table: DataTable, blocks: Iterator[Block], context: ParseContext) -> None:
    done = 0
    for block in blocks:
        rows, widest = len(block[0]), max(len(block), len(table.columns))
        if widest > MAX_COLUMNS or (done + rows) * widest > MAX_CELLS:
            limit = f"{MAX_CELLS:,} cells or {MAX_COLUMNS:,} columns"
            raise context.error(f"has more than {limit}, the limit; export a shorter period")
        while len(table.columns) < widest:  # the day on which the clocks go back has more values
            table.columns.append(Column(len(table.columns) + 1, ""))
            if done:
                table.columns[-1].extend([""] * done)
        for column, texts in itertools.zip_longest(table.columns, block):
            column.extend(texts or [""] * rows)
            if "\n" in column.chunks[-1] and (lost := re.search(r"\n[^\0\n]*\d:\d\d", column.chunks[-1])):
                row = table.first_row + done + column.chunks[-1].count("\0", 0, lost.start())
                raise context.error("a quote is never closed, and swallows the rows below; close it", row)
        done += rows


def normalize_newlines(text: str) -> str:
    unix = text.replace("\r\n", "\n") if "\r" in text else text
    return re.sub(r"\r+\n?", "\n", text) if "\r" in unix else unix


def _pieces(text: str, at: int, stop: int) -> Iterator[str]:
    """Yield the text in runs of whole lines, so that the lines are never all in memory at once."""
    while at < stop:
        end = text.find("\n", at + CHUNK_CHARACTERS, stop) + 1 or stop
        yield text[at:end]
        at = end


def split_rows(text: str, separator: str, stop: int | None = None) -> Iterator[list[str]]:
    pieces = (io.StringIO(piece, newline="\n") for piece in _pieces(text, 0, stop or len(text)))
    return csv.reader(itertools.chain.from_iterable(pieces), delimiter=separator, skipinitialspace=True)


def row_blocks(rows: Iterable[list[str]]) -> Iterator[Block]:
    rest = iter(rows)
    while chunk := list(itertools.islice(rest, CHUNK_ROWS)):
        columns = itertools.zip_longest(*chunk, fillvalue="")
        yield list(itertools.islice(columns, MAX_COLUMNS + 1)) or [[""] * len(chunk)]


def text_blocks(text: str, separator: str, first_row: int) -> Iterator[Block]:
    """Yield the rows from index `first_row` on. Below the last quote, `str.split` saves a quarter of the time."""
    line_end = text.find("\n", max(text.rfind('"'), CHUNK_CHARACTERS))
    cut = len(text) if separator == " " or line_end < 0 else line_end + 1
    yield from row_blocks(itertools.islice(split_rows(text, separator, cut), first_row, None))
    for piece in _pieces(text, cut, len(text)):
        # Each line's end becomes a cell of its own, which shows whether all rows are as wide as the first.
        cells = piece.replace("\n", f"{separator}\n{separator}").split(separator)[:-1]
        width, rows = cells.index("\n") + 1 if "\n" in piece else 0, piece.count("\n")
        if piece.endswith("\n") and cells[width - 1 :: width] == ["\n"] * rows and len(cells) == width * rows:
            yield [cells[n::width] for n in range(width - 1)]
        else:
            yield from row_blocks(split_rows(piece, separator))
