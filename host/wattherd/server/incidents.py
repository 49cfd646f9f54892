"""Gathers the alarms of all parts, and logs each when it begins and when it ends."""

import logging
from collections.abc import Callable, Iterable, Mapping

from wattherd.control.messages import Alarm
from wattherd.model.snapshot import Incident

log = logging.getLogger(__name__)


class Incidents:
    def __init__(self) -> None:
        self.sources: list[Callable[[], Iterable[Alarm]]] = []
        self._standing: dict[str, Incident] = {}

    def update(self, now: float, alarms: Iterable[Alarm], causes: Mapping[str, str]) -> tuple[Incident, ...]:
        """`causes` are by key: the controller knows what is wrong, and another part may know why."""
        texts: dict[str, list[str]] = {}
        for alarm in (*alarms, *(alarm for source in self.sources for alarm in source())):
            texts.setdefault(alarm.key, []).append(alarm.text)
        for key in texts.keys() & causes.keys():
            texts[key].append(causes[key])
        before, self._standing = self._standing, {}
        for key, parts in texts.items():
            text = " ".join(part if part.endswith((".", "?")) else f"{part}." for part in parts)
            self._standing[key] = Incident(key, text, before[key].since if key in before else now)
            if key not in before:
                log.warning("%s", text)
        for key in sorted(before.keys() - texts.keys()):
            log.info("cleared: %s", before[key].text)
        return tuple(self._standing.values())
