"""From a file to a `Recording`."""

from array import array
from datetime import timedelta, timezone, tzinfo
from pathlib import Path

import numpy as np

from wattherd.common.formatting import count, duration, power, some
from wattherd.loads.choice import choose
from wattherd.loads.columns import Floats, Ints
from wattherd.loads.files import file_bytes
from wattherd.loads.intervals import Intervals
from wattherd.loads.notes import Notes, quoted
from wattherd.loads.options import LoadOptions
from wattherd.loads.power import Power
from wattherd.loads.result import Recording
from wattherd.loads.sources import read_series
from wattherd.loads.vocabulary import UNITS, is_foreign, is_identity


def read_load(path: Path, zone: tzinfo | None = None, options: LoadOptions | None = None) -> Recording:
    """The load in a meter export. `zone` is that of times that name none. Raises UserError if it cannot be read."""
    return parse_load(file_bytes(path), str(path), zone, options)


def parse_load(data: bytes, name: str, zone: tzinfo | None = None, options: LoadOptions | None = None) -> Recording:
    """The same from a file's bytes. `name` is only for messages: the kind of file is told by what is in it."""
    notes = Notes(name, zone, options or LoadOptions())
    with np.errstate(all="ignore"):
        found = read_series(data, notes, lambda column: bool(notes.options.columns) or _could_be_load(column))
        drawn, fed = choose(found, notes)
        return _recording(drawn, fed, notes)


def _could_be_load(name: str) -> bool:
    return not is_foreign(name) and not is_identity(name)


def _recording(drawn: list[Power], fed: list[Power], notes: Notes) -> Recording:
    edges = np.unique(np.concatenate([part for one in drawn + fed for part in one.watts[:2]]))
    taken, covering = _add_up(drawn, edges)
    taken *= _sign(taken, notes)
    if np.count_nonzero(taken < 0) > 0.01 * len(taken):
        fed = []  # the load is net already
    given, exporting = _add_up([one._replace(watts=_unsigned(one)) for one in fed], edges)
    known = (covering > 0) | ((given > 0) & _take_turns(covering, exporting))
    starts, ends, taken, given = edges[:-1][known], edges[1:][known], taken[known], given[known]
    hours = (ends - starts) / 3600
    step = float(np.median(ends - starts))
    breaks = np.flatnonzero(starts[1:] > ends[:-1])
    gaps = tuple(zip(ends[breaks].tolist(), starts[breaks + 1].tolist(), strict=True))
    _describe(drawn, fed, step, notes)
    _check(starts, taken, covering[known], gaps, notes)
    return Recording(
        times=array("d", starts.tobytes()),
        watts=array("d", (taken - given).tobytes()),
        end=float(ends[-1]),
        step_seconds=step,
        kwh=float(np.dot(np.maximum(taken, 0), hours)) / 1000,
        exported_kwh=float(np.dot(given + np.maximum(-taken, 0), hours)) / 1000,
        peak_watts=max(float(taken.max()), 0.0),
        gaps=gaps,
        zone=notes.zone or timezone(timedelta(seconds=drawn[0].offset if abs(drawn[0].offset) < 86400 else 0)),
        understood="; ".join(notes.understood),
        warnings=tuple(notes.warnings),
    )


def _sign(taken: Floats, notes: Notes) -> int:
    if notes.options.drawn:
        return 1 if notes.options.drawn == "positive" else -1
    if taken.max() <= 0 < -taken.min():
        notes.warn("No value is above zero, so negative was read as drawn; if it is fed back, give --drawn positive.")
        return -1
    if np.mean(taken < 0) > 0.6:
        notes.warn("Most values are negative, which was read as fed back; if it is drawn, give --drawn negative.")
    return 1


def _unsigned(one: Power) -> Intervals:
    return one.watts._replace(values=abs(one.watts.values))


def _take_turns(covering: Ints, exporting: Ints) -> bool:
    """Whether the file has a row either for import or for export, so that a row of export alone is no gap."""
    return bool(np.count_nonzero(covering * exporting) < 0.9 * np.count_nonzero(exporting))


def _add_up(powers: list[Power], edges: Floats) -> tuple[Floats, Ints]:
    """The sum between each two edges, and how many series have a value there."""
    total, covering = np.zeros(len(edges) - 1), np.zeros(len(edges) - 1, np.int64)
    for starts, ends, watts in (one.watts for one in powers):
        at = np.searchsorted(starts, edges[:-1], side="right") - 1
        inside = (at >= 0) & (edges[:-1] < ends[at])
        total += np.where(inside, watts[at], 0)
        covering += inside
    return total, covering


def _describe(drawn: list[Power], fed: list[Power], step: float, notes: Notes) -> None:
    first = drawn[0]
    amount = f"{first.unit} per interval" if UNITS[first.unit][1] else first.unit
    names = [some([quoted(one.series.name) for one in group]).replace('", "', '" + "') for group in (drawn, fed)]
    what = f"a running counter of {first.unit}" if first.counter else amount
    notes.say(f"{names[0]} as {what}" + (f", less {names[1]}" if fed else ""))
    notes.say(f"steps of {duration(step)}")
    for one in drawn + fed:
        for phrase in one.notes.understood:
            notes.say(phrase)
        for warning in one.notes.warnings:
            notes.warn(warning)


def _check(starts: Floats, watts: Floats, covering: Ints, gaps: tuple[tuple[float, float], ...], notes: Notes) -> None:
    if gaps:
        begin, end = max(gaps, key=lambda gap: gap[1] - gap[0])
        notes.warn(
            f"{count(len(gaps), 'gap')} of {duration(sum(b - a for a, b in gaps))} in all, the longest"
            f" {duration(end - begin)} from {notes.when(begin)}. Gaps add no energy; a simulation holds the last value."
        )
    partial = (covering > 0) & (covering < np.median(covering))
    if partial.any():
        first = notes.when(starts[partial][0])
        notes.warn(f"In {count(int(partial.sum()), 'interval')}, first at {first}, a part of the sum is missing.")
    if watts.max() <= 0:
        notes.warn("Nothing is drawn in all the file; to read another column, give --column.")
    elif len(watts) > 50 and watts.max() > 20 * (high := np.quantile(watts, 0.98, method="lower")) > 0:
        when = notes.when(starts[np.argmax(watts)])
        notes.warn(f"The peak at {when} is far above the rest, which seldom passes {power(high)}; check that row.")
