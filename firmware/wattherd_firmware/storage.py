"""Files on the board's flash. Each begins with a line that holds its format's version and the rest's checksum."""

import os
from binascii import hexlify
from hashlib import sha256

VERSION = 1
CONFIG_FILE = "config.txt"
TABLE_FILE = "table.txt"
CRASH_FILE = "crash.txt"


class DamagedFile(Exception):
    """A file cannot be used. The message follows the file's name."""


def digest(text: str) -> str:
    return hexlify(sha256(text.encode()).digest()[:8]).decode()


def _head(text: str) -> str:
    return f"wattherd {VERSION} {digest(text)}\n"


def wrap(text: str) -> bytes:
    return (_head(text) + text).encode()


def unwrap(data: bytes) -> str:
    try:
        head, text = data.decode().split("\n", 1)
        word, version, check = head.split(" ")
        newer = int(version) > VERSION
    except ValueError:
        raise DamagedFile("is damaged") from None
    if newer:
        raise DamagedFile("is from newer firmware")
    if word != "wattherd" or version != str(VERSION) or check != digest(text):
        raise DamagedFile("is damaged")
    return text


def load(path: str) -> "str | None":
    """Return the file's text, or None if there is no such file."""
    try:
        with open(path, "rb") as file:
            return unwrap(file.read())
    except OSError:
        return None


def save(path: str, text: str) -> None:
    """Store the text. If the power fails meanwhile, the old file stays whole: littlefs renames in one step."""
    with open(path + ".new", "w") as file:
        file.write(_head(text))
        file.write(text)
    os.rename(path + ".new", path)
