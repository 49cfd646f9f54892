"""How work that wattherd did not start is named: as a systemd unit, a container, or a cgroup's path."""

from __future__ import annotations

import posixpath
import re

UNIT = re.compile(r"\w[\w:.@\\-]{0,250}\.(service|scope|slice)")
CONTAINER = re.compile(r"(docker|podman):(\w[\w.-]{0,250})")
PATH = re.compile(r"(/(?!\.\.?(/|$))[^/\0\n]+)+/?")
EXAMPLES = 'a unit such as "ollama.service", a container such as "docker:render", or a cgroup such as "/kubepods"'


def is_target(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (UNIT, CONTAINER, PATH))


def unit_name(text: str) -> str:
    """Return the unit that systemctl would take this for."""
    return text if UNIT.fullmatch(text) else f"{text}.service"


def cgroup_name(text: str) -> str:
    return text if CONTAINER.fullmatch(text) else posixpath.join("/", text)
