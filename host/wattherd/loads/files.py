"""From a file's bytes to text or to sheets of cells, however it was saved."""

import contextlib
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from pathlib import Path

from python_calamine import CalamineWorkbook

from wattherd.common.text import Decoded, decode
from wattherd.errors import UserError
from wattherd.loads.notes import Notes

MOST_BYTES = 1_000_000_000
MOST_CELLS = 100_000_000
MOST_SHEET_CELLS = 30_000_000
_TOO_LARGE = f"is larger than {MOST_BYTES // 10**9} GB, the limit; export a shorter period"
_HALF_SECOND = timedelta(seconds=0.5)
_EXPORTS = (".csv", ".tsv", ".xml", ".xlsx", ".xls", ".ods")
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def file_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MOST_BYTES:
                raise UserError(f"{path}: {_TOO_LARGE}")
            return file.read(path.stat().st_size or MOST_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); check the file's name") from None


def unpacked(data: bytes, notes: Notes) -> bytes:
    """The file itself, or the one export in a zip or gzip archive."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MOST_BYTES + 1)
        elif data.startswith(b"PK"):
            data = _unzipped(data, notes)
    except _ARCHIVE_ERRORS:
        raise notes.refusal("is a damaged or locked archive or workbook; download or save it again") from None
    if len(data) > MOST_BYTES:
        raise notes.refusal(_TOO_LARGE)
    return data


def _unzipped(data: bytes, notes: Notes) -> bytes:
    if not data.startswith(b"PK\x03\x04"):
        return data
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise notes.refusal(_TOO_LARGE)
        if "[Content_Types].xml" in names or "mimetype" in names:
            return data
        names = [name for name in names if name.lower().endswith(_EXPORTS)] or names
        if len(names) != 1:
            raise notes.refusal(f"is an archive of {len(names)} files; unpack it, and name the export")
        return archive.read(names[0])


def is_workbook(data: bytes) -> bool:
    return data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def decoded(data: bytes, notes: Notes) -> str:
    """Return the text of an export, in the encoding that the user named or else the one that is detected."""
    named = notes.options.encoding
    found = Decoded(data.decode(named, "replace").lstrip("\ufeff"), named) if named else decode(data)
    text = found.text.rstrip("\0\x1a") if found else ""
    if not found or text.count("\0", 0, 2000) > 4 or data.startswith(b"%PDF"):
        raise notes.refusal(
            "is neither text nor a workbook; export the readings as CSV, xlsx or Green Button XML,"
            " or if it is text, name its encoding with --encoding"
        )
    if not text.strip():
        raise notes.refusal("is empty; export it again")
    if named and "\ufffd" in text:
        notes.warn(f"Some of its bytes are not text in {named}; check --encoding.")
    notes.say(f"text in {found.encoding}")
    return text.replace("\0", "\ufffd")


def sheets(data: bytes, notes: Notes) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Each sheet's name and rows, with every cell as text."""
    with _refusing_damage(notes):
        _check_extent(data, notes)
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    wanted = notes.options.sheet
    names = [name for n, name in enumerate(book.sheet_names, 1) if wanted in (None, name, str(n))]
    if not names:
        raise notes.refusal(f"has no such sheet; give --sheet a number from 1 to {len(book.sheet_names)}")
    for name in names:
        yield name, _rows(book, name, notes)


def _rows(book: CalamineWorkbook, name: str, notes: Notes) -> Iterator[list[str]]:
    with _refusing_damage(notes):
        sheet = book.get_sheet_by_name(name)
        if sheet.start:
            margin = [""] * sheet.start[1]
            for row in sheet.iter_rows():
                yield [*margin, *map(_cell, row)]


@contextlib.contextmanager
def _refusing_damage(notes: Notes) -> Iterator[None]:
    try:
        yield
    except (UserError, GeneratorExit, KeyboardInterrupt, SystemExit):
        raise
    except BaseException:  # a panic in the reader's Rust is no Exception
        raise notes.refusal("is a damaged or locked workbook; save it again as xlsx or CSV, with no password") from None


def _check_extent(data: bytes, notes: Notes) -> None:
    """A sheet is held as one block, so a stray cell in its far corner would take all memory."""
    if not data.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in archive.namelist():
            if "worksheets/" in name and name.endswith(".xml"):
                xml = archive.read(name)
                if far := set(re.findall(rb' r="([A-Z]{2,3})\d', xml)):
                    width = max(sum((c - 64) * 26**n for n, c in enumerate(reversed(column))) for column in far)
                    if width * max(map(int, re.findall(rb' r="[A-Z]+(\d+)', xml))) > MOST_SHEET_CELLS:
                        limit = f"{MOST_SHEET_CELLS:,} cells, the limit"
                        raise notes.refusal(f"has a sheet of more than {limit}; delete stray cells, or save it as CSV")


def _cell(value: object) -> str:
    if isinstance(value, float):
        text = repr(value)
        # A fourth decimal keeps 1.234 from being taken for a thousand and more.
        return text[:-2] if text.endswith(".0") else text + "0" if text[-4:-3] == "." else text
    if isinstance(value, datetime):
        return (value + _HALF_SECOND).isoformat(" ")[:19] if value.microsecond else value.isoformat(" ")
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value)
