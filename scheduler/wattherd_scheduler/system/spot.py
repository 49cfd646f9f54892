"""A program for an EC2 instance, which renews its lease and reports notices of interruption when the host asks.

It has a process and a connection of its own, so that it is the same under every engine.
"""

from __future__ import annotations

import calendar
import http.client
import json
import os
import sys
import time
import urllib.error
import urllib.request
from typing import Any

MARK = "wattherd-watch:"
VERSION = 1
NOTICE_PATH = "/latest/meta-data/spot/instance-action"
ADVICE_PATH = "/latest/meta-data/events/recommendations/rebalance"
NOTICE_SECONDS = 120.0
_TOKEN_SECONDS = 21600
_ANSWER_SECONDS = 2.0


class MetadataClient:
    """Reads EC2's instance metadata service, version 2."""

    def __init__(self, url: str) -> None:
        self._url, self._token = url.rstrip("/"), ""
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def look(self) -> dict[str, Any]:
        """Return `seconds_left` if the instance is being taken back, or else `at_risk`, or an error as `trouble`."""
        try:
            notice = self._get(NOTICE_PATH)
            if notice is not None:
                return {"seconds_left": _seconds_left(notice)}
            return {"at_risk": self._get(ADVICE_PATH) is not None}
        except (OSError, ValueError, http.client.HTTPException) as error:
            return {"trouble": str(error)[:200]}

    def _get(self, path: str) -> bytes | None:
        """Return the document, or None if there is none. A 401 means only that the token must be renewed."""
        for is_last in (False, True):
            if not self._token:
                asked = {"X-aws-ec2-metadata-token-ttl-seconds": str(_TOKEN_SECONDS)}
                self._token = self._ask("PUT", "/latest/api/token", asked).decode()
            try:
                return self._ask("GET", path, {"X-aws-ec2-metadata-token": self._token})
            except urllib.error.HTTPError as error:
                if error.code == 404:
                    break
                self._token = ""
                if error.code != 401 or is_last:
                    raise
        return None

    def _ask(self, method: str, path: str, headers: dict[str, str]) -> bytes:
        request = urllib.request.Request(self._url + path, method=method, headers=headers)
        with self._opener.open(request, timeout=_ANSWER_SECONDS) as reply:
            return bytes(reply.read(10_000))


def _seconds_left(notice: bytes) -> float:
    """Return the time that a notice leaves. One that cannot be read still counts as a notice."""
    try:
        when = calendar.timegm(time.strptime(json.loads(notice)["time"], "%Y-%m-%dT%H:%M:%SZ"))
    except (ValueError, KeyError, TypeError):
        return NOTICE_SECONDS / 2
    return min(max(when - time.time(), 0.0), NOTICE_SECONDS)


def main() -> None:
    url, lease = sys.argv[2:]
    metadata = MetadataClient(url)
    for line in sys.stdin:
        asked = json.loads(line)
        if asked["renew"]:
            os.utime(lease)
        print(MARK + json.dumps({"version": VERSION, **(metadata.look() if asked["spot"] else {})}), flush=True)
