"""What every page shares: the navigation, the stylesheet, and how numbers and times are written."""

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
"""Strangers may fetch no file, so their pages carry this in them."""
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
    Section("devices", "Devices", "/devices"),
)


def local_time(time: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(time, host().site.settings.zone)


def when(time: float, seconds: bool = False) -> str:
    """The site's time: "17:00" today, "Tue 3 Mar, 17:00" this year, and "3 Mar 2025, 17:00" in another."""
    then, now = local_time(time), local_time(host().now())
    clock = f"{then:%H:%M:%S}" if seconds else f"{then:%H:%M}"
    if then.date() == now.date():
        return clock
    return f"{then:%a} {then.day} {then:%b}, {clock}" if then.year == now.year else f"{then.day} {then:%b %Y}, {clock}"


def sentence(text: object) -> str:
    """With a capital and a full stop, unless it starts with a name such as pc01."""
    text = str(text).strip()
    if text.partition(" ")[0].rstrip(":,").isalpha():
        text = text[0].upper() + text[1:]
    return text if not text or text.endswith((".", "?", "!")) else text + "."


def energy(kwh: float) -> str:
    return formatting.power(1000 * kwh) + "h"


def here(**changes: object) -> str:
    """This page's address with some of its query changed. None takes a part out."""
    query = {key: value for key, value in {**flask.request.args.to_dict(), **changes}.items() if value is not None}
    return f"{flask.request.path}?{urlencode(query)}".rstrip("?")


def notices() -> list[Any]:
    """How the last action went, as tone and text. A page that is only refreshing itself leaves them for the next."""
    return [] if "X-Refresh" in flask.request.headers else flask.get_flashed_messages(with_categories=True)


def alarmed(alarms: Iterable[Incident], *kinds: str) -> set[str]:
    """The names in alarms of these kinds: "pc03" in "node:pc03"."""
    return {parts[1] for alarm in alarms if len(parts := alarm.key.split(":")) > 1 and parts[0] in kinds}


def install(app: flask.Flask) -> None:
    environment = app.jinja_env
    environment.undefined = jinja2.StrictUndefined
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.globals.update(
        host=host,
        csrf_token=csrf_token,
        sections=SECTIONS,
        style=Markup(STYLE),
        here=here,
        notices=notices,
        once=secrets.token_hex,
    )
    environment.filters.update(
        power=lambda watts: "–" if watts is None else formatting.power(watts),
        percent=lambda share: f"{share:.0%}",
        duration=formatting.duration,
        counted=formatting.count,
        energy=energy,
        usd=formatting.money,
        shell=shlex.join,
        strftime=lambda time, pattern: local_time(time).strftime(pattern),
        when=when,
        sentence=sentence,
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
