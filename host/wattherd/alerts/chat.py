"""Sends a message through Apprise, which knows the format of Teams, Discord, Google Chat, ntfy and many more."""

import logging
import re
from collections.abc import Sequence

from wattherd.common.formatting import count

TIMEOUT_SECONDS = 20
MAX_BYTES = 3500
"""ntfy makes an attachment of a message over 4,096 bytes, or refuses it, though Apprise allows more."""
_SPARE_BYTES = 60
"""This is room for the last line's count, and for what Apprise puts between the title and the text."""


class ChatError(Exception):
    """The message was not sent. The text gives the cause, and nothing of the address, which is a secret."""


def send_chat(url: str, title: str, lines: Sequence[str]) -> None:
    """Send as many of the lines as the service takes in one message, and the number of the rest."""
    import apprise  # it would slow every command's start

    logging.getLogger("apprise").propagate = False  # its messages can hold parts of the address
    asset = apprise.AppriseAsset(app_id="wattherd", image_url_mask="", image_url_logo="", http_redirects=False)
    sender = apprise.Apprise(asset=asset)
    if not sender.add(url):
        raise ChatError("its address is of no service that Apprise knows, or is not whole; copy it again")
    service, title = sender[0], _inert(title[:60])
    service.overflow_mode = apprise.OverflowMode.TRUNCATE  # escaping the text for Markdown can make it too long again
    room = min(service.body_maxlen, MAX_BYTES) - len(title.encode()) - _SPARE_BYTES
    body = "\n".join(_fit([_inert(line) for line in lines], room))
    result = sender.notify(body, title, body_format=apprise.NotifyFormat.TEXT, timeout=TIMEOUT_SECONDS)
    if not result:
        codes = re.findall(r"error=([0-9]+)", " ".join(entry.message for entry in result.logs()))
        cause = f"answered with error {codes[-1]}" if codes else "could not be reached, or refused the message"
        raise ChatError(f"{service.service_name} {cause}")


def _inert(text: str) -> str:
    """Break up mentions such as `@everyone` and `<users/all>`, since an alarm can quote a job's name."""
    return re.sub("[@<]", "\\g<0>\u200b", text)


def _fit(lines: Sequence[str], max_bytes: int) -> list[str]:
    """Return the lines that fit. The first is cut short if it must be, since a refused message would block the rest."""
    kept = [lines[0].encode()[: max(max_bytes, 1)].decode(errors="ignore")]
    for line in lines[1:]:
        if len("\n".join([*kept, line]).encode()) > max_bytes:
            return [*kept, f"and {count(len(lines) - len(kept), 'other')}"]
        kept.append(line)
    return kept
