"""Slows down the guessing of passwords."""

import threading
from collections import deque

PERIOD = 300.0
MOST = {"pair": 5, "address": 30, "name": 30}
"""Failures in one period. A guesser at one address is stopped long before they can lock a name for everyone."""


class Throttle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tries: deque[tuple[float, str, str]] = deque()

    def attempt(self, now: float, address: str, name: str) -> float:
        """Count an attempt as failed and return 0, or return the seconds that it must wait."""
        with self._lock:
            while self._tries and self._tries[0][0] <= now - PERIOD:
                self._tries.popleft()
            times = {
                "pair": [t for t, a, n in self._tries if (a, n) == (address, name)],
                "address": [t for t, a, _ in self._tries if a == address],
                "name": [t for t, _, n in self._tries if n == name],
            }
            waits = [found[0] + PERIOD - now for key, found in times.items() if len(found) >= MOST[key]]
            if not waits:
                self._tries.append((now, address, name))
            return max(waits, default=0.0)

    def succeeded(self, address: str, name: str) -> None:
        with self._lock:
            self._tries = deque(entry for entry in self._tries if entry[1:] != (address, name))
