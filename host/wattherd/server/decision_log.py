"""From decisions to the history's entries."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from wattherd.common.formatting import count, some
from wattherd.control.messages import Decision
from wattherd.store.records import Entry

MOST_DUTY_GROUPS = 4


class Diary:
    """Duty moves a little at every turn. It gets an entry at most once a sample, and only for whole percents."""

    def __init__(self) -> None:
        self._written: dict[str, int] = {}
        self._changed: dict[str, int] = {}
        self._last = -math.inf
        self._dry_run = False

    def entries(self, time: float, decision: Decision, dry_run: bool, sample_seconds: float) -> Iterator[Entry]:
        if dry_run != self._dry_run:
            self._written, self._changed, self._dry_run = {}, {}, dry_run
        for name in decision.stop:
            self._written.pop(name, None)
            self._changed.pop(name, None)
            yield Entry(time, "stop", name, "", decision.reasons.get(name) or decision.reason, dry_run)
        for name in decision.start:
            yield Entry(time, "start", name, "", decision.reasons.get(name) or decision.reason, dry_run)
        for name, share in decision.duty.items():
            self._changed[name] = round(share * 100)
            if self._changed[name] == self._written.get(name):
                del self._changed[name]
        if self._changed and not self._last <= time < self._last + sample_seconds:
            changed, self._changed, self._last = self._changed, {}, time
            self._written.update(changed)
            yield Entry(time, "duty", "", _duties(changed), decision.reason, dry_run)


def _duties(percents: Mapping[str, int]) -> str:
    groups = defaultdict(list)
    for name, percent in percents.items():
        groups[percent].append(name)
    if len(groups) > MOST_DUTY_GROUPS:
        return f"{count(len(percents), 'node')} to between {min(groups)}% and {max(groups)}%"
    return "; ".join(f"{some(names)} to {percent}%" for percent, names in sorted(groups.items()))
