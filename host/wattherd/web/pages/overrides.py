"""The Overrides page, which caps the cluster, holds nodes, pauses control and starts a dry run."""

import datetime
from zoneinfo import ZoneInfo

import flask
from werkzeug import Response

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


def _timestamp(day: datetime.date, clock: datetime.time, timezone: ZoneInfo, late: bool) -> float:
    """Return the local time's timestamp. Of an hour that the clocks repeat, take the second if `late`."""
    moment = datetime.datetime.combine(day, clock.replace(fold=int(late)), timezone).timestamp()
    if datetime.datetime.fromtimestamp(moment, timezone).time() != clock:
        raise UserError(
            f"{clock:%H:%M} does not exist on {day.day} {day:%B}, when the clocks go forward; choose another"
        )
    return moment


def read_period(now: float, timezone: ZoneInfo, day: str, since: str, until: str, last_day: str) -> tuple[float, float]:
    """Return the start and end that the form gives. With no last day, it ends when the clock next shows `until`."""
    today = datetime.datetime.fromtimestamp(now, timezone).date()
    try:
        first, last = (datetime.date.fromisoformat(text) if text else None for text in (day, last_day))
        opens, closes = (datetime.time.fromisoformat(text.strip().zfill(5)) for text in (since or "00:00", until))
    except ValueError:
        raise UserError("give times as 17:00 and days as 2030-01-31") from None
    first = first or today
    if not today <= first <= (last or first) <= today + datetime.timedelta(days=400):
        raise UserError("the days must be in order, from today, and within a year")
    start = _timestamp(first, opens, timezone, late=False) if since or first != today else now
    end = _timestamp(last or first, closes, timezone, late=True)
    if end <= start and not last:
        end = _timestamp(first + datetime.timedelta(days=1), closes, timezone, late=True)
    return start, end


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
    today = local_time(host().now()).date()
    return flask.render_template("overrides.html", lengths=DURATIONS, form_error=form_error, today=today)


@blueprint.post("/overrides")
@requires_role("manager")
def add() -> str | Response:
    try:
        added = overrides.add_override(_read_override())
    except UserError as error:
        return page(str(error))
    begins = "" if added.active(host().now()) else f" from {format_time(added.start)}"
    flask.flash(f"Set: {added.title}{begins} until {format_time(added.end)}.", "good")
    return flask.redirect("/overrides", 303)


@blueprint.post("/overrides/<int:number>/end")
@requires_role("manager")
def end(number: int) -> Response:
    return run_action(lambda: overrides.end_override(number), "The override has ended.", "/overrides")
