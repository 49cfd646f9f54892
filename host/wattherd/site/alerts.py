"""The [alerts] table."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from wattherd.site.table import Faults, Port, Table, Texts, matching


def web_address(text: str) -> str:
    """Return the text if it is an http or https address. The error does not repeat it, since it may hold a secret."""
    try:
        parts = urlsplit(text)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and parts.username is None
    except ValueError:
        whole = False
    if not whole or not re.fullmatch(r"[!-~]{1,2000}", text):
        raise ValueError('must be a whole address with no login in it, such as "https://chat.example.org/hooks/lab"')
    return text


def _mailbox(text: str) -> str:
    if not re.fullmatch(r"[\w.!#$%&'*+/=?^{|}~-]{1,64}@[\w.-]{1,255}", text, re.ASCII):
        raise ValueError('must be a plain e-mail address, such as "facilities@example.org"; put several in a list')
    return text


def _mailboxes(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_mailbox, texts))


_VARIABLE = matching(
    r"[A-Za-z_]\w{0,99}", 'must be the name of an environment variable, such as "ALERT_SECRET", and not the secret'
)
_SERVER = matching(
    r"[\w-]{1,63}(\.[\w-]{1,63})*|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:]*",
    'must be a name or an address alone, such as "mail.example.org"; the port goes in smtp_port',
)
WebAddress = Annotated[str, AfterValidator(web_address)]
Variable = Annotated[str, _VARIABLE]
ChatName = Annotated[str, matching(r"\w[\w .-]{0,39}", 'has "{text}", which is not a short name such as "Teams"')]
ChatAddress = Annotated[
    str,
    matching(r"[a-zA-Z0-9]{1,30}://[!-~]{1,2000}", 'must be a whole address, such as "ntfy://ntfy.example.org/lab"'),
]
OWN_CHANNELS = ("webhook", "e-mail", "heartbeat")


class Alerts(Table):
    webhook_url: WebAddress | None = None
    webhook_url_env: Variable | None = None
    chat_urls: dict[ChatName, ChatAddress] = Field(default_factory=dict, max_length=20)
    """The addresses of services that Apprise knows, each under a name of the site's choice."""
    chat_urls_env: dict[ChatName, Variable] = Field(default_factory=dict, max_length=20)
    heartbeat_url: WebAddress | None = None
    heartbeat_url_env: Variable | None = None
    heartbeat_seconds: float = Field(default=60.0, ge=1, le=86400)
    clear_seconds: float = Field(default=60.0, ge=0, le=86400)
    """How long an alarm must stay off before its incident counts as over."""
    email_to: Annotated[Texts, AfterValidator(_mailboxes), Field(max_length=100)] = ()
    email_from: Annotated[str, AfterValidator(_mailbox)] | None = None
    smtp_host: Annotated[str, _SERVER] | None = None
    smtp_port: Port | None = None
    smtp_security: Literal["starttls", "tls", "none"] = "starttls"
    smtp_user: str | None = Field(default=None, max_length=200)
    smtp_password_env: Variable | None = None

    def faults(self) -> Faults:
        for key in ("webhook_url", "heartbeat_url"):
            if getattr(self, key) and getattr(self, f"{key}_env"):
                yield f"{key}_env", f"cannot be given together with {key}; keep one of them"
        taken = set(OWN_CHANNELS)
        for key in ("chat_urls", "chat_urls_env"):
            for name in sorted(taken.intersection(getattr(self, key))):
                yield key, f'has "{name}", which is the name of another channel; choose another'
            taken.update(getattr(self, key))
        if self.email_to and not self.smtp_host:
            yield "email_to", 'needs a mail server; add smtp_host = "mail.example.org"'
        if self.smtp_host and not self.email_to:
            yield "smtp_host", 'has nobody to write to; add email_to = "facilities@example.org"'
        if bool(self.smtp_user) != bool(self.smtp_password_env):
            yield "smtp_user", "and smtp_password_env go together; give both or neither"
        if self.smtp_user and self.smtp_security == "none":
            yield "smtp_security", 'would send the password in the clear; use "starttls" or "tls"'
