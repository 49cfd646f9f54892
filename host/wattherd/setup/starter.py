"""The site file that `wattherd init` writes, and its example nodes."""

import json
import re
import tomllib
from importlib import resources
from pathlib import Path

from wattherd.site import Site, parse_site
from wattherd.site.edit import set_entries, set_keys


def starter_text(name: str | None, timezone: str, limit_watts: float | None, window_minutes: float | None) -> str:
    """Return the commented example with these values. None keeps the example's own."""
    text = _example().replace('timezone = "UTC"'.ljust(30), f"timezone = {json.dumps(timezone)}".ljust(30))
    if name is not None:
        text = text.replace('name = "My lab"', f"name = {json.dumps(name, ensure_ascii=False)}")
    limit = {"watts": limit_watts, "window_minutes": window_minutes}
    return set_keys(text, "limits", 0, {key: value for key, value in limit.items() if value is not None})


def without_example_nodes(text: str) -> str:
    """Take the example's nodes out of a site file, if they are there as `init` wrote them."""
    if _example_nodes() in text and tomllib.loads(text)["nodes"] == tomllib.loads(_example_nodes())["nodes"]:
        return text.replace(_example_nodes(), "").rstrip("\n") + "\n"
    entries, example = tomllib.loads(text).get("nodes", []), tomllib.loads(_example_nodes())["nodes"]
    return set_entries(text, "nodes", entries, [entry for entry in entries if entry not in example])


def parse_unfinished(text: str, path: Path) -> Site:
    """Parse a site file that may have no nodes, as before the first is added. The example's then stand in."""
    try:
        has_nodes = bool(tomllib.loads(text).get("nodes"))
    except tomllib.TOMLDecodeError:
        has_nodes = True  # `parse_site` has the words for it
    if not has_nodes:
        text = set_entries(text, "nodes", [], tomllib.loads(_example_nodes())["nodes"])
    return parse_site(text, path)


def _example() -> str:
    return resources.files("wattherd.site").joinpath("example.toml").read_text(encoding="utf-8")


def _example_nodes() -> str:
    """Return the example's last table, with the comment above it."""
    return "".join(re.split(r"(?m)^((?:#.*\n)*\[\[nodes\]\])", _example())[1:])
