"""Each board's log, in the data folder: one JSON list a line, of the format's version, the time and the text."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path

from wattherd_firmware.protocol import Refused, parse

FOLDER = "board-logs"
VERSION = 1
MAX_BYTES = 250_000
"""A file that has grown past this becomes the old one, of which one is kept."""
log = logging.getLogger(__name__)


def append(data: Path, lines: Iterable[tuple[str, float, str]]) -> None:
    try:
        (data / FOLDER).mkdir(exist_ok=True)
        for board, time, text in lines:
            path = data / FOLDER / f"{board}.log"
            with path.open("a") as file:
                file.write(json.dumps([VERSION, round(time * 1000), text]) + "\n")
                full = file.tell() > MAX_BYTES
            if full:
                path.replace(path.with_suffix(".old"))
    except OSError as error:
        log.warning("Cannot write the boards' logs: %s", error)


def read(data: Path, board: str) -> list[tuple[float, str]]:
    """Return a board's lines, oldest first. A line that a crash cut short is passed over."""
    lines = []
    for path in (data / FOLDER / f"{board}.old", data / FOLDER / f"{board}.log"):
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                _, time, text = parse(line, (VERSION, int, str))
            except Refused:
                continue
            lines.append((time / 1000, text))
    return lines
