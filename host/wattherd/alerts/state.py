"""Which incidents are open, and who has yet to hear of what. No clock, socket or disk."""

from collections.abc import Collection, Iterable
from typing import Literal

from pydantic import BaseModel

from wattherd.model.snapshot import Incident

VERSION = 1
MAX_WAITING = 20_000
"""Events kept for a channel that is down. Past that, the oldest go."""


class AlertEvent(BaseModel):
    incident: str
    """The same when it is raised and when it clears, so that a receiver can pair them and drop repeats."""
    state: Literal["raised", "cleared", "test"]
    key: str
    text: str
    since: float
    time: float


class AlertState(BaseModel):
    version: int = VERSION
    open: dict[str, AlertEvent] = {}
    quiet_since: dict[str, float] = {}
    """For open incidents whose alarm has gone: since when."""
    waiting: dict[str, list[AlertEvent]] = {}
    """By channel."""

    def update(self, now: float, alarms: Iterable[Incident], channels: Collection[str], clear_seconds: float) -> bool:
        """Take the alarms that stand now. True if the ledger has changed in a way that a restart must know."""
        standing = {alarm.key: alarm for alarm in alarms}
        told = list(self.open.values())
        self.quiet_since = {key: min(self.quiet_since.get(key, now), now) for key in self.open if key not in standing}
        events = [
            self.open.pop(key).model_copy(update={"state": "cleared", "time": quiet})
            for key, quiet in self.quiet_since.items()
            if now - quiet >= clear_seconds
        ]
        for key, (_, text, since) in standing.items():
            if key not in self.open:
                name = f"{key}@{now:.3f}"
                self.open[key] = AlertEvent(incident=name, state="raised", key=key, text=text, since=since, time=now)
                events.append(self.open[key])
        changed = bool(events) or set(channels) != set(self.waiting)
        self.waiting = {name: [*self.waiting.get(name, told), *events][-MAX_WAITING:] for name in channels}
        return changed
