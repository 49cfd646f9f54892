"""A report as rows of words, and as JSON."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from wattherd.common.formatting import count, duration, money, power
from wattherd.control.messages import MeterTiming
from wattherd.loads import Recording
from wattherd.report import advice, measured, notes
from wattherd.report.build import Report
from wattherd.report.costs import Figures, yearly_saving
from wattherd.report.formatting import TITLES, UNKNOWN, meters_words, number
from wattherd.report.scenarios import Estimate
from wattherd.report.sweep import Recommendation, Sweep, SweepPoint
from wattherd.series.localtime import iso_time
from wattherd.simulation import Summary
from wattherd.simulation.meters import PlayedMeter, Source
from wattherd.simulation.outcome import LimitScore
from wattherd.tariffs.peaks import PeakRule

Column = tuple[str, Callable[[Figures], str]]


class TextTable(NamedTuple):
    heads: list[str]
    rows: list[list[str]]


def _limit_label(point: SweepPoint) -> str:
    label = f"{power(point.limit_watts)} (now)" if point.present else power(point.limit_watts)
    return f"{label}, with office max" if point.office_max_watts else label


def _measures(report: Report) -> dict[str, Column]:
    currency = report.site.currency
    return {
        "peak": (f"Highest {PeakRule.of(report.site).window_words}", lambda f: power(f.peak_watts)),
        "work": ("Work, node-hours", lambda f: number(f.work)),
        "kwh": ("Energy", lambda f: f"{number(f.kwh)} kWh"),
        "co2": ("CO₂", lambda f: UNKNOWN if f.co2_kg is None else f"{number(f.co2_kg)} kg"),
        "energy": ("Energy cost", lambda f: money(f.energy_cost, currency)),
        "demand": ("Demand charge", lambda f: money(f.demand_cost, currency)),
        "year": ("Cost a year", lambda f: money(f.cost_per_year, currency)),
        "unit": ("Cost of a node-hour", lambda f: money(f.cost_per_work, currency)),
        "jobs": ("Jobs finished", lambda f: f"{f.waits.finished:,} of {f.waits.jobs:,}" if f.waits else UNKNOWN),
        "wait": ("Mean wait", lambda f: duration(f.waits.mean_wait_hours * 3600) if f.waits else UNKNOWN),
        "p95": ("95% wait less than", lambda f: duration(f.waits.p95_wait_hours * 3600) if f.waits else UNKNOWN),
        "stay": (
            "Mean time to finish",
            lambda f: duration(f.waits.mean_turnaround_hours * 3600) if f.waits else UNKNOWN,
        ),
        "late": ("Jobs late", lambda f: f"{f.waits.late:,}" if f.waits and f.waits.late is not None else UNKNOWN),
    }


def comparison(report: Report) -> TextTable:
    """Return the table of the ways side by side, the recommended limit first. What is not known of any is left out."""
    ways, recommended = {TITLES[way]: figures for way, figures in report.ways.items()}, report.recommended
    if recommended and report.recording and recommended.limit != recommended.replaces:
        present = ways.pop(TITLES["wattherd"])
        ways = {f"At {power(recommended.limit.watts)}": recommended.figures, "Present limits": present, **ways}
    rows = [[title, *map(cell, ways.values())] for title, cell in _measures(report).values()]
    return TextTable(["", *ways], [row for row in rows if set(row[1:]) != {UNKNOWN}])


def trials(report: Report, sweep: Sweep, recommended: Recommendation) -> TextTable:
    currency, always_on = report.site.currency, recommended.always_on
    measures = _measures(report) | {
        "peak": ("Peak", lambda f: power(f.peak_watts)),
        "saved": ("Saved a year", lambda f: money(yearly_saving(f, always_on), currency)),
    }
    columns = [measures[key] for key in ("peak", "work", "year", "saved", "wait")]
    columns = [(title, cell) for title, cell in columns if any(cell(t.figures) != UNKNOWN for t in sweep.trials)]
    rows = [[_limit_label(trial), *(cell(trial.figures) for _, cell in columns)] for trial in sweep.trials]
    return TextTable(["Limit", *(title for title, _ in columns)], rows)


def answer(report: Report, sweep: Sweep, recommended: Recommendation) -> str:
    """Say what the recommended limit saves, which limit it replaces, and why it is the one."""
    saving = advice.saving_words(report.site, recommended.figures, recommended.always_on)
    return " ".join(filter(None, [f"It {saving}", advice.replacement(recommended), sweep.reason]))


def period(report: Report) -> str:
    first, last = (datetime.fromtimestamp(time, report.site.settings.zone) for time in (report.start, report.end - 1))
    dates = dict.fromkeys(f"{day.day} {day:%b %Y}" for day in (first, last))
    return f"{' to '.join(dates)} ({duration(report.end - report.start)})"


def kind(report: Report) -> str:
    """Say how wattherd's figures were come by."""
    return "estimated" if report.estimate else "simulated" if report.source else "measured"


