"""A real period as the history has it: what ran, its peaks on the bill's windows, and the limits of the time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import count, duration, power
from wattherd.errors import UserError
from wattherd.report.formatting import moment
from wattherd.series import localtime
from wattherd.series.localtime import MINUTE, QUARTER, Series
from wattherd.simulation import Outcome
from wattherd.simulation.outcome import TOLERANCE
from wattherd.site import Site
from wattherd.store.history import MAX_POINTS, History
from wattherd.store.windows import RecordedWindows
from wattherd.tariffs.peaks import PeakRule


class MeasuredPeriod(NamedTuple):
    """Each series has a value for each step of the outcome, which reaches from the first reading to the last."""

    outcome: Outcome
    uncontrolled: Series
    """What the cluster would have drawn without control."""
    known: Series
    """The share of the step that was measured."""
    limit_watts: Series
    """The lowest limit on the building that was in force, or NaN."""
    windows: RecordedWindows


class LimitsHeld(NamedTuple):
    """How the building's windows stood to the limits that were in force at their times."""

    peak_time: float
    limit_at_peak_watts: float | None
    days_over: int
    """On how many days a window that the bill counts was above its limit."""
    worst_excess_watts: float


def read_period(site: Site, history: History, start: float, end: float) -> MeasuredPeriod:
    """Read the period from the history, or raise UserError if too little of it was recorded."""
    rule = PeakRule.of(site)
    # The highest reading is kept by itself, so only windows that cut across the quarters need the minutes for long.
    fine = any(each.rolling or each.window_minutes % 15 for each in (rule.terms, site.main_limit) if each)
    step = MINUTE if (end - start) / MINUTE < (MAX_POINTS if fine else 2000) else QUARTER
    points = history.totals(np.arange(start // step * step, end + step - 1e-3, step).tolist())
    if len(points) < 2:
        raise UserError("too little was recorded in this period; choose other dates")
    places = np.round((np.array([point.time for point in points]) - points[0].time) / step).astype(int)
    table, limit_watts = np.zeros((6, places[-1] + 1)), np.full(places[-1] + 1, np.nan)
    table[:, places] = np.array([(p.seconds, p.office, p.cluster, p.work, p.running, p.uncontrolled) for p in points]).T
    limit_watts[places] = np.array([point.limit_watts for point in points], dtype=float)
    known = np.minimum(1.0, table[0] / step)
    office, cluster, work, running = table[1:5] * known
    outcome = Outcome(site, points[0].time, step, office, cluster, work, running, starts=0)
    return MeasuredPeriod(outcome, table[5], known, limit_watts, rule.recorded(history, start, end))


def limits_held(rule: PeakRule, history: History, windows: RecordedWindows) -> LimitsHeld | None:
    """Hold each window against the limit of its own time. Without a window that counts, return None."""
    building = windows.building
    if not (peak := building.highest()):
        return None
    at_peak, *others = rule.limits_in_force(history, [peak.start, *building.starts.tolist()])
    limit_watts = np.array(others, dtype=float)
    over = building.watts > limit_watts * (1 + TOLERANCE)
    days_over = len(rule.day_peaks(building.where(over)))
    return LimitsHeld(peak.start, at_peak, days_over, float((building.watts - limit_watts)[over].max(initial=0.0)))


def warnings(period: MeasuredPeriod, start: float, end: float) -> Iterator[str]:
    """Say which figures rest on only a part of the period that was asked for, or on coarser means."""
    outcome, zone = period.outcome, period.outcome.site.settings.zone
    if (missing := float((1 - period.known[1:-1]).sum()) * outcome.sample_seconds) > 0.01 * outcome.seconds:
        yield f"For {duration(missing)} of the period nothing was measured. That time counts as no draw."
    if end - start - outcome.seconds > max(0.01 * (end - start), localtime.HOUR):
        first, last = (moment(time, zone) for time in (outcome.start, min(end, outcome.start + outcome.seconds)))
        yield f"The readings reach only from {first} to {last}, so every figure is for that part of the period."
    if coarse := period.windows.coarse:
        yield (
            f"From {moment(coarse.start, zone)} to {moment(coarse.end, zone)} the windows are worked out from means of"
            f" {duration(coarse.step_seconds)}, so the true peak may be a little higher."
        )


def held_words(rule: PeakRule, held: LimitsHeld, peak_watts: float) -> str:
    """Say how the peak, and the other windows, stood to the limits of their times."""
    peak, limit_watts = (
        f"The peak of {power(peak_watts)} on {moment(held.peak_time, rule.zone)}",
        held.limit_at_peak_watts,
    )
    if limit_watts is None:
        text = f"{peak} came while no limit applied."
    else:
        verb = "passed" if peak_watts > limit_watts * (1 + TOLERANCE) else "was within"
        text = f"{peak} {verb} the limit of that time, {power(limit_watts)}."
    if held.days_over:
        text += f" On {count(held.days_over, 'day')} a {rule.window_words} was above the limit then in force,"
        text += f" by {power(held.worst_excess_watts)} at most."
    return text
