"""What the pages with forms share."""

from collections.abc import Callable

import flask
from werkzeug import Response

from wattherd.errors import UserError
from wattherd_scheduler.api.jobs import JobError


def act(action: Callable[[], object], done: str, back: str) -> Response:
    """Carry out a button's action, and go back to its page with a word on how it went."""
    try:
        action()
        flask.flash(done, "good")
    except (UserError, JobError) as error:
        flask.flash(str(error)[:1500], "bad")
    return flask.redirect(back, 303)


def typed(name: str) -> str:
    return flask.request.form.get(name, "").strip()