def _score_words(score: LimitScore, window: str) -> str:
    """Say how a limit held. Where the office passed it, say how much of the peak is not the nodes' doing."""
    name, windows = score.name[0].upper() + score.name[1:], count(score.windows, window)
    text = f"{name} was never passed because of the nodes, in {windows}."
    if score.windows_over:
        text = f"{name} was passed because of the nodes in {score.windows_over:,} of {windows}."
        text += f" Their part of that was {score.worst_excess_pct:g}% of the limit at worst."
    if score.office_windows_over:
        text += f" The office and standby alone were above it in {count(score.office_windows_over, window)}."
        if score.watts and score.peak_watts > score.watts:
            text += f" With that, the highest was {power(score.peak_watts)}, which is"
            text += f" {score.peak_watts / score.watts - 1:,.1%} over."
    return text


def findings(report: Report) -> Iterator[str]:
    """Say which meter a simulation played, how each limit held in it, and what a guarantee costs."""
    if report.estimate:
        yield notes.on_estimate(report.estimate, report.end - report.start)
    if report.meters:
        yield (
            meters_words(report.meters)
            if report.source
            else f"For the other limits only. {meters_words(report.meters)}"
        )
    if report.held:
        yield measured.held_words(PeakRule.of(report.site), report.held, report.ways["wattherd"].peak_watts)
    summary, free = report.summary, report.unguaranteed
    for score in summary.limits if summary else ():
        yield _score_words(score, "played window" if report.estimate else "window")
    if summary and free:
        lost = 1 - summary.work / free.work if free.work else 0.0
        over = sum(score.windows_over for score in free.limits)
        worst = max((score.worst_excess_pct for score in free.limits), default=0.0)
        risk = f"{count(over, 'window')} over a limit, by {worst:g}% at worst" if over else "no window over a limit"
        risk += " in the hours that were played" if report.estimate else ""
        yield (
            f"The guarantee of office_max_watts costs {max(0.0, lost):.1%} of the work."
            f" Without it: {number(free.work)} node-hours, a peak of {power(free.peak_watts)}, and {risk}."
        )


class SummaryReply(NamedTuple):
    base: Summary
    worst_excess_pct: float
    windows_over_pct: float


class SweepReply(NamedTuple):
    base: Sweep
    recommended_watts: float
    advice: str
    """Which limit to set, by its name, window and hours."""
    saving_per_year: float | None
    """The demand charge that this limit saves beside always on. It is null if none is known, or no work is done."""
    always_on: Figures


class PlayedMeterReply(NamedTuple):
    base: MeterTiming
    name: str
    sources: dict[str, Source]


class OfficeReply(NamedTuple):
    peak_watts: float
    kwh: float


class ReadReply(NamedTuple):
    """What an export holds, as `wattherd load` gives it."""

    first: str
    last: str
    kwh: float
    exported_kwh: float
    peak_watts: float
    step_seconds: float


class ReportReply(NamedTuple):
    """The report's JSON, in which `to_json_value` merges each `base` with the fields beside it."""

    base: SummaryReply | None
    site: str
    simulated: bool
    estimate: Estimate | None
    load: str | None
    first: str
    last: str
    currency: str
    office: OfficeReply
    ways: dict[str, Figures]
    without_guarantee: SummaryReply | None
    sweep: SweepReply | None
    meters: list[PlayedMeterReply]
    warnings: list[str]
    assumptions: list[str]
    read: ReadReply | None
    limits_held: measured.LimitsHeld | None


def _summary_reply(summary: Summary) -> SummaryReply:
    if not summary.limits:
        return SummaryReply(summary, 0.0, 0.0)
    first = summary.limits[0]
    return SummaryReply(summary, first.worst_excess_pct, round(100 * first.windows_over / max(1, first.windows), 3))


def meters_reply(meters: Sequence[PlayedMeter]) -> list[PlayedMeterReply]:
    return [PlayedMeterReply(meter.timing, meter.name, meter.sources) for meter in meters]


def _sweep_reply(sweep: Sweep, recommended: Recommendation) -> SweepReply:
    saved = yearly_saving(recommended.figures, recommended.always_on)
    return SweepReply(sweep, recommended.limit.watts, advice.instruction(recommended), saved, recommended.always_on)


def _read_reply(recording: Recording) -> ReadReply:
    first, last = (iso_time(time, recording.zone) for time in (recording.times[0], recording.end))
    figures = (recording.kwh, recording.exported_kwh, recording.peak_watts, recording.step_seconds)
    return ReadReply(first, last, *(round(figure, 3) for figure in figures))


def report_reply(report: Report) -> ReportReply:
    site, sweep = report.site, report.sweep
    first, last = (datetime.fromtimestamp(time, site.settings.zone) for time in (report.start, report.end))
    return ReportReply(
        base=_summary_reply(report.summary) if report.summary else None,
        site=site.settings.name,
        simulated=bool(report.source),
        estimate=report.estimate,
        load=report.source or None,
        first=first.isoformat(timespec="seconds"),
        last=last.isoformat(timespec="seconds"),
        currency=site.currency,
        office=OfficeReply(report.office_peak_watts or 0.0, report.office_kwh),
        ways=report.ways,
        without_guarantee=_summary_reply(report.unguaranteed) if report.unguaranteed else None,
        sweep=_sweep_reply(sweep, report.recommended) if sweep and report.recommended else None,
        meters=meters_reply(report.meters),
        warnings=report.warnings,
        assumptions=report.assumptions,
        read=_read_reply(report.recording) if report.recording else None,
        limits_held=report.held,
    )
