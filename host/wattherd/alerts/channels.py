"""Puts events into words, and sends them. An error never repeats an address, which may hold a secret."""

import contextlib
import datetime
import email.utils
import json
import os
import smtplib
import ssl
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from functools import partial

from wattherd.alerts.chat import ChatError, send_chat
from wattherd.alerts.state import AlertEvent
from wattherd.common.formatting import count, duration, one_line, some
from wattherd.common.http import HttpError, fetch
from wattherd.site import Site
from wattherd.site.alerts import Alerts, web_address

TIMEOUT_SECONDS = 10
MAX_LINES = 50
SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}
HEADINGS = {"raised": "Needs attention", "cleared": "Cleared", "test": "Test"}


class SendError(Exception):
    """An alert could not be sent. The message gives the cause."""


class PartlySent(SendError):
    """An alert reached only some of its recipients, so it must not be sent again."""


def configured_channels(alerts: Alerts) -> list[str]:
    """Return the names of the channels that the site file sets up."""
    targets = {
        "webhook": alerts.webhook_url or alerts.webhook_url_env,
        "e-mail": alerts.email_to,
        "heartbeat": alerts.heartbeat_url or alerts.heartbeat_url_env,
    }
    return [name for name, target in targets.items() if target] + [*alerts.chat_urls, *alerts.chat_urls_env]


def send(channel: str, site: Site, events: Sequence[AlertEvent]) -> None:
    """Send the events as one message, or raise `SendError`."""
    try:
        SENDERS.get(channel, partial(_send_chat, channel))(site, events)
    except (OSError, HttpError, ChatError, UnicodeError) as error:
        raise SendError(one_line(str(getattr(error, "strerror", None) or error))[:200]) from None


def _event_line(site: Site, event: AlertEvent) -> str:
    since = f"{datetime.datetime.fromtimestamp(event.since, site.settings.zone):%d %b %H:%M %Z}"
    span = f"after {duration(round(event.time - event.since))}" if event.state == "cleared" else f"since {since}"
    return one_line(f"{HEADINGS[event.state]}: {event.text} ({span})")


def _event_lines(site: Site, events: Sequence[AlertEvent]) -> list[str]:
    lines = [_event_line(site, event) for event in events[:MAX_LINES]]
    return lines + ([f"and {count(len(events) - MAX_LINES, 'other')}"] if len(events) > MAX_LINES else [])


def _read_secret(variable: str | None) -> str:
    if not (value := os.environ.get(variable or "", "")):
        raise SendError(f"the environment variable {variable} is not set for wattherd serve")
    return value


def _request(url: str | None, variable: str | None, body: bytes | None) -> None:
    """Call the URL, or the one in the environment variable. A redirect is an error: it would drop the message."""
    try:
        url = url or web_address(_read_secret(variable).strip())
    except ValueError as error:
        raise SendError(f"the environment variable {variable} {error}") from None
    reply = fetch(
        url,
        timeout=TIMEOUT_SECONDS,
        max_bytes=None,
        headers={"Content-Type": "application/json"},
        body=body,
        use_proxy=True,
    )
    if not 200 <= reply.status < 300:
        raise SendError(f"its server answered with HTTP {reply.status}")


def _send_webhook(site: Site, events: Sequence[AlertEvent]) -> None:
    text = "\n".join([one_line(site.settings.name), *_event_lines(site, events)])
    message = {
        "version": 1,
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "site": site.settings.name,
        "url": site.settings.url,
        "events": [event.model_dump() for event in events],
    }
    _request(site.alerts.webhook_url, site.alerts.webhook_url_env, json.dumps(message).encode())


def _send_chat(name: str, site: Site, events: Sequence[AlertEvent]) -> None:
    url = site.alerts.chat_urls.get(name) or _read_secret(site.alerts.chat_urls_env.get(name)).strip()
    send_chat(url, one_line(site.settings.name), [_event_line(site, event) for event in events])


def _send_heartbeat(site: Site, _: Sequence[AlertEvent]) -> None:
    _request(site.alerts.heartbeat_url, site.alerts.heartbeat_url_env, None)


def _send_mail(site: Site, events: Sequence[AlertEvent]) -> None:
    lines = _event_lines(site, events)
    more = f", and {len(events) - 1:,} more" if len(events) > 1 else ""
    if refused := send_mail(site, site.alerts.email_to, f"{lines[0][:120]}{more}", lines):
        raise PartlySent(f"the mail server refused {some(refused)}; correct email_to")


def send_mail(site: Site, to: Sequence[str], subject: str, lines: Sequence[str]) -> list[str]:
    """Send one mail, and return the recipients that were refused. If nobody gets it, raise OSError or `SendError`."""
    alerts, message = site.alerts, EmailMessage()
    # A mail library takes "=?" for the start of an encoded word, which could hold a line break.
    message["Subject"] = one_line(f"[{site.settings.name[:40]}] {subject[:200]}").replace("=?", "= ?")
    message["From"] = alerts.email_from or alerts.email_to[0]
    message["To"] = ", ".join(to)
    message["Date"] = email.utils.formatdate()
    message["Message-ID"] = email.utils.make_msgid(domain=message["From"].partition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content("\n".join([*lines, "", site.settings.url or ""]).strip(), cte="quoted-printable")
    with contextlib.closing(_mail_server(alerts)) as server:
        if alerts.smtp_user:
            server.login(alerts.smtp_user, _read_secret(alerts.smtp_password_env))
        refused = server.send_message(message)
        with contextlib.suppress(OSError):
            server.quit()
    return [f"{address} ({code})" for address, (code, _) in refused.items()]


def _mail_server(alerts: Alerts) -> smtplib.SMTP:
    """Connect, and encrypt as the site file says. Raise `SendError` with the cure if that fails."""
    name, port = alerts.smtp_host or "", alerts.smtp_port or SMTP_PORTS[alerts.smtp_security]
    try:
        if alerts.smtp_security == "tls":
            return smtplib.SMTP_SSL(name, port, timeout=TIMEOUT_SECONDS, context=ssl.create_default_context())
        with contextlib.ExitStack() as on_failure:
            server = smtplib.SMTP(name, port, timeout=TIMEOUT_SECONDS)
            on_failure.callback(server.close)
            if alerts.smtp_security == "starttls":
                server.starttls(context=ssl.create_default_context())
            on_failure.pop_all()
        return server
    except ssl.SSLCertVerificationError as error:
        cure = "check smtp_host, or name its authority in SSL_CERT_FILE"
        raise SendError(f"the mail server's certificate is not trusted; {cure} ({error.verify_message})") from None
    except (ssl.SSLError, smtplib.SMTPServerDisconnected, smtplib.SMTPNotSupportedError) as error:
        cure = 'smtp_security is usually "starttls" on port 587, and "tls" on 465'
        raise SendError(f'port {port} does not answer to "{alerts.smtp_security}"; {cure} ({error})') from None


SENDERS: dict[str, Callable[[Site, Sequence[AlertEvent]], None]] = {
    "webhook": _send_webhook,
    "e-mail": _send_mail,
    "heartbeat": _send_heartbeat,
}
