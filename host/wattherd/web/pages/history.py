"""The History page, with the peaks and decisions of a day, week, month or year, and the log of who changed what."""

import datetime
from typing import Literal, NamedTuple

import flask
from pydantic import Field

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.model.describe import TOLERANCE
from wattherd.store.records import HistoryError, Peaks
from wattherd.store.windows import CoarseSpan, RecordedWindows, WindowMeans
from wattherd.tariffs import bill
from wattherd.tariffs.peaks import PeakRule
from wattherd.web.api import history as api_history
from wattherd.web.api.routing import RequestModel, validate
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host
from wattherd.web.layout import local_time
from wattherd.web.pages import chart

blueprint = flask.Blueprint("history", __name__)
Span = Literal["day", "week", "month", "year"]
DAY = datetime.timedelta(days=1)
POINTS = {"day": 288, "week": 336}
ROWS = 30


class HistoryQuery(RequestModel):
    span: Span = "day"
    date: datetime.date | None = None
    on: datetime.date | None = None
    """The one day whose decisions are listed. It also takes the place of `date`."""
    node: str = Field(default="", max_length=1000)
    switches: bool = False
    before: api_history.RowId | None = None


class CalendarPeriod(NamedTuple):
    title: str
    days: list[datetime.date]
    """The first day of each of its bars, and the day after its last."""
    edges: list[float]
    """The times at which those days begin."""


class BilledPeaks(NamedTuple):
    """The highest windows of one bill, or of a year's."""

    highest: Peaks | None
    limit_watts: float | None
    """The limit that was in force during the building's peak."""
    charged_watts: float | None
    """The peak that the bill takes, where that is not the highest window itself."""
    coarse: CoarseSpan | None
    measured_seconds: float
    past_seconds: float


def _days_title(first: datetime.date, last: datetime.date) -> str:
    return f"{first.day} {first:%b}{'' if first.year == last.year else f' {first.year}'} – {last.day} {last:%b %Y}"


def calendar_period(span: Span, day: datetime.date, rule: PeakRule) -> CalendarPeriod:
    """Return the day, week, month or year in which the day lies. A month is a bill's, and a year is twelve bills."""
    first, following = rule.month_around(day)
    if span == "day":
        title, days = f"{day:%a} {day.day} {day:%b %Y}", [day, day + DAY]
    elif span == "week":
        days = [day + (n - day.weekday()) * DAY for n in range(8)]
        title = _days_title(days[0], days[6])
    elif span == "month":
        title, days = f"{day:%B %Y}", [first + n * DAY for n in range((following - first).days + 1)]
    else:
        title, days = str(day.year), [first.replace(first.year + n // 12, n % 12 + 1) for n in range(13)]
    if span in ("month", "year") and first.day != 1:
        title = _days_title(days[0], days[-1] - DAY)
    edges = [datetime.datetime.combine(day, datetime.time(), rule.zone).timestamp() for day in days]
    return CalendarPeriod(title, days, edges)


def _billed_peaks(rule: PeakRule, windows: RecordedWindows, billed: CalendarPeriod, one_bill: bool) -> BilledPeaks:
    history, start, end = host().history, billed.edges[0], billed.edges[-1]
    highest, limit_watts, charged_watts = windows.peaks(), None, None
    if highest:
        (limit_watts,) = rule.limits_in_force(history, [highest.building.start])
        if one_bill and rule.terms.top_days > 1:
            charged_watts = bill.month_peak(rule.terms, rule.day_peaks(windows.building).values())
    measured_seconds, past_seconds = history.energy(start, end).measured_seconds, min(end, host().now()) - start
    return BilledPeaks(highest, limit_watts, charged_watts, windows.coarse, measured_seconds, past_seconds)


def _bars(span: Span, shown: CalendarPeriod, building: WindowMeans) -> chart.Chart | None:
    """Chart each day of a month, or each month of a year, with its highest window that the bill counts."""
    slots = {first: (day, last) for day, first, last in zip(shown.days, shown.edges, shown.edges[1:], strict=False)}
    label, every = ("{0.day}", 5) if span == "month" else ("{0:%b}", 2)
    ticks = {(first + last) / 2: label.format(day) for first, (day, last) in list(slots.items())[::every]}
    bars = []
    for means in host().history.totals(shown.edges):
        day, last = slots[means.time]
        title = f"{day:%a} {day.day} {day:%b}"
        if span == "year":
            title = f"{day:%B}" if day.day == 1 else f"From {day.day} {day:%B}"
        peak = building.between(means.time, last).highest()
        bars.append(chart.ChartStep(means.time, last, title, means, peak.watts if peak else None))
    return chart.columns(bars, shown.edges[0], shown.edges[-1], ticks)


def _figures(span: Span, shown: CalendarPeriod, billed: CalendarPeriod, rule: PeakRule) -> dict[str, object]:
    """Return the chart and the energy of the period that is shown, and the peaks of its bill."""
    history, start, end = host().history, shown.edges[0], shown.edges[-1]
    windows = rule.recorded(history, billed.edges[0], billed.edges[-1])
    if span in POINTS:
        drawn = chart.areas(history.series(start, end, POINTS[span]), start, end)
    else:
        drawn = _bars(span, shown, windows.building)
    peaks = _billed_peaks(rule, windows, billed, one_bill=span != "year")
    return {"chart": drawn, "energy": history.energy(start, end), "peaks": peaks}


def _decisions(choice: HistoryQuery, listed: CalendarPeriod) -> dict[str, object]:
    """Return a page of the decisions that the filter leaves, and the query that exports them all."""
    start, end = int(max(listed.edges[0], 0)), int(listed.edges[-1])
    wanted = api_history.DecisionFilter(start=start, end=end, node=choice.node or None, switches_only=choice.switches)
    export = {**wanted.model_dump(exclude_defaults=True), "start": start, "end": end}
    try:
        nodes = wanted.nodes()
    except UserError as error:
        return {"decisions": [], "export": export, "filter_error": str(error)}
    found = host().history.decisions(start, end, choice.before, ROWS + 1, nodes, choice.switches)
    unknown = [] if found else [name for name in nodes if name not in host().site.nodes]
    return {"decisions": found, "export": export, "filter_error": unknown and f"the site has no node {some(unknown)}"}


@blueprint.get("/history")
@requires_role("viewer")
def page() -> str:
    choice = validate(HistoryQuery, {key: value for key, value in flask.request.args.items() if value})
    site, today = host().site, local_time(host().now()).date()
    day = choice.on or choice.date or today
    if not 1970 < day.year < 3000:
        raise UserError(f"there is no history for the year {day.year}; choose another date")
    rule = PeakRule.of(site)
    shown = calendar_period(choice.span, day, rule)
    billed = shown if choice.span == "year" else calendar_period("month", day, rule)
    listed = calendar_period("day", day, rule) if choice.on else shown
    try:
        found = {
            **_figures(choice.span, shown, billed, rule),
            **_decisions(choice, listed),
            "history_error": "",
        }
    except HistoryError as error:
        found = {"history_error": str(error)}
    return flask.render_template(
        "history.html",
        choice=choice,
        shown=shown,
        billed=billed,
        rule=rule,
        tolerance=TOLERANCE,
        day=day,
        earlier=shown.days[0] - DAY,
        later=shown.days[-1] if shown.days[-1] <= today else None,
        rows=ROWS,
        **found,
    )


@blueprint.get("/history/log")
@requires_role("viewer")
def log() -> str:
    asked = validate(api_history.PagingQuery, flask.request.args.to_dict())
    return flask.render_template("log.html", notes=api_history.audit(asked), rows=asked.limit)
