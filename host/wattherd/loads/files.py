"""Opening an export however it was saved: archives, text, workbooks, HTML, Excel 2003 XML and JSON."""

import contextlib
import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from html.parser import HTMLParser
from pathlib import Path
from typing import IO

from python_calamine import CalamineWorkbook

from wattherd.common.text import Decoded, decode
from wattherd.errors import UserError
from wattherd.loads.context import ParseContext
from wattherd.loads.tables import MAX_COLUMNS

MAX_BYTES = 1_000_000_000
MAX_UNPACKED_BYTES = 250_000_000
"""An archive may hold less than a plain file, since a tiny one could otherwise take all memory."""
MAX_ROWS = 20_000_000
MAX_SHEET_ROWS = 1_100_000
"""No spreadsheet program writes more than 1,048,576."""
MAX_SHEET_CELLS = 30_000_000
_TOO_LARGE = f"is larger than {MAX_BYTES // 10**9} GB, the limit; export a shorter period"
_UNPACKS_TOO_LARGE = f"unpacks to more than {MAX_UNPACKED_BYTES // 10**6} MB, the limit; export a shorter period"
_TOO_MANY_ROWS = "has more than {:,} rows, the limit; export a shorter period"
_UNPACK_CHUNK = 4_000_000
_MAX_JSON_DEPTH = 6
_MARKUP_CHUNK = 1_000_000
_CELL_TAGS = ("td", "th", "cell")
_HALF_SECOND = timedelta(seconds=0.5)
_EXPORTS = (".csv", ".tsv", ".xml", ".xlsx", ".xls", ".ods")
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@contextlib.contextmanager
def reporting_memory(name: str) -> Iterator[None]:
    """Turn a lack of memory into a refusal, for a file that is within the limits and too much for this machine."""
    try:
        yield
    except MemoryError:
        raise UserError(f"{name}: needs more memory than there is; export a shorter period") from None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file, reporting_memory(str(path)):
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path}: {_TOO_LARGE}")
            return file.read(path.stat().st_size or MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); check the file's name") from None


def unpack_archive(data: bytes, context: ParseContext) -> bytes:
    """Return the one export in a zip or gzip archive, or the data itself if it is not an archive."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = _unpacked(gzip.GzipFile(fileobj=io.BytesIO(data)), context)
        elif data.startswith(b"PK"):
            data = _unzipped(data, context)
    except _ARCHIVE_ERRORS:
        raise context.error("is a damaged or locked archive or workbook; download or save it again") from None
    if len(data) > MAX_BYTES:
        raise context.error(_TOO_LARGE)
    if len(data) > MAX_ROWS and _line_ends(data) > MAX_ROWS:
        raise context.error(_TOO_MANY_ROWS.format(MAX_ROWS))
    return data


def _line_ends(data: bytes) -> int:
    return data.count(b"\n") if b"\n" in data[:_UNPACK_CHUNK] else data.count(b"\r")


def _unpacked(packed: IO[bytes] | gzip.GzipFile, context: ParseContext, is_sheet: bool = False) -> bytes:
    """Unpack piece by piece, and stop as soon as a limit is passed."""
    unpacked, rows, most = io.BytesIO(), 0, MAX_SHEET_ROWS if is_sheet else MAX_ROWS
    while piece := packed.read(_UNPACK_CHUNK):
        rows += piece.count(b"<row") if is_sheet else _line_ends(piece)
        if rows > most:
            raise context.error(_TOO_MANY_ROWS.format(most))
        if unpacked.tell() + len(piece) > MAX_UNPACKED_BYTES:
            raise context.error(_UNPACKS_TOO_LARGE)
        unpacked.write(piece)
    return unpacked.getvalue()


def _unzipped(data: bytes, context: ParseContext) -> bytes:
    if not data.startswith(b"PK\x03\x04"):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise context.error(_UNPACKS_TOO_LARGE)
        if "[Content_Types].xml" in names or "mimetype" in names:
            return data
        names = [name for name in names if name.lower().endswith(_EXPORTS)] or names
        if len(names) != 1:
            raise context.error(f"is an archive of {len(names)} files; unpack it, and name the export")
        return _unpacked(archive.open(names[0]), context)


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def read_text(data: bytes, context: ParseContext) -> str:
    """Return the text of an export, in the encoding that the user named or else the one that is detected."""
    named = context.options.encoding
    found = Decoded(data.decode(named, "replace").lstrip("\ufeff"), named) if named else decode(data)
    text = found.text.rstrip("\0\x1a") if found else ""
    if not found or text.count("\0", 0, 2000) > 4 or data.startswith(b"%PDF"):
        raise context.error(
            "is neither text nor a workbook; export the readings as CSV, xlsx or Green Button XML,"
            f" or if it is text, save it as UTF-8 or give {context.option('encoding')}"
        )
    if not text.strip():
        raise context.error("is empty; export it again")
    if named and "\ufffd" in text:
        context.warn(f"Some of its bytes are not text in {named}; check {context.option('encoding')}.")
    if not named and not found.encoding.startswith("utf"):
        context.guessed_code_page = found.encoding
    context.note(f"text in {found.encoding}")
    return text.replace("\0", "\ufffd")


def read_sheets(data: bytes, context: ParseContext) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield the name and the rows of each sheet of a workbook, with every cell as text."""
    with _reporting_damage(context):
        _check_extent(data, context)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    wanted = context.options.sheet
    names = [name for n, name in enumerate(book.sheet_names, 1) if wanted in (None, name, str(n))]
    if not names:
        option = context.option("sheet")
        raise context.error(f"has no such sheet; give {option} a number from 1 to {len(book.sheet_names)}")
    for name in names:
        yield name, _rows(book, name, context)


