"""A report as rows of words, and as JSON."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from wattherd.common.formatting import count, duration, money, power
from wattherd.control.messages import MeterTiming
from wattherd.report import notes
from wattherd.report.build import Report
from wattherd.report.costs import Figures, peak_limit
from wattherd.report.formatting import TITLES, UNKNOWN, meters_words, number, window_words
from wattherd.report.scenarios import Estimate
from wattherd.report.sweep import Sweep, SweepPoint
from wattherd.simulation import Summary
from wattherd.simulation.meters import PlayedMeter, Source

Column = tuple[str, Callable[[Figures], str]]


class TextTable(NamedTuple):
    heads: list[str]
    rows: list[list[str]]


def _limit_label(point: SweepPoint) -> str:
    label = f"{power(point.limit_watts)} (now)" if point.present else power(point.limit_watts)
    return f"{label}, with office max" if point.office_max_watts else label


def _measures(report: Report) -> dict[str, Column]:
    currency = report.site.tariff.currency if report.site.tariff else ""
    return {
        "peak": (f"Highest {window_words(peak_limit(report.site))}", lambda f: power(f.peak_watts)),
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
    """Return the table of the ways side by side. What is not known of any way is left out."""
    rows = [[title, *map(cell, report.ways.values())] for title, cell in _measures(report).values()]
    return TextTable(["", *(TITLES[way] for way in report.ways)], [row for row in rows if set(row[1:]) != {UNKNOWN}])


def trials(report: Report, sweep: Sweep) -> TextTable:
    measures = _measures(report) | {"peak": ("Peak", lambda f: power(f.peak_watts))}
    columns = [measures[key] for key in ("peak", "work", "year", "wait")]
    columns = [(title, cell) for title, cell in columns if cell(sweep.trials[-1].figures) != UNKNOWN]
    rows = [
        [
            _limit_label(trial),
            *(cell(trial.figures) for _, cell in columns),
        ]
        for trial in sweep.trials
    ]
    return TextTable(["Limit", *(title for title, _ in columns)], rows)


def advice(sweep: Sweep) -> str:
    best = sweep.best
    if best.present:
        return f"Keep the limit at {power(best.limit_watts)}"
    guarantee = f", and office_max_watts to {best.office_max_watts:.0f}" if best.office_max_watts else ""
    return f"Set the limit to {power(best.limit_watts)}{guarantee}"


def period(report: Report) -> str:
    first, last = (datetime.fromtimestamp(time, report.site.settings.zone) for time in (report.start, report.end - 1))
    dates = dict.fromkeys(f"{day.day} {day:%b %Y}" for day in (first, last))
    return f"{' to '.join(dates)} ({duration(report.end - report.start)})"


def kind(report: Report) -> str:
    """Say how wattherd's figures were come by."""
    return "estimated" if report.estimate else "simulated" if report.source else "measured"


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
    summary, free = report.summary, report.unguaranteed
    for score in summary.limits if summary else ():
        name = score.name[0].upper() + score.name[1:]
        windows = count(score.windows, "played window" if report.estimate else "window")
        text = f"{name} was never passed because of the nodes{f' in the {windows}' if report.estimate else ''}."
        if score.windows_over:
            text = f"{name} was passed in {score.windows_over:,} of {windows}"
            text += f", by {score.worst_excess_pct:g}% at worst."
        if score.office_windows_over:
            alone = count(score.office_windows_over, "played window" if report.estimate else "window")
            text += f" The office and standby alone were above it in {alone}."
        yield text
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


class PlayedMeterReply(NamedTuple):
    base: MeterTiming
    name: str
    sources: dict[str, Source]


class OfficeReply(NamedTuple):
    peak_watts: float
    kwh: float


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


def _summary_reply(summary: Summary) -> SummaryReply:
    if not summary.limits:
        return SummaryReply(summary, 0.0, 0.0)
    first = summary.limits[0]
    return SummaryReply(summary, first.worst_excess_pct, round(100 * first.windows_over / max(1, first.windows), 3))


def meters_reply(meters: Sequence[PlayedMeter]) -> list[PlayedMeterReply]:
    return [PlayedMeterReply(meter.timing, meter.name, meter.sources) for meter in meters]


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
        currency=site.tariff.currency if site.tariff else "",
        office=OfficeReply(report.office_peak_watts, report.office_kwh),
        ways=report.ways,
        without_guarantee=_summary_reply(report.unguaranteed) if report.unguaranteed else None,
        sweep=SweepReply(sweep, sweep.best.limit_watts) if sweep else None,
        meters=meters_reply(report.meters),
        warnings=report.warnings,
        assumptions=report.assumptions,
    )
