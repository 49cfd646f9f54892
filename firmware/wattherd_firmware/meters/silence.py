"""When a source that speaks in its own time has been silent for too long."""

from wattherd_firmware.meters.common import since

BURST_MS = 400
"""Messages that follow each other faster count as one."""
LONGEST_INTERVAL_MS = 1_000_000
"""A pause that is well over a quarter of an hour is an outage, however often it comes."""
LEARNING_MS = 10_000
SPAN_MS = 600_000
SPAN_INTERVALS = 8


class SilenceDetector:
    """Learns a source's usual interval, and takes it to be silent after two and a half of them.

    The usual interval is the longest of the last two spans. Once there are enough to choose from it is the second
    longest, so that one outage does not count, and a source that speaks in bursts is judged by its pauses.
    The limit is `first_ms` until the interval is known, and never under `min_ms`. A site's `stated_ms` overrides all.
    """

    def __init__(self, stated_ms: "int | None", min_ms: int, first_ms: int) -> None:
        self._stated, self._min, self._first = stated_ms, min_ms, first_ms
        self.restart()

    def restart(self) -> None:
        """Forget all that was learnt."""
        self.limit_ms = self._stated or self._first
        self._waiting_since: int | None = None
        self._burst_began: int | None = None
        self._overdue = False
        self._longest: list[int] = []
        self._longest_before: list[int] = []
        self._intervals = self._span_ms = 0

    def heard(self, now: int) -> None:
        """Note that the source spoke."""
        self._waiting_since, self._overdue = now, False
        if self._burst_began is None:
            self._burst_began = now
        elif not self._stated and since(now, self._burst_began) >= BURST_MS:
            self._learn(since(now, self._burst_began))
            self._burst_began = now

    def overdue(self, now: int) -> bool:
        """Tell whether the source is silent. It stays so until it is heard, though the ticks wrap."""
        if self._waiting_since is None:
            self._waiting_since = now
        self._overdue = self._overdue or since(now, self._waiting_since) >= self.limit_ms
        return self._overdue

    def _learn(self, interval_ms: int) -> None:
        if interval_ms > LONGEST_INTERVAL_MS:
            return
        if self._intervals >= SPAN_INTERVALS and self._span_ms >= SPAN_MS:
            self._longest_before, self._longest = self._longest, []
            self._intervals = self._span_ms = 0
        self._intervals += 1
        self._span_ms += interval_ms
        self._longest.append(interval_ms)
        self._longest = sorted(self._longest)[-2:]
        longest = sorted(self._longest + self._longest_before)
        if self._longest_before or self._intervals >= SPAN_INTERVALS:
            longest.pop()
        if self._longest_before or (self._intervals >= 2 and self._span_ms >= LEARNING_MS):
            self.limit_ms = max(self._min, longest[-1] * 5 // 2)
