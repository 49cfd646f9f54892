"""The agent's watch on an EC2 instance. For each line from the host it renews the instance's lease, and says what the
metadata service says. It has a process and a connection of its own, so that it is the same under every engine."""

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
    def __init__(self, url: str) -> None:
        self._url, self._token = url.rstrip("/"), ""
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def look(self) -> dict[str, Any]:
        """`seconds_left` if the instance is being taken back, `at_risk` if that is likely, or else the `trouble`."""
        try:
            notice = self._get(NOTICE_PATH)
            if notice is not None:
                return {"seconds_left": _seconds_left(notice)}
            return {"at_risk": self._get(ADVICE_PATH) is not None}
        except (OSError, ValueError, http.client.HTTPException) as error:
            return {"trouble": str(error)[:200]}

    def _get(self, path: str) -> bytes | None:
        """A 401 means neither yes nor no, but that the token is no longer good."""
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
    """A notice that cannot be read is a notice still."""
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
