"""Makes a repeated request act once, and get the first one's reply.

A form carries a one-time key in its field `once`, and a JSON request may have one in `Idempotency-Key`. A repeat has
the same key, credentials, address and content. A refusal is not remembered, since nothing was done.
"""

import dataclasses
import hashlib
import json
import threading
import time

import flask
from flask import g, request
from werkzeug import Response

from wattherd.web.auth.access import ANONYMOUS_COOKIE, SESSION_COOKIE
from wattherd.web.form_memory import FormMemory

REPLY_SECONDS = 600.0
"""A reply may hold a secret, so it stays in memory, and only this long. After that a repeat is told so in words."""
MAX_REPLIES = 1000
MAX_REPLY_BYTES = 100_000
WAIT_SECONDS = 150.0
ALREADY_DONE = "That was sent before, and has been done once."


@dataclasses.dataclass
class _Outcome:
    """How a request ended. It has no status while the request is being served."""

    began: float
    ended: threading.Event = dataclasses.field(default_factory=threading.Event)
    status: int = 0
    headers: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    body: bytes = b""
    notices: list[tuple[str, str]] = dataclasses.field(default_factory=list)


class RepeatGuard:
    """The request hooks. `before_access` runs before the credentials are checked, and `after_access` after."""

    def __init__(self, memory: FormMemory) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._outcomes: dict[str, _Outcome] = {}

    def before_access(self) -> Response | None:
        """Answer a repeat of a plain form, even if the first one ended its session, as a new password does."""
        if request.mimetype != "application/x-www-form-urlencoded":
            return None
        outcome = self._outcomes.get(_digest() or "")
        return _replay(outcome) if outcome and outcome.began > time.monotonic() - REPLY_SECONDS else None

    def after_access(self) -> Response | None:
        """Answer a repeat, or note that this request is the first with its key."""
        if (digest := _digest()) is None:
            return None
        mine = _Outcome(time.monotonic())
        while (first := self._claim(digest, mine)) is not mine:
            if reply := _replay(first):
                return reply
        g.first_request = digest, mine
        if g.user is None or (location := self._memory.redirect_after(digest)) is None:
            return None
        if not location:
            flask.abort(409, ALREADY_DONE)
        flask.flash(ALREADY_DONE, "info")
        return flask.redirect(location, 303)

    def remember(self, response: Response) -> Response:
        """Keep the reply of a request that acted: a form's redirect, or a JSON request's success."""
        has_acted = response.status_code == 303 or (response.is_json and response.status_code < 300)
        if "first_request" in g and has_acted:
            digest, outcome = g.first_request
            notices = list(flask.session.get("_flashes", ()))
            if len(response.get_data()) <= MAX_REPLY_BYTES:
                outcome.headers, outcome.body, outcome.notices = list(response.headers), response.get_data(), notices
                outcome.status = response.status_code
            if g.user and not g.get("has_password_field") and all(tone != "bad" for tone, _ in notices):
                self._memory.note_done(digest, response.headers.get("Location", ""))
        return response

    def release(self, _: BaseException | None) -> None:
        """Let any repeat that waits go on."""
        if first := g.pop("first_request", None):
            digest, outcome = first
            if not outcome.status:
                with self._lock:
                    self._outcomes.pop(digest, None)
            outcome.ended.set()

    def _claim(self, digest: str, mine: _Outcome) -> _Outcome:
        """Return the first outcome under the digest, which is this one if there was none."""
        with self._lock:
            for key, outcome in list(self._outcomes.items()):
                if len(self._outcomes) < MAX_REPLIES and outcome.began > mine.began - REPLY_SECONDS:
                    break
                del self._outcomes[key]
            return self._outcomes.setdefault(digest, mine)


def _digest() -> str | None:
    """Return what identifies the request and its repeats, or None if it has no one-time key."""
    if request.method in ("GET", "HEAD", "OPTIONS"):
        return None
    if request.path.startswith("/api/"):
        key, is_small = request.headers.get("Idempotency-Key"), (request.content_length or 0) <= MAX_REPLY_BYTES
        if not key or not (request.is_json or not request.content_length):
            return None
        content: object = request.get_data().hex() if is_small else request.content_length
    elif key := request.form.get("once"):
        g.has_password_field = "password" in request.form  # a quick hash of a password must not reach the disk
        content = [list(request.form.lists()), [file.filename for file in request.files.values()]]
    else:
        return None
    sender = [request.headers.get("Authorization"), *map(request.cookies.get, (SESSION_COOKIE, ANONYMOUS_COOKIE))]
    return hashlib.sha256(json.dumps([key, sender, request.method, request.full_path, content]).encode()).hexdigest()


def _replay(outcome: _Outcome) -> Response | None:
    """Wait for the first request, and return its reply. Return None if it was refused."""
    if not outcome.ended.wait(WAIT_SECONDS):
        flask.abort(409, "That was sent before, and is still being done.")
    if not outcome.status:
        return None
    if outcome.notices:
        flask.session["_flashes"] = outcome.notices
    return Response(outcome.body, outcome.status, outcome.headers)
