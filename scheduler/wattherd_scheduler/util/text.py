"""Other people's words, made fit for a message."""

from __future__ import annotations

from collections.abc import Sequence


def one_line(text: str) -> str:
    """Return the text with a space for whatever could break the line or steer a terminal."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def some(names: Sequence[str], most: int = 4) -> str:
    """Return the first few names, and how many more there are."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")
