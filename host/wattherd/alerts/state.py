"""Which incidents are open, and what each channel has yet to send. It uses no clock, socket or disk."""

from collections.abc import Collection, Iterable
from typing import Literal

from pydantic import BaseModel, Field

from wattherd.model.snapshot import Incident, headline

VERSION = 1
MAX_WAITING = 20_000
"""So many events are kept for a channel that is down. Past that, the oldest go."""


class AlertEvent(BaseModel):
    """The beginning or the end of an incident. The webhook sends these fields."""

    incident: str
    """This id is the same when the incident clears, so that a receiver can pair the events and drop repeats."""
    state: Literal["raised", "cleared", "test"]
    key: str
    text: str
    since: float
    time: float

    def cleared(self, time: float) -> "AlertEvent":
        """Return the event that ends the incident which this one raised."""
        return self.model_copy(update={"state": "cleared", "time": time, "text": headline(self.text)})


class SavedVersion(BaseModel):
    """The one field that alerts.json has in every version."""

    version: int


class AlertState(SavedVersion):
    """The content of alerts.json."""

    version: int = VERSION
    open: dict[str, AlertEvent] = {}
    quiet_since: dict[str, float] = Field(default={}, exclude=True)
    """When the alarm of an open incident went away. It is not saved, so a restart begins the wait again."""
    waiting: dict[str, list[AlertEvent]] = {}
    """The events that are yet to be sent, by channel."""

    def update(self, now: float, alarms: Iterable[Incident], channels: Collection[str], clear_seconds: float) -> bool:
        """Raise and clear incidents by the present alarms, and return whether there is a change to save."""
        standing = {alarm.key: alarm for alarm in alarms}
        open_before = list(self.open.values())  # a new channel is told of these too
        self.quiet_since = {key: min(self.quiet_since.get(key, now), now) for key in self.open if key not in standing}
        events = [
            self.open.pop(key).cleared(quiet) for key, quiet in self.quiet_since.items() if now - quiet >= clear_seconds
        ]
        for key, alarm in standing.items():
            if key not in self.open:
                self.open[key] = AlertEvent(
                    incident=f"{key}@{now:.3f}", state="raised", key=key, text=alarm.text, since=alarm.since, time=now
                )
                events.append(self.open[key])
        changed = bool(events) or set(channels) != set(self.waiting)
        self.waiting = {name: [*self.waiting.get(name, open_before), *events][-MAX_WAITING:] for name in channels}
        return changed
