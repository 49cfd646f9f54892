"""The Overrides page, which caps the cluster, holds nodes, pauses control and starts a dry run."""

import datetime
from zoneinfo import ZoneInfo

import flask
from werkzeug import Response

from wattherd.common.formatting import duration
from wattherd.errors import UserError
from wattherd.site.units import parse_power
from wattherd.web.api import overrides
from wattherd.web.api.overrides import NewOverride
from wattherd.web.api.routing import validate
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host
from wattherd.web.layout import form_field, format_time, local_time, run_action

blueprint = flask.Blueprint("overrides", __name__)
DURATIONS = {15: "15 minutes", 60: "1 hour", 240: "4 hours", 1440: "1 day", 10080: "1 week", 43200: "30 days"}
DAY = datetime.timedelta(days=1)
JUST_PASSED_SECONDS = 4 * 3600
"""An end that has passed so lately is more likely a slip than meant for tomorrow."""


def _timestamp(day: datetime.date, clock: datetime.time, timezone: ZoneInfo, late: bool) -> float:
    """Return the local time's timestamp. Of an hour that the clocks repeat, take the second if `late`."""
    moment = datetime.datetime.combine(day, clock.replace(fold=int(late)), timezone).timestamp()
    if datetime.datetime.fromtimestamp(moment, timezone).time() != clock:
        raise UserError(
            f"{clock:%H:%M} does not exist on {day.day} {day:%B}, when the clocks go forward; choose another"
        )
    return moment


def read_period(now: float, timezone: ZoneInfo, day: str, since: str, until: str, last_day: str) -> tuple[float, float]:
    """Return the start and end that the form gives. With no days, they are the next such hours that have not ended."""
    today = datetime.datetime.fromtimestamp(now, timezone).date()
    try:
        first, last = (datetime.date.fromisoformat(text) if text else None for text in (day, last_day))
        opens, closes = (datetime.time.fromisoformat(text.strip().zfill(5)) for text in (since or "00:00", until))
    except ValueError:
        raise UserError("give times as 17:00 and days as 2030-01-31") from None
    if not today <= (first or today) <= (last or first or today) <= today + 400 * DAY:
        raise UserError("the days must be in order, from today, and within a year")

    def beginning_on(date: datetime.date) -> tuple[float, float]:
        start = _timestamp(date, opens, timezone, late=False) if since or date != today else now
        end = _timestamp(last or date, closes, timezone, late=True)
        if end > start or last:
            return start, end
        if not since and date == today and now - end < JUST_PASSED_SECONDS:
            raise UserError(f"{closes:%H:%M} has passed; choose a later time or, if you mean tomorrow, give that day")
        return start, _timestamp(date + DAY, closes, timezone, late=True)

    start, end = beginning_on(first or today)
    return beginning_on(today + DAY) if end <= now and not (first or last) else (start, end)


def _read_override() -> NewOverride:
    fields: dict[str, object] = {
        key: form_field(key) for key in ("kind", "nodes", "state", "minutes", "note") if form_field(key)
    }
    if form_field("kind") == "cap":
        try:
            fields["watts"] = parse_power(form_field("watts"))
        except ValueError as error:
            raise UserError(f"the power {error}") from None
        times = (form_field(key) for key in ("day", "from", "until", "last_day"))
        fields["start"], fields["end"] = read_period(host().now(), host().site.settings.zone, *times)
    return validate(NewOverride, fields)


@blueprint.get("/overrides")
@requires_role("viewer")
def page(form_error: str = "") -> str:
    now = local_time(host().now())
    usual_end = f"{max(17, now.hour + 2) % 24:02}:00"
    return flask.render_template(
        "overrides.html", lengths=DURATIONS, form_error=form_error, today=now.date(), usual_end=usual_end
    )


@blueprint.post("/overrides")
@requires_role("manager")
def add() -> str | Response:
    try:
        added, warnings = overrides.add_override(_read_override())
    except UserError as error:
        return page(str(error))
    begins = "" if added.active(host().now()) else f" from {format_time(added.start)}"
    length = duration(60 * round((added.end - added.start) / 60))
    text = f"Set: {added.title}{begins} until {format_time(added.end)}, which is for {length}."
    flask.flash(" ".join([text, *warnings]), "warn" if warnings or added.suspends_control else "good")
    return flask.redirect("/overrides", 303)


@blueprint.post("/overrides/<int:number>/end")
@requires_role("manager")
def end(number: int) -> Response:
    return run_action(lambda: overrides.end_override(number), "The override has ended.", "/overrides")
