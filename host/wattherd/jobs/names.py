"""A job's name is shown to everyone, so one that is made from its command has no more than the program's name."""

import os
import re
from collections.abc import Sequence

from wattherd.jobs.submission import with_item

_WORD = r"""(?:[^\s;&|<>()`'"\\]|'[^']*'|"[^"`(\\]*")++"""
_PREAMBLE = re.compile(
    rf"""(?:
        [\s;&]++ | \#.*+
        | [A-Za-z_]\w*+=(?:{_WORD})?+(?![^\s;&])
        | (?:export|cd|set|source|\.|module|umask|ulimit)(?:[ \t]++{_WORD})++(?![^\s;&])
    )*+""",
    re.VERBOSE,
)
"""Matches the comments, assignments and set-up commands with which a shell line begins, where they are plain."""
_PROGRAM = re.compile(r"(?:[\w.+~-]*+/)*+([\w.+-]{1,100}+)(?![^\s;&|<>])")


def program_of(script: str) -> str:
    """Return the name of the program that a shell line runs, or "sh" where that cannot be told safely."""
    preamble = _PREAMBLE.match(script)
    found = _PROGRAM.match(script, preamble.end() if preamble else 0)
    return found[1] if found else "sh"


def public_name(name: str, command: Sequence[str]) -> str:
    """Return the name to list a job under: its own, unless that is empty or is the beginning of its command line.

    Earlier releases named a shell line after its first 40 characters, and on the page after its first 60.
    """
    if not command:
        return name
    if len(command) >= 3 and command[0] in ("sh", "/bin/sh") and command[1] == "-c":
        script = command[2]
        beginnings = ("", script[:40], " ".join(script.split())[:60])
        is_from_array = len(command) > 3 and len(name) <= 40 and _begins_with_items(script, name)
        return program_of(script) if name in beginnings or is_from_array else name
    if "=" in command[0] and name in ("", os.path.basename(command[0]), os.path.basename(command[0])[:100]):
        return "sh" if " " in command[0] else program_of(next((word for word in command if "=" not in word), ""))
    return name


def _begins_with_items(script: str, name: str) -> bool:
    """Say whether the name is the line, or 40 characters of it, as it was before each {} became the task's item."""
    if len(name) < 40:
        return script == with_item(name)
    return script.startswith(with_item(name.rstrip("{\\")))
