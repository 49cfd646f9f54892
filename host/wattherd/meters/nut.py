"""Asks NUT's server for the state of a UPS. It only reads, and so needs no login."""

import asyncio
from urllib.parse import urlsplit

from aionut import AIONUTClient, NUTCommandError, NUTError

from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import excerpt
from wattherd.site.ups import Ups

PORT = 3493
TIMEOUT_SECONDS = 3.0


def read_flags(ups: Ups) -> frozenset[str]:
    """Return the words of `ups.status`, such as OL, OB and LB. Raise `NoReading` if they are not known."""
    place = urlsplit(f"tcp://{ups.address}")

    async def ask() -> dict[str, str]:
        client = AIONUTClient(str(place.hostname), place.port or PORT, timeout=TIMEOUT_SECONDS, persistent=False)
        return await client.list_vars(ups.name)

    try:
        flags = frozenset(asyncio.run(ask()).get("ups.status", "").split())
    except NUTCommandError as error:
        said = excerpt(str(error).rpartition(": ")[2])
        raise NoReading(f"NUT answers {said}; check name, and that the UPS's driver runs and reaches it") from None
    except (NUTError, ValueError, EOFError, IndexError, asyncio.LimitOverrunError):
        raise NoReading("no NUT server answers; check address, and the LISTEN lines in upsd.conf") from None
    if flags <= {"WAIT"}:
        raise NoReading("NUT has no status for it yet; check the UPS's driver")
    return flags
