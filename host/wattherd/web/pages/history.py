"""The History page, with the peaks and decisions of a day, week, month or year, and the log of who changed what."""

import datetime
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import flask

from wattherd.errors import UserError
from wattherd.store.history import JOULES_PER_KWH
from wattherd.store.records import Energy, HistoryError, Peaks
from wattherd.web.api import history as api_history
from wattherd.web.api.routing import RequestModel, validate
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host
from wattherd.web.layout import local_time
from wattherd.web.pages import chart
from wattherd.web.rules import billed_window

blueprint = flask.Blueprint("history", __name__)
Span = Literal["day", "week", "month", "year"]
DAY = datetime.timedelta(days=1)
POINTS = {"day": 288, "week": 336}
ROWS = 30
PARTS = ("office", "cluster", "uncontrolled")


class HistoryQuery(RequestModel):
    span: Span = "day"
    date: datetime.date | None = None
    node: str = ""
    switches: bool = False
    before: api_history.RowId | None = None


class CalendarPeriod(NamedTuple):
    title: str
    days: list[datetime.date]
    """The first day of each of its bars, and the day after its last."""
    edges: list[float]
    """The times at which those days begin."""


def calendar_period(span: Span, day: datetime.date, timezone: ZoneInfo) -> CalendarPeriod:
    """Return the day, week, month or year in which the day lies."""
    if span == "day":
        title, days = f"{day:%a} {day.day} {day:%b %Y}", [day, day + DAY]
    elif span == "week":
        days = [day + (n - day.weekday()) * DAY for n in range(8)]
        title = f"{days[0].day} {days[0]:%b} – {days[6].day} {days[6]:%b %Y}"
    elif span == "month":
        first, following = day.replace(day=1), (day.replace(day=28) + 4 * DAY).replace(day=1)
        title, days = f"{day:%B %Y}", [first + n * DAY for n in range((following - first).days + 1)]
    else:
        title, days = str(day.year), [datetime.date(day.year + n // 12, n % 12 + 1, 1) for n in range(13)]
    edges = [datetime.datetime.combine(day, datetime.time(), timezone).timestamp() for day in days]
    return CalendarPeriod(title, days, edges)


def _peaks(start: float, end: float) -> Peaks | None:
    return host().history.peaks(start, end, *billed_window(host().site))


def _figures(span: Span, shown: CalendarPeriod, billed: CalendarPeriod) -> dict[str, object]:
    """Return the chart, the energy and the peaks. Where there are bars, the last two come from them."""
    history, start, end = host().history, shown.edges[0], shown.edges[-1]
    if span in POINTS:
        return {
            "chart": chart.areas(history.series(start, end, POINTS[span]), start, end),
            "energy": history.energy(start, end),
            "peaks": _peaks(billed.edges[0], billed.edges[-1]),
        }
    slots = {first: (day, last) for day, first, last in zip(shown.days, shown.edges, shown.edges[1:], strict=False)}
    label, every = ("{0.day}", 5) if span == "month" else ("{0:%b}", 2)
    ticks = {(first + last) / 2: label.format(day) for first, (day, last) in list(slots.items())[::every]}
    points, bars, highest = history.totals(shown.edges), [], []
    for means in points:
        day, last = slots[means.time]
        title = f"{day:%B}" if span == "year" else f"{day:%a} {day.day} {day:%b}"
        if peaks := _peaks(means.time, last):
            highest.append(peaks)
        bars.append(chart.ChartStep(means.time, last, title, means, peaks.building.watts if peaks else None))
    kwh = (sum(getattr(p, part) * p.seconds for p in points) / JOULES_PER_KWH for part in PARTS)
    windows = [max(each, key=lambda window: window.watts) for each in zip(*highest, strict=True)]
    return {
        "chart": chart.columns(bars, start, end, ticks),
        "energy": Energy._make([*kwh, sum(point.seconds for point in points)]),
        "peaks": Peaks._make(windows) if windows else None,
    }


@blueprint.get("/history")
@requires_role("viewer")
def page() -> str:
    choice = validate(HistoryQuery, {key: value for key, value in flask.request.args.items() if value})
    site, history, today = host().site, host().history, local_time(host().now()).date()
    day = choice.date or today
    if not 1970 < day.year < 3000:
        raise UserError(f"there is no history for the year {day.year}; choose another date")
    shown = calendar_period(choice.span, day, site.settings.zone)
    billed = shown if choice.span == "year" else calendar_period("month", day, site.settings.zone)
    start, end = shown.edges[0], shown.edges[-1]
    try:
        found = {
            **_figures(choice.span, shown, billed),
            "decisions": history.decisions(start, end, choice.before, ROWS + 1, choice.node.strip(), choice.switches),
            "left_out": history.span_without_peaks(billed.edges[0], billed.edges[-1], *billed_window(site)),
            "history_error": "",
        }
    except HistoryError as error:
        found = {"history_error": str(error)}
    return flask.render_template(
        "history.html",
        choice=choice,
        shown=shown,
        billed=billed,
        limit=site.main_limit,
        minutes=billed_window(site)[0],
        rolling=billed_window(site)[1],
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
