"""The files that a submission names: task lists, inputs and batch scripts."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from wattherd.common.text import decode, first_bad_line
from wattherd.errors import UserError
from wattherd_scheduler.api.jobs import MAX_TASKS

MAX_LIST_BYTES = 100_000_000
MAX_INPUT_BYTES = 1_000_000_000
MAX_INPUTS = 100_000


def read(path: str, max_bytes: int, cure: str) -> bytes:
    """Return a file's bytes, or those of standard input for `-`. `cure` is the advice for a file that is too large."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > max_bytes else file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check its name and permissions") from None
    if max(size, len(data)) > max_bytes:
        raise UserError(f"{path} is larger than {max_bytes // 10**6:,} MB, the limit; {cure}")
    return data


def task_lines(path: str) -> list[tuple[int, str]]:
    """Return each line that is not blank, with its number, so that task 12_7 is line 7.

    The lines become commands and their arguments, so the encoding is never guessed: it is UTF-8, or a marked UTF-16.
    """
    raw = read(path, MAX_LIST_BYTES, "split it")
    decoded = decode(raw, guess=False)
    if decoded is None or "\0" in decoded.text:
        number = first_bad_line(raw)
        raise UserError(f"{path}, line {number}: from here on it is not all text in UTF-8; save the file as UTF-8")
    text = decoded.text.removesuffix("\x1a").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    lines: list[tuple[int, str]] = []
    number, counted_to = 1, 0
    for line in re.finditer(r"\S.*", text):
        if len(lines) == MAX_TASKS:
            raise UserError(f"{path} has more than {MAX_TASKS:,} lines, the limit; split it")
        number, counted_to = number + text.count("\n", counted_to, line.start()), line.end()
        lines.append((number, line[0].rstrip()))
    if not lines:
        raise UserError(f"{path} has no lines, so there is nothing to run")
    return lines


def matching(patterns: Iterable[str]) -> list[Path]:
    """Return the files that these names, folders and glob patterns stand for, each once."""
    found: dict[Path, None] = {}
    for pattern in patterns:
        names = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))
        empty = True
        for path in (path for name in names for path in _files_at(Path(name))):
            found[path], empty = None, False
            if len(found) > MAX_INPUTS:
                raise UserError(f"{pattern} makes more than {MAX_INPUTS:,} files, the limit; pack them into an archive")
        if empty:
            raise UserError(f"{pattern} names no file in {Path.cwd()}; check its spelling")
    return list(found)


def _files_at(path: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UserError(f"cannot read {error.filename}: {error.strerror}; check its permissions")

    if path.is_file():
        yield path
    elif path.is_dir():
        for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
            real = Path(folder).resolve()
            if any(real == above.resolve() for above in Path(folder).parents if above.is_relative_to(path)):
                raise UserError(f"{folder} is a link to a folder that holds it; remove the link, or name the files")
            folders.sort()
            yield from (Path(folder, name) for name in sorted(names) if Path(folder, name).is_file())


def names_on_node(paths: Iterable[Path]) -> dict[Path, str]:
    """Return each file's name on the node: its path if it is under the current folder, or else its name alone."""
    here, taken = Path.cwd(), dict[str, Path]()
    names = {}
    for path in paths:
        full = Path(os.path.abspath(path))
        names[path] = name = full.relative_to(here).as_posix() if full.is_relative_to(here) else full.name
        if taken.setdefault(name, full) != full:
            raise UserError(
                f"{taken[name]} and {full} would both be {name} on the node; submit from a folder above both"
            )
    return names
