"""A report's figures as words, for the terminal and the page alike."""

from collections.abc import Sequence
from datetime import datetime, tzinfo

from wattherd.common.formatting import duration, some
from wattherd.simulation.meters import PlayedMeter

TITLES = {"wattherd": "wattherd", "always_on": "Always on", "idle_off": "Idle nodes off", "night": "Night timetable"}
UNKNOWN = "–"
TIMING_WORDS = {
    "refresh_seconds": ("a new value every {}", "a new value every sample"),
    "delay_seconds": ("a delay of {}", "no delay"),
    "average_seconds": ("averaging over {}", "no averaging"),
}
"""For each field of a meter's timing: how to say a time, and how to say 0."""
SOURCE_WORDS = {
    "chosen": "chosen for this run",
    "stated": "stated in the site file",
    "learnt": "learnt by the host",
    "assumed": "assumed",
}


def number(value: float | None) -> str:
    """Return a number to about three figures: 12,345 or 12.3 or 0.0123."""
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value + 0.0:.3g}" if abs(value) >= 1e-4 else "0"


def scaled(value: float | None, unit: str, thousand: str) -> str:
    """Return a figure in the unit that suits its size: 950 kWh or 12.3 MWh."""
    if value is None:
        return UNKNOWN
    return f"{number(value / 1000)} {thousand}" if abs(value) >= 9999.5 else f"{number(value)} {unit}"


def moment(time: float, zone: tzinfo) -> str:
    """Return such words as "3 Mar 2026, 17:00"."""
    wall = datetime.fromtimestamp(time, zone)
    return f"{wall.day} {wall:%b %Y, %H:%M}"


def meters_words(meters: Sequence[PlayedMeter]) -> str:
    """Say which meters were played, and where their timing comes from. Meters that are alike are named together."""
    names: dict[str, list[str]] = {}
    for meter in meters:
        names.setdefault(_timing_words(meter), []).append(meter.name)
    return " ".join(
        f"{'Meter' if len(alike) == 1 else 'Meters'} {some(alike)}: {words}." for words, alike in names.items()
    )


def _timing_words(meter: PlayedMeter) -> str:
    if not any(meter.timing) and len(sources := set(meter.sources.values())) == 1:
        return f"played as prompt ({SOURCE_WORDS[sources.pop()]})"
    by_source: dict[str, list[str]] = {source: [] for source in SOURCE_WORDS.values()}
    for key, (with_time, without) in TIMING_WORDS.items():
        seconds = getattr(meter.timing, key)
        words = with_time.format(duration(seconds)) if seconds else without
        by_source[SOURCE_WORDS[meter.sources[key]]].append(words)
    return "played with " + "; ".join(f"{', '.join(parts)} ({source})" for source, parts in by_source.items() if parts)
