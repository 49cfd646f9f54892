"""The feed seam: a file or a service that gives prices or carbon. A source that fails keeps what it had."""

import http.client
import json
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlsplit

from wattherd import __version__
from wattherd.errors import UserError
from wattherd.series.intervals import IntervalSeries
from wattherd.site import Site
from wattherd.site.tariffs import Feed
from wattherd.store.state_file import StateFile
from wattherd.tariffs import services
from wattherd.tariffs.files import FileSource

FOLDER = "feeds"
TIMEOUT_SECONDS = 20.0
MOST_BYTES = 20_000_000
MOST_SLOTS = 110_000
"""Three years of quarter-hours."""


class Source(Protocol):
    slots: IntervalSeries
    """In the tariff's currency, or in grams, for a kWh."""
    name: str
    warnings: tuple[str, ...]

    def refresh(self, start: float, end: float) -> None:
        """Get what there is for the period. Raises UserError."""


def open_source(feed: Feed, site: Site, cache: Path) -> Source:
    return FileSource(feed, site) if feed.driver == "file" else ServiceSource(feed, cache)


class ServiceSource:
    """Keeps every reply in a file, so that a restart or a dead service leaves the published hours known."""

    def __init__(self, feed: Feed, cache: Path) -> None:
        self._feed = feed
        self.name = "-".join(filter(None, (feed.driver, feed.product, feed.region, feed.zone)))
        self.name += f"-{feed.country}" if feed.driver == "awattar" else ""
        self.warnings: tuple[str, ...] = ()
        self._folder = cache / FOLDER
        self._saved = StateFile(self._folder / f"{self.name}.json", f"the figures of {self.name}")
        self._keep(IntervalSeries.of(map(tuple, self._saved.load() or ())))

    def _keep(self, raw: IntervalSeries) -> None:
        self._raw, self.slots = raw, raw._replace(values=raw.values * self._feed.scale)

    def refresh(self, start: float, end: float) -> None:
        try:
            fresh = list(services.ask(self._feed, get_json, start, end))
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
            raise UserError(f"the reply is not as documented ({cause}); check the [[feeds]] table") from None
        before = self._raw.rows()
        rows = IntervalSeries.of([*before, *fresh]).rows()[-MOST_SLOTS:]
        if rows != before:
            self._keep(IntervalSeries.of(rows))
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
            except OSError:
                return
            self._saved.save(rows)


class _Stay(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        return None


def get_json(url: str) -> Any:
    """None for a 404. The environment's proxy is used, but not for this machine, and no redirect is followed."""
    parts = urlsplit(url)
    proxies = urllib.request.ProxyHandler({} if parts.hostname in ("localhost", "127.0.0.1", "::1") else None)
    request = urllib.request.Request(
        url, headers={"Accept": "application/json", "User-Agent": f"wattherd/{__version__}"}
    )
    deadline, body = time.monotonic() + TIMEOUT_SECONDS, bytearray()
    try:
        with urllib.request.build_opener(proxies, _Stay).open(request, timeout=TIMEOUT_SECONDS) as reply:
            while chunk := reply.read1(65536):
                body += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
                if len(body) > MOST_BYTES:
                    raise UserError(f"{parts.netloc} sends more than {MOST_BYTES // 10**6} MB, the limit; check url")
        return json.loads(body)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == 404:
            return None
        cure = "the service is in trouble" if error.code >= 500 or error.code == 429 else "check the [[feeds]] table"
        raise UserError(f"{parts.netloc} answers with HTTP {error.code}; {cure}") from None
    except (OSError, http.client.HTTPException) as error:
        cause = str(getattr(error, "reason", error))[:100]
        raise UserError(f"{parts.netloc} gives no answer ({cause}); check the network") from None
    except (ValueError, RecursionError):
        raise UserError(f"{parts.netloc} does not answer in JSON; check url, and any proxy on the way") from None