def _rows(book: CalamineWorkbook, name: str, context: ParseContext) -> Iterator[list[str]]:
    with _reporting_damage(context):
        sheet = book.get_sheet_by_name(name)
        if sheet.start:
            margin = [""] * sheet.start[1]
            for row in sheet.iter_rows():
                yield [*margin, *map(_cell_text, row)]


@contextlib.contextmanager
def _reporting_damage(context: ParseContext) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # a panic in the reader's Rust is no Exception
        raise context.error("is a damaged or locked workbook; save it again as xlsx or CSV, with no password") from None


def _check_extent(data: bytes, context: ParseContext) -> None:
    """Refuse a sheet with a stray cell in its far corner. A sheet is held as one block, and would take all memory."""
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            if "worksheets/" in name and name.endswith(".xml"):
                xml = _unpacked(archive.open(name), context, is_sheet=True)
                if far := set(re.findall(rb' r="([A-Z]{2,3})\d', xml)):
                    width = max(sum((c - 64) * 26**n for n, c in enumerate(reversed(column))) for column in far)
                    if width * max(map(int, re.findall(rb' r="[A-Z]+(\d+)', xml))) > MAX_SHEET_CELLS:
                        limit = f"{MAX_SHEET_CELLS:,} cells, the limit"
                        raise context.error(f"has a sheet of more than {limit}; delete stray cells, or save it as CSV")


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return _unambiguous(repr(value).removesuffix(".0"))
    if isinstance(value, datetime):
        return (value + _HALF_SECOND).isoformat(" ")[:19] if value.microsecond else value.isoformat(" ")
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def has_table(text: str) -> bool:
    return bool(re.search(r"<(?:ss:)?(?:tr|row)[\s>]", text[:500_000], re.IGNORECASE))


class _TableParser(HTMLParser):
    """Collects the rows of tables in HTML or Excel 2003 XML. End tags may be missing, as they often are in HTML."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[str]] = []
        self._row: list[str] = []
        self._in_cell = False
        self._spanned = 0  # how many more columns the last cell covers

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_endtag(tag)
        if tag.rpartition(":")[2] in _CELL_TAGS:
            stated = {key.rpartition(":")[2]: int(text[:4]) for key, text in attrs if text and text.isdecimal()}
            skipped = max(stated.get("index", 0) - 1 - len(self._row), self._spanned)
            self._row += [""] * (min(skipped, max(MAX_COLUMNS - len(self._row), 0)) + 1)
            self._in_cell, self._spanned = True, stated.get("mergeacross", stated.get("colspan", 1) - 1)

    def handle_endtag(self, tag: str) -> None:
        name = tag.rpartition(":")[2]
        if name in _CELL_TAGS:
            self._in_cell = False
        elif name == "br":
            self.handle_data(" ")
        elif name in ("tr", "row", "table") and self._row:
            self.rows.append([" ".join(cell.split()) for cell in self._row])
            self._row, self._in_cell, self._spanned = [], False, 0

    def handle_data(self, data: str) -> None:
        if self._in_cell:
            self._row[-1] += data


def markup_rows(text: str, context: ParseContext) -> Iterator[list[str]]:
    """Yield the rows of all the tables in a web page or an Excel 2003 XML sheet."""
    parser = _TableParser()
    for at in range(0, len(text), _MARKUP_CHUNK):
        try:
            parser.feed(text[at : at + _MARKUP_CHUNK])
        except (AssertionError, ValueError):  # how html.parser reports a broken declaration or character reference
            raise context.error("is damaged HTML or XML; download it again, or export the readings as CSV") from None
        yield from parser.rows
        parser.rows.clear()


def json_rows(text: str, context: ParseContext) -> Iterator[list[str]]:
    """Yield the longest list in a JSON document as rows, below a title with its units. Numbers stay as written."""
    try:
        lines = text.strip().split("\n") if re.match(r"\s*\{.*\}\s*\n\{", text) else None
        document = json.loads(f"[{','.join(filter(None, lines))}]" if lines else text, parse_float=_unambiguous)
    except (ValueError, RecursionError):
        raise context.error("is not complete JSON; download it again, or export the readings as CSV") from None
    lists = sorted(_lists(document, 0), key=len)
    if len(lists) > 1 and len(lists[-2]) > max(0.2 * len(lists[-1]), 10):
        raise context.error("is JSON with several lists of readings; keep one, or export the readings as CSV")
    records = [dict(_flatten(record, "", 0)) for record in lists[-1]] if lists else []
    names = list(dict.fromkeys(name for record in records for name in record))[: MAX_COLUMNS + 1]
    yield [" ".join(set(re.findall(r'"units?"\s*:\s*"(\w+)"', text[:5000])))]
    yield names
    yield from ([record.get(name, "") for name in names] for record in records)


def _unambiguous(digits: str) -> str:
    """Add a zero to a number with three decimals, so that 1.234 is not later read as 1234."""
    return digits + "0" if digits[-4:-3] == "." and digits[-3:].isdigit() else digits


def _lists(value: object, depth: int) -> Iterator[list[object]]:
    if isinstance(value, list) and len(value) > 1 and isinstance(value[0], dict | list):
        yield value
    if isinstance(value, dict | list) and depth < _MAX_JSON_DEPTH:
        for item in value.values() if isinstance(value, dict) else value[:3]:
            yield from _lists(item, depth + 1)


def _flatten(value: object, name: str, depth: int) -> Iterator[tuple[str, str]]:
    if not isinstance(value, dict | list):
        yield name, "" if value is None else str(value).replace("\0", " ")
    elif depth < _MAX_JSON_DEPTH:
        prefix = name or ("" if isinstance(value, dict) else "column")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value, 1):
            yield from _flatten(item, f"{prefix} {key}".strip(), depth + 1)
