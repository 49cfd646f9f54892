"""Putting events into words, and sending them. An error never repeats an address, which may hold a secret."""

import contextlib
import datetime
import email.utils
import http.client
import json
import os
import smtplib
import ssl
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from email.message import EmailMessage

from wattherd import __version__
from wattherd.alerts.state import AlertEvent
from wattherd.common.formatting import count, duration, one_line
from wattherd.site import Site
from wattherd.site.alerts import Alerts, web_address

TIMEOUT_SECONDS = 10
MAX_LINES = 50
SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}
HEADINGS = {"raised": "Needs attention", "cleared": "Cleared", "test": "Test"}


class SendError(Exception):
    """With the cause, for a person."""


def configured(alerts: Alerts) -> list[str]:
    """The channels that the site file sets up."""
    targets = {
        "webhook": alerts.webhook_url or alerts.webhook_url_env,
        "e-mail": alerts.email_to,
        "heartbeat": alerts.heartbeat_url or alerts.heartbeat_url_env,
    }
    return [name for name, target in targets.items() if target]


def send(channel: str, site: Site, events: Sequence[AlertEvent]) -> None:
    try:
        SENDERS[channel](site, events)
    except urllib.error.HTTPError as error:
        raise SendError(f"its server answered with HTTP {error.code}") from None
    except (OSError, http.client.HTTPException, UnicodeError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise SendError(one_line(str(getattr(cause, "strerror", None) or cause))[:200]) from None


def _lines(site: Site, events: Sequence[AlertEvent]) -> list[str]:
    lines = []
    for event in events[:MAX_LINES]:
        since = f"{datetime.datetime.fromtimestamp(event.since, site.settings.zone):%d %b %H:%M %Z}"
        span = f"after {duration(round(event.time - event.since))}" if event.state == "cleared" else f"since {since}"
        lines.append(one_line(f"{HEADINGS[event.state]}: {event.text} ({span})"))
    return lines + ([f"and {count(len(events) - MAX_LINES, 'other')}"] if len(events) > MAX_LINES else [])


def _secret(variable: str | None) -> str:
    if not (value := os.environ.get(variable or "", "")):
        raise SendError(f"the environment variable {variable} is not set for wattherd serve")
    return value


class _StayPut(urllib.request.HTTPRedirectHandler):
    """Following a redirect would drop the message and report success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _request(url: str | None, variable: str | None, body: bytes | None) -> None:
    try:
        url = url or web_address(_secret(variable).strip())
    except ValueError as error:
        raise SendError(f"the environment variable {variable} {error}") from None
    headers = {"User-Agent": f"wattherd/{__version__}", "Content-Type": "application/json"}
    opener = urllib.request.build_opener(_StayPut)
    opener.open(urllib.request.Request(url, body, headers), timeout=TIMEOUT_SECONDS).close()


def _webhook(site: Site, events: Sequence[AlertEvent]) -> None:
    text = "\n".join([one_line(site.settings.name), *_lines(site, events)])
    message = {
        "version": 1,
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "site": site.settings.name,
        "url": site.settings.url,
        "events": [event.model_dump() for event in events],
    }
    _request(site.alerts.webhook_url, site.alerts.webhook_url_env, json.dumps(message).encode())


def _heartbeat(site: Site, _: Sequence[AlertEvent]) -> None:
    _request(site.alerts.heartbeat_url, site.alerts.heartbeat_url_env, None)


def _mail(site: Site, events: Sequence[AlertEvent]) -> None:
    alerts, lines = site.alerts, _lines(site, events)
    more = f", and {len(events) - 1:,} more" if len(events) > 1 else ""
    message = EmailMessage()
    # A mail library takes "=?" for the start of an encoded word, which could hold a line break.
    message["Subject"] = one_line(f"[{site.settings.name[:40]}] {lines[0][:120]}{more}").replace("=?", "= ?")
    message["From"] = alerts.email_from or alerts.email_to[0]
    message["To"] = ", ".join(alerts.email_to)
    message["Date"] = email.utils.formatdate()
    message["Message-ID"] = email.utils.make_msgid(domain=message["From"].partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n".join([*lines, "", site.settings.url or ""]).strip(), cte="quoted-printable")
    with contextlib.closing(_mail_server(alerts)) as server:
        if alerts.smtp_security == "starttls":
            server.starttls(context=ssl.create_default_context())
        if alerts.smtp_user:
            server.login(alerts.smtp_user, _secret(alerts.smtp_password_env))
        server.send_message(message)
        with contextlib.suppress(OSError):
            server.quit()


def _mail_server(alerts: Alerts) -> smtplib.SMTP:
    name, port = alerts.smtp_host or "", alerts.smtp_port or SMTP_PORTS[alerts.smtp_security]
    if alerts.smtp_security == "tls":
        return smtplib.SMTP_SSL(name, port, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context())
    return smtplib.SMTP(name, port, timeout=TIMEOUT_SECONDS)


SENDERS: dict[str, Callable[[Site, Sequence[AlertEvent]], None]] = {
    "webhook": _webhook,
    "e-mail": _mail,
    "heartbeat": _heartbeat,
}
