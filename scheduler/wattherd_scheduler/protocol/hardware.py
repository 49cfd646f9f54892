"""The messages about a node's cards, its processors, and the work that it governs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from wattherd_scheduler.protocol.messages import Message, clean_amount, clean_count, clean_text

_MAX_WATTS = 1e5
_MAX_ENTRIES = 1000


@dataclass
class SetLimits(Message, kind="limits"):
    """Sets the power limits, in watts for each card and for all processors. None stands for the administrator's.

    When the lease on the duty lapses, the agent takes the safe limits.
    """

    gpu: float | None = None
    cpu: float | None = None
    safe_gpu: float | None = None
    safe_cpu: float | None = None
    speed: float = 1.0
    """The share of its full speed that limited work is reckoned to keep. Only that share counts as its run time."""
    safe_speed: float = 1.0

    def safe(self) -> SetLimits:
        """Return the order that holds once the host is gone."""
        return replace(self, gpu=self.safe_gpu, cpu=self.safe_cpu, speed=self.safe_speed)


class CardReport(NamedTuple):
    """One card. What cannot be measured is None."""

    number: int
    model: str
    memory_mb: int
    watts: float | None
    limit_watts: float | None
    """The limit that is in force, as read back from the card."""
    utilization: float
    holder: str
    """The task that has it, or under Slurm the job."""
    is_lost: bool
    fault: str


@dataclass
class HardwareReport(Message, kind="hardware"):
    """Reports once a second, from a node that has anything of the kind. Watts are means over that second."""

    cards: Sequence[CardReport] = ()
    missing_cards: int = 0
    """So many of the cards that the site file gives the node are lost or were not found."""
    gpu_range: tuple[float, float] | None = None
    """The lowest and highest limit that its cards can be given, or None unless all take one."""
    cpu_range: tuple[float, float] | None = None
    cpu_watts: float | None = None
    cpu_limit_watts: float | None = None
    cpu_fault: str = ""
    governed_busy: float | None = None
    """The share of the node that governed work would use at full duty, or None if none is governed."""
    progress: tuple[str, float] | None = None
    """A name for the node's work, and the share of it that is done, if all of it tells."""
    alarms: Sequence[str] = ()

    def sanitize(self) -> None:
        self.cards = [_card(CardReport._make(card[: len(CardReport._fields)])) for card in self.cards[:_MAX_ENTRIES]]
        self.missing_cards = clean_count(self.missing_cards, _MAX_ENTRIES)
        self.gpu_range, self.cpu_range = _range(self.gpu_range), _range(self.cpu_range)
        self.cpu_watts, self.cpu_limit_watts = _watts(self.cpu_watts), _watts(self.cpu_limit_watts)
        self.cpu_fault, self.alarms = (
            clean_text(self.cpu_fault),
            [clean_text(each) for each in self.alarms[:_MAX_ENTRIES]],
        )
        self.governed_busy = None if self.governed_busy is None else clean_amount(self.governed_busy, 1.0)
        if self.progress is not None:
            name, done = self.progress
            self.progress = clean_text(name), clean_amount(done, 1.0)

    def watts_by_holder(self) -> dict[str, float]:
        """Return what the cards of each task, or each of Slurm's jobs, draw."""
        watts: dict[str, float] = {}
        for card in self.cards:
            if card.holder and card.watts:
                watts[card.holder] = watts.get(card.holder, 0.0) + card.watts
        return watts


def _watts(value: float | None) -> float | None:
    return None if value is None else clean_amount(value, _MAX_WATTS)


def _range(pair: tuple[float, float] | None) -> tuple[float, float] | None:
    if pair is None:
        return None
    lowest, highest = sorted(max(1.0, clean_amount(each, _MAX_WATTS)) for each in pair)
    return lowest, highest


def _card(card: CardReport) -> CardReport:
    return CardReport(
        clean_count(card.number, _MAX_ENTRIES),
        clean_text(card.model)[:100],
        clean_count(card.memory_mb),
        _watts(card.watts),
        _watts(card.limit_watts),
        clean_amount(card.utilization, 1.0),
        clean_text(card.holder),
        bool(card.is_lost),
        clean_text(card.fault),
    )
