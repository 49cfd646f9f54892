"""Numbers and text as people read them."""

from collections.abc import Sequence

from wattherd_scheduler.util.text import one_line as one_line
from wattherd_scheduler.util.text import some as some


def power(watts: float) -> str:
    """Return watts as text such as 950 W, 4.1 kW, 55.7 kW, 1.2 MW."""
    for size, unit in ((1e6, "MW"), (1e3, "kW")):
        if abs(watts) >= size - 0.5:
            digits = 2 if abs(watts) < 10 * size else 1
            return f"{round(watts / size, digits):g} {unit}"
    return f"{round(watts, 1 if abs(watts) < 10 else 0) + 0.0:g} W"


def duration(seconds: float) -> str:
    """Return seconds as text such as 45 s, 12 min, 3.5 h, 7 days."""
    for least, size, unit in ((2 * 86400, 86400, "days"), (5400, 3600, "h"), (120, 60, "min")):
        if seconds >= least:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1):g} s"


def money(amount: float | None, currency: str = "$") -> str:
    """Return an amount such as $1,204, $3.36, $0.031 or 12.50 EUR, or a dash if it is not known."""
    if amount is None:
        return "–"
    size = round(abs(amount), 4)
    if size >= 99.995:
        decimals = 0
    elif size >= 0.1 or not size:
        decimals = 2
    else:
        decimals = 3 if size >= 0.01 else 4
    sign, digits = "-" if size and amount < 0 else "", f"{abs(amount):,.{decimals}f}"
    return f"{sign}${digits}" if currency == "$" else f"{sign}{digits} {currency}".strip()


def count(number: int, noun: str) -> str:
    """Return text such as "1 node" or "3 nodes"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def aligned(rows: Sequence[Sequence[str]], left: int | None = None) -> list[str]:
    """Return the lines of a table. If `left` is given, the columns after so many are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.ljust if left is None or place < left else str.rjust for place in range(len(widths))]
    cells = (zip(aligns, row, widths, strict=True) for row in rows)
    return ["  ".join(align(text, width) for align, text, width in row).rstrip() for row in cells]
