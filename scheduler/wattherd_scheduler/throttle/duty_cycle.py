"""When one job runs and when it sleeps. Pure: the time is passed in."""

from __future__ import annotations

import math

SLACK = 0.001
"""Edges this close together share one wake-up. The allowance makes up the difference in the next period."""


class DutyCycle:
    """One job's schedule. Each period gives it an allowance of run time, and an overdraft comes off the next.

    The lanes' turns lie end to end around the period, so the number of jobs that run never varies by more than one.
    """

    def __init__(self, period: float, now: float) -> None:
        self.running = True
        self._period = period
        self._duty = 1.0
        self._lane = 0
        self._origin = 0.0
        self._allowance = 0.0
        self._next_turn = now
        # One tuple, so that another thread reads a matching set: run time so far, as of when, and whether it grows.
        self._clock = (0.0, now, True)

    def run_seconds(self, now: float) -> float:
        total, since, running = self._clock
        return total + (max(0.0, now - since) if running else 0.0)

    def record(self, running: bool, now: float) -> None:
        """Record that the job is running, or asleep, from now on."""
        total = self.run_seconds(now)
        self._allowance -= total - self._clock[0]
        self._clock = (total, now, running)
        self.running = running

    def should_run(self, duty: float, lane: int, now: float, origin: float = 0.0) -> bool:
        """Say whether the job is to run now. The first lane's turn begins whole periods after `origin`."""
        self.record(self.running, now)
        turn = duty * self._period
        if (duty, lane, origin) != (self._duty, self._lane, self._origin) or now > self._next_turn + self._period:
            into_turn = (now - origin - lane * turn) % self._period
            self._duty, self._lane, self._origin = duty, lane, origin
            self._allowance = max(0.0, turn - into_turn)
            self._next_turn = now - into_turn + self._period
        if now >= self._next_turn - SLACK:
            self._allowance = min(max(self._allowance, -self._period), self._period) + turn
            self._next_turn += self._period
        return duty >= 1 or (duty > 0 and self._allowance > SLACK)

    def next_edge(self) -> float:
        """Return when to ask `should_run` again."""
        if not 0 < self._duty < 1:
            return math.inf
        return min(self._next_turn, self._clock[1] + self._allowance) if self.running else self._next_turn
