"""What all pages share: the navigation, the stylesheet, the templates' filters, and the handling of forms."""

import base64
import datetime
import hashlib
import secrets
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import flask
import jinja2
from markupsafe import Markup
from werkzeug import Response

from wattherd.common import formatting
from wattherd.errors import UserError
from wattherd.model.snapshot import Incident
from wattherd.web.auth.access import csrf_token
from wattherd.web.context import host
from wattherd_scheduler.api.jobs import JobError

STYLE = (Path(__file__).parent / "static" / "base.css").read_text(encoding="utf-8")
"""An anonymous visitor may fetch no file, so the sign-in page carries this stylesheet in it."""
STYLE_HASH = "sha256-" + base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()


class Section(NamedTuple):
    """An entry of the navigation. Its blueprint's name is also its icon's."""

    blueprint: str
    title: str
    path: str


SECTIONS = (
    Section("now", "Now", "/"),
    Section("limits", "Limits", "/limits"),
    Section("overrides", "Overrides", "/overrides"),
    Section("history", "History", "/history"),
    Section("report", "Report", "/report"),
    Section("jobs", "Jobs", "/jobs"),
    Section("usage", "Usage", "/usage"),
    Section("devices", "Devices", "/devices"),
)


def local_time(time: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(time, host().site.settings.zone)


def format_time(time: float, seconds: bool = False) -> str:
    """Return the site's time as "17:00" today, "Tue 3 Mar, 17:00" this year, and "3 Mar 2025, 17:00" in another."""
    then, now = local_time(time), local_time(host().now())
    clock = f"{then:%H:%M:%S}" if seconds else f"{then:%H:%M}"
    if then.utcoffset() != then.replace(fold=1 - then.fold).utcoffset():  # the clocks repeat this hour
        clock += f" {then:%Z}"
    if then.date() == now.date():
        return clock
    return f"{then:%a} {then.day} {then:%b}, {clock}" if then.year == now.year else f"{then.day} {then:%b %Y}, {clock}"


def _as_sentence(text: object) -> str:
    """Return the text with a full stop, and with a capital unless it starts with a name such as pc01."""
    text = str(text).strip()
    if text.partition(" ")[0].rstrip(":,").isalpha():
        text = text[0].upper() + text[1:]
    return text if not text or text.endswith((".", "?", "!")) else text + "."


def url_with(**changes: object) -> str:
    """Return this page's address with some of its query changed. None takes a part out."""
    query = {key: value for key, value in {**flask.request.args.to_dict(), **changes}.items() if value is not None}
    return f"{flask.request.path}?{urlencode(query)}".rstrip("?")


def _notices() -> list[Any]:
    """Return the tone and text of how the last action went. A page that only refreshes itself leaves them unread."""
    return [] if "X-Refresh" in flask.request.headers else flask.get_flashed_messages(with_categories=True)


def names_with_alarms(alarms: Iterable[Incident], *kinds: str) -> set[str]:
    """Return the names in the keys of alarms of these kinds, such as "pc03" in "node:pc03"."""
    return {parts[1] for alarm in alarms if len(parts := alarm.key.split(":")) > 1 and parts[0] in kinds}


def install(app: flask.Flask) -> None:
    """Give the application's templates their functions and filters."""
    environment = app.jinja_env
    environment.undefined = jinja2.StrictUndefined
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.globals.update(
        host=host,
        csrf_token=csrf_token,
        sections=SECTIONS,
        style=Markup(STYLE),
        url_with=url_with,
        notices=_notices,
        random_key=secrets.token_hex,
    )
    environment.filters.update(
        power=lambda watts: "–" if watts is None else formatting.power(watts),
        percent=lambda share: f"{share:.0%}",
        duration=formatting.duration,
        counted=formatting.count,
        energy=lambda kwh: formatting.power(1000 * kwh) + "h",
        usd=formatting.money,
        shell=shlex.join,
        strftime=lambda time, pattern: local_time(time).strftime(pattern),
        when=format_time,
        sentence=_as_sentence,
    )


def run_action(action: Callable[[], object], done: str, back: str) -> Response:
    """Carry out a button's action, and go back to its page with a word on how it went."""
    try:
        action()
        flask.flash(done, "good")
    except (UserError, JobError) as error:
        flask.flash(str(error)[:1500], "bad")
    return flask.redirect(back, 303)


def form_field(name: str) -> str:
    return flask.request.form.get(name, "").strip()
