"""The routes that state who used what, as JSON and as CSV. Managers see everyone's jobs, and others their own."""

import calendar
import datetime
import re
from decimal import Decimal
from typing import Annotated, NamedTuple, get_args

import flask
from pydantic import AfterValidator, Field

from wattherd.errors import UserError
from wattherd.report.usage import Grouping, UsageRow, usage_notes, usage_rows
from wattherd.store.usage import JobsMonth, read_months
from wattherd.tariffs.peaks import PeakRule
from wattherd.web.api.history import csv_text, safe_cell
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host
from wattherd.web.layout import local_time

blueprint = flask.Blueprint("usage_api", __name__)
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
DEFAULT_MONTHS = 12
_SAFE_NUMBER = re.compile(r"[1-9][0-9]{0,10}")
_MONTH_NAMES = "|".join([*calendar.month_name[1:], "sept", *calendar.month_abbr[1:]])
_NOT_TEXT = re.compile(rf"true|false|(?=.*\d)(?:[\W\d]|(?<=[\d.])[etz]|[ap]m|{_MONTH_NAMES})++", re.IGNORECASE)
"""Digits with only signs, or the words of a date or a time, between them; and truth values."""


def _month(text: str) -> str:
    found = re.fullmatch(r"((?:19|2[0-9])[0-9]{2})[-/.](0?[1-9]|1[0-2])", text.strip())
    if not found:
        raise ValueError("must be a month, such as 2026-01")
    return f"{found[1]}-{int(found[2]):02}"


def _groupings(text: str) -> str:
    words = set(re.findall(r"[^,\s]+", text.lower()))
    if not words <= set(GROUPINGS):
        raise ValueError("must be some of user, account and month, with commas between")
    return ",".join(grouping for grouping in GROUPINGS if grouping in words)


Month = Annotated[str, AfterValidator(_month)]
Groupings = Annotated[str, AfterValidator(_groupings)]


class UsageQuery(RequestModel):
    """Which months and jobs a statement covers, and what gets rows of its own."""

    from_month: Month | None = Field(default=None, description="Such as 2026-01. By default, twelve months are given.")
    to_month: Month | None = Field(default=None, description="The present month of the bill, if left out.")
    by: Groupings = Field(default="user,account,month", description="What gets rows.")
    user: str | None = Field(default=None, description="Only this user's jobs get rows.")
    account: str | None = Field(default=None, description="Only this account's jobs get rows.")


class Statement(NamedTuple):
    """Who used what in a period, with what its reader must know."""

    first_day: str
    last_day: str
    by: list[Grouping]
    currency: str
    rows: list[UsageRow]
    notes: list[str]


@api(blueprint, "GET /api/usage", "viewer")
def usage(query: UsageQuery) -> Statement:
    """Return core-hours, GPU-hours, energy, money and CO2 by user, account and month of the bill."""
    user, site, (start, end) = current_user(), host().site, _days(query)
    if not (user.may("manager") or query.user in (None, user.name)):
        flask.abort(403, "Only a manager can see another user's usage.")

    def is_shown(entry: JobsMonth) -> bool:
        may_see = user.may("manager") or (entry.payer.owner == user.name and entry.is_recent)
        return may_see and query.user in (None, entry.payer.owner) and query.account in (None, entry.payer.account)

    jobs, cluster = read_months(host().data, start, end, recent_from=local_time(user.since).date())
    by = [grouping for grouping in GROUPINGS if grouping in query.by]
    notes = usage_notes(cluster, start.day)
    if not user.may("manager"):
        notes.append("You see your own jobs. A manager sees everyone's.")
    if (query.user is not None or query.account is not None) and not any(map(is_shown, jobs)):
        notes.insert(0, "No job of that user or account was counted in this period.")
    last_day = end - datetime.timedelta(days=1)
    return Statement(str(start), str(last_day), by, site.currency, usage_rows(jobs, cluster, by, is_shown), notes)


@api(blueprint, "GET /api/usage.csv", "viewer", media="text/csv")
def usage_csv(query: UsageQuery) -> flask.Response:
    """Return the same for a spreadsheet. The cluster's rows are left out, so that a column's sum is the cluster's."""
    statement = usage(query)
    rows = (row._replace(user=_as_text(row.user), account=_as_text(row.account)) for row in statement.rows)
    lines = ([*map(_cell, row), _cell(statement.currency)] for row in rows if row.kind != "cluster")
    text = csv_text([[*UsageRow._fields, "currency"], *lines])
    file = f"wattherd-usage-{statement.first_day}-to-{statement.last_day}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{file}"'}
    return flask.Response("\ufeff" + text, mimetype="text/csv", headers=headers)


def _days(query: UsageQuery) -> tuple[datetime.date, datetime.date]:
    """Return the first day of the first month, and the day after the last month, as the bill has them."""
    rule = PeakRule.of(host().site)
    present = rule.month_around(local_time(host().now()).date())[0]

    def first_day(month: str) -> datetime.date:
        return datetime.date.fromisoformat(f"{month}-01").replace(day=rule.terms.first_day)

    last = first_day(query.to_month) if query.to_month else present
    years, month = divmod(last.month - DEFAULT_MONTHS, 12)
    start = first_day(query.from_month) if query.from_month else last.replace(last.year + years, month + 1)
    if start > last:
        raise UserError(f"the first month, {start:%Y-%m}, is after the last, {last:%Y-%m}; choose an earlier one")
    return start, rule.month_around(last)[1]


def _as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would turn into another number or a date, such as 007."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name.strip()) and not _SAFE_NUMBER.fullmatch(name) else name


def _cell(value: object) -> object:
    return Decimal(f"{round(value, 6) + 0.0:.6f}") if isinstance(value, float) else safe_cell(value)
