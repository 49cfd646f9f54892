"""Turning a file's bytes into text, whichever editor or spreadsheet saved it."""

import codecs
import re
from typing import NamedTuple

# A table of numbers has few letters to go by, and charset-normalizer gives a tie to the name that sorts first. So the
# list is short, and Cyrillic is there as kz1048, which has cp1251's Russian letters and sorts after the Western cp1252.
_CERTAIN = ["ascii", "utf_8", "utf_16", "utf_32"]
_GUESSED = ["utf_16_le", "utf_16_be", "cp1252", "kz1048", "cp932", "gb2312"]
_USUAL_NAMES = {"ascii": "utf-8", "kz1048": "cp1251"}


class Decoded(NamedTuple):
    text: str
    """The text, without a byte order mark."""
    encoding: str
    """The encoding's name, such as utf-8 or cp1252. To encode with it puts back a byte order mark that was there."""


def decode(data: bytes, guess: bool = True) -> Decoded | None:
    """Return the text in `data` with the encoding that was detected, or None if it is not text.

    Without `guess`, only UTF-8 and what has a byte order mark is text. That is for files that hold names and commands,
    since a detector can take UTF-8 with many symbols for a code page.
    """
    from charset_normalizer import from_bytes  # most commands read no file, and need not wait for the import

    # The samples are short, so that the letters of a header are not lost among the digits below it.
    encodings = _CERTAIN + _GUESSED if guess else _CERTAIN
    match = from_bytes(data, steps=2, chunk_size=256, cp_isolation=encodings, preemptive_behaviour=False).best()
    if match is None:
        return None
    name = "utf-8-sig" if match.encoding == "utf_8" and match.bom else _USUAL_NAMES.get(match.encoding, match.encoding)
    return Decoded(str(match).lstrip("\ufeff"), codecs.lookup(name).name)


def first_bad_line(data: bytes) -> int:
    """Return the number of the first line that is not plain text in UTF-8, for a message."""
    return re.split("[\0\ufffd]", data.decode(errors="replace"), maxsplit=1)[0].count("\n") + 1
