"""Lengths of time as Slurm writes and reads them."""

import re

_DURATION = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")


def slurm_seconds(text: str) -> int | None:
    """Return the seconds in M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, or None for any other text."""
    found = _DURATION.fullmatch(text)
    if not found:
        return None
    days, parts = found[1], found[2].split(":")
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(int(part) * unit for part, unit in zip(parts, units, strict=False))
