"""OpenSSH's known_hosts files. paramiko's own reader stops at a marked line, and knows no patterns."""

import contextlib
import math
import re
from collections.abc import Iterable
from pathlib import Path

import charset_normalizer
import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

MAX_BYTES = 32_000_000
_ENCODINGS = ["utf_8", "utf_16", "latin_1"]
"""Keys look like noise in any encoding, so the choice is kept narrow, and no amount of noise is too much."""


def host_label(address: str, port: int) -> str:
    return address if port == 22 else f"[{address}]:{port}"


def known_keys(files: Iterable[Path], label: str) -> list[paramiko.PKey]:
    """Return the keys that the files give for a host, except those that one of them revokes."""
    found: dict[str, list[paramiko.PKey]] = {"": [], "@revoked": []}
    for line in (line for path in files for line in _lines(path)):
        words = line.split()
        marker = words.pop(0) if line.lstrip().startswith("@") else ""
        with contextlib.suppress(paramiko.SSHException, InvalidHostKey, ValueError, AssertionError):
            if marker in found and len(words) >= 3 and _patterns_match(words[0], label.lower()):
                entry = HostKeyEntry.from_line(" ".join(words[:3]))
                found[marker] += [entry.key] if entry and entry.key else []
    return [key for key in found[""] if key not in found["@revoked"]]


def _lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES)
    except OSError:
        return []
    text = str(charset_normalizer.from_bytes(raw, threshold=math.inf, cp_isolation=_ENCODINGS).best())
    return [line for line in text.splitlines() if not line.lstrip().startswith("#")]


def _patterns_match(patterns: str, label: str) -> bool:
    if patterns.startswith("|1|"):
        return paramiko.HostKeys.hash_host(label, patterns) == patterns
    matching = [pattern for pattern in patterns.lower().split(",") if _matches(pattern.lstrip("!"), label)]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _matches(pattern: str, label: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == label
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), label) is not None
