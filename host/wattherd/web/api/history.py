"""The routes that read the history, as JSON and as CSV."""

import csv
import datetime
import io
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

import flask
from pydantic import Field

from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.series.localtime import iso_time, utc_offset
from wattherd.site import hostlist
from wattherd.site.hours import DAY_MINUTES
from wattherd.store.aggregates import WindowSpec
from wattherd.store.records import AuditRecord, DecisionRecord, Energy, Peaks, Point
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.context import host

blueprint = flask.Blueprint("history_api", __name__)
Time = Annotated[float, Field(ge=0, le=1e11)]
RowId = Annotated[int, Field(ge=0, le=2**62)]
MAX_ROWS = 1_000_000
BATCH_ROWS = 1000


class PeriodQuery(RequestModel):
    start: Time | None = Field(default=None, description="A day before the end, if left out.")
    end: Time | None = Field(default=None, description="Now, if left out.")

    def span(self) -> tuple[float, float]:
        end = host().now() if self.end is None else self.end
        start = end - 86400 if self.start is None else self.start
        if start >= end:
            raise UserError("start must be before end")
        return start, end


class SeriesQuery(PeriodQuery):
    points: int = Field(default=288, ge=1, le=10_000)


class StepsQuery(PeriodQuery):
    step_minutes: int = Field(default=15, ge=1, le=1440)


class PeaksQuery(PeriodQuery):
    window_minutes: float = Field(default=15, ge=0, description="0 for single readings, or from 1 to 1,440.")
    rolling: bool = False


class PagingQuery(RequestModel):
    before: RowId | None = Field(default=None, description="For the next page: the last entry's id.")
    limit: int = Field(default=100, ge=1, le=BATCH_ROWS)


class DecisionFilter(PeriodQuery):
    node: str | None = Field(default=None, max_length=1000, description="A host list, in either case.")
    switches_only: bool = False

    def nodes(self) -> list[str]:
        """Return the names as the site file spells them. One that it no longer has stays as it was given."""
        try:
            given = hostlist.expand(self.node) if self.node and self.node.strip() else ()
        except ValueError as error:
            raise UserError(f"the list of nodes {error}") from None
        known = host().site.nodes
        spelt = {name.lower(): name for name in known} if given else {}
        return [name if name in known else spelt.get(name.lower(), name) for name in given]


class DecisionsQuery(DecisionFilter, PagingQuery):
    """One page of the decisions that a filter leaves."""


@api(blueprint, "GET /api/history", "viewer")
def series(query: SeriesQuery) -> list[Point]:
    """Return mean watts in even steps. A step in which nothing was measured is left out."""
    return host().history.series(*query.span(), query.points)


@api(blueprint, "GET /api/history/peaks", "viewer")
def peaks(query: PeaksQuery) -> Peaks | None:
    """Return the highest window: with control, without it, and of the office alone."""
    if query.window_minutes > DAY_MINUTES:
        return None
    spec = WindowSpec(query.window_minutes, query.rolling)
    return host().history.windows(*query.span(), spec, host().site.settings.zone).peaks()


@api(blueprint, "GET /api/history/energy", "viewer")
def energy(query: PeriodQuery) -> Energy:
    """Return the energy that the office and the cluster used."""
    return host().history.energy(*query.span())


@api(blueprint, "GET /api/decisions", "viewer")
def decisions(query: DecisionsQuery) -> list[DecisionRecord]:
    """List every start, stop and change of duty with its reason, newest first."""
    return host().history.decisions(*query.span(), query.before, query.limit, query.nodes(), query.switches_only)


@api(blueprint, "GET /api/audit", "viewer")
def audit(query: PagingQuery) -> list[AuditRecord]:
    """List who changed what and when, newest first."""
    return host().history.audit(query.before, query.limit)


@api(blueprint, "GET /api/history.csv", "viewer", media="text/csv")
def series_csv(query: StepsQuery) -> flask.Response:
    """Return mean watts in clock-aligned steps, for a spreadsheet."""
    history, (start, end), step = host().history, query.span(), 60 * query.step_minutes
    if (end - start) / step > MAX_ROWS:
        raise UserError(f"that would be more than {MAX_ROWS:,} rows, the limit; give a shorter period or a longer step")
    zone = host().site.settings.zone
    offset = utc_offset(start, zone)
    edges = range(int(start - (start + offset) % step), math.ceil(end) + step, step)
    rows = (
        (p.time, p.office + p.cluster, p.office, p.cluster, p.office + p.uncontrolled, p.top, p.limit_watts, p.seconds)
        for first in range(0, len(edges), BATCH_ROWS)
        for p in history.totals(edges[first : first + BATCH_ROWS + 1])
    )
    headings = (
        "building_watts office_watts cluster_watts without_control_watts highest_watts limit_watts measured_seconds"
    )
    return _spreadsheet("power", start, headings.split(), rows)


@api(blueprint, "GET /api/decisions.csv", "viewer", media="text/csv")
def decisions_csv(query: DecisionFilter) -> flask.Response:
    """List a period's decisions, newest first, for a spreadsheet."""
    history, (start, end), nodes = host().history, query.span(), query.nodes()

    def rows() -> Iterator[tuple[float, str, str, str, str, str]]:
        before = None
        while batch := history.decisions(start, end, before, BATCH_ROWS, nodes, query.switches_only):
            yield from ((e.time, e.action, e.node, e.detail, e.reason, "yes" if e.dry_run else "no") for e in batch)
            before = batch[-1].id

    return _spreadsheet("decisions", start, ["action", "node", "detail", "reason", "dry_run"], rows())


def safe_cell(value: object) -> object:
    """Return the value so that no spreadsheet takes it for a formula, even one that splits at semicolons or tabs."""
    if isinstance(value, float):
        return round(value, 1) + 0.0  # the sum turns -0.0 into 0.0
    if not isinstance(value, str):
        return value
    pieces = one_line(value).split(";")
    signs = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
    return ";".join("'" + piece if piece.lstrip(' "').startswith(signs) else piece for piece in pieces)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Return the rows as CSV. One with a semicolon is quoted, since a spreadsheet may split there as well."""
    buffer = io.StringIO()
    plain, quoted = csv.writer(buffer), csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        (quoted if any(isinstance(cell, str) and ";" in cell for cell in row) else plain).writerow(row)
    return buffer.getvalue()


def _spreadsheet(
    name: str, start: float, headings: list[str], rows: Iterator[tuple[float, *tuple[object, ...]]]
) -> flask.Response:
    """Stream the rows as a CSV file. Each begins with a time, which is written on the site's clock with its offset."""
    zone = host().site.settings.zone

    def batch() -> str:
        taken = itertools.islice(rows, BATCH_ROWS)
        return csv_text([iso_time(time, zone), *map(safe_cell, rest)] for time, *rest in taken)

    # The first rows are read now, so that a history that cannot be read is an error and not an empty file.
    opening = "\ufeff" + csv_text([["time", *headings]]) + batch()
    file = f"wattherd-{name}-{datetime.datetime.fromtimestamp(max(start, 0), zone):%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{file}"'}
    return flask.Response(itertools.chain([opening], iter(batch, "")), mimetype="text/csv", headers=headers)
