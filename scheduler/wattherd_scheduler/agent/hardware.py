"""The node's cards and processors, on a thread of their own, since a driver may take its time or hang."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from wattherd_scheduler.agent.cards import CardPool
from wattherd_scheduler.agent.governed import GovernedWork
from wattherd_scheduler.hardware import lease
from wattherd_scheduler.hardware.device import Card, WattRange
from wattherd_scheduler.hardware.discovery import compute_cards, find_cards
from wattherd_scheduler.hardware.limits import LimitedDevice, Processors, ranges_of
from wattherd_scheduler.hardware.processors import find_packages
from wattherd_scheduler.protocol.hardware import CardReport, HardwareReport, SetLimits
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.throttle.watchdog import Guard
from wattherd_scheduler.util.worker import Worker

_READ_SECONDS = 0.5
_REPORT_SECONDS = 0.9
_SEARCH_SECONDS = 30.0
"""Cards that are missing are looked for this often."""
BUSY_UTILIZATION = 0.2
"""A desktop's own drawing stays under this."""
_BUSY_FOR_SECONDS = 30.0
"""A card counts as busy for so long after it last was, since training pauses between its epochs."""
_SETTLE_SECONDS = 3.0
"""For so long after a task has let go of a card, the card's utilization may still be that task's."""


class NodeWork(NamedTuple):
    """What the agent knows of the node's work at one moment."""

    slurm_jobs: Mapping[int, int]
    """The Slurm job of each process."""
    progress: tuple[str, float] | None
    is_in_use: bool
    """Someone else works on the machine, whom a limit on its processors would slow too."""
    has_tasks: bool


class _Setup(NamedTuple):
    gpus: int
    is_local: bool
    """A local node shares the host's machine, of which it looks only at what the site file gives it."""
    limits_cards: bool
    limits_processors: bool
    cpu_range: WattRange | None

    @classmethod
    def of(cls, policy: NodePolicy) -> _Setup:
        return cls(policy.gpus, policy.local, policy.limits_cards, policy.limits_processors, policy.stated_cpu_range)


class NodeHardware:
    """Holds the host's limits, and reports what the devices draw. Any thread may call it."""

    def __init__(
        self,
        pool: CardPool,
        governed: GovernedWork,
        work: Callable[[], NodeWork],
        send: Callable[[HardwareReport], object],
    ) -> None:
        self.pinned = ""
        """Why a card keeps the node on, if one does."""
        self._pool, self._governed, self._work, self._send = pool, governed, work, send
        self._wanted: _Setup | None = None
        self._setup: _Setup | None = None
        self._order = SetLimits()
        self._cards: list[tuple[Card, LimitedDevice]] = []
        self._unreachable: list[str] = []
        self._processors: Processors | None = None
        self._guard: Guard | None = None
        self._ours_at: dict[int, float] = {}
        self._foreign_at: dict[int, float] = {}
        self._next_read = self._next_report = self._next_search = -math.inf
        self._has_reported = False
        self._worker = Worker("hardware", self._step, retry=_READ_SECONDS, on_stop=self._let_go)
        self._worker.start()

    def configure(self, policy: NodePolicy) -> None:
        self._pool.count, self._wanted = policy.gpus, _Setup.of(policy)
        self._next_report = -math.inf
        self._worker.wake()

    def set_limits(self, order: SetLimits) -> None:
        self._order = order
        self._worker.wake()

    def close(self) -> None:
        """Put every limit back. If a driver hangs, the guard does so once this process has ended."""
        self._worker.stop(timeout=5)

    def _step(self) -> float:
        now, wanted = time.monotonic(), self._wanted
        if wanted and wanted != self._setup:
            self._set_up(wanted, now)
        elif wanted and len(self._cards) < wanted.gpus and now >= self._next_search:
            self._find_cards(wanted, now)
        work, order = self._work(), self._order
        if (order.gpu or order.cpu) and not self._guard:
            self._guard = lease.start_guard()
        for _, card in self._cards:
            card.hold(order.gpu, now)
        if self._processors:
            self._processors.hold(None if work.is_in_use else order.cpu, now)
        if now >= self._next_read or self._next_report == -math.inf:
            self._next_read = now + _READ_SECONDS
            self._read(work, now)
        return max(0.0, self._next_read - time.monotonic())

    def _set_up(self, setup: _Setup, now: float) -> None:
        self._let_go()
        self._setup, self._next_read = setup, now
        has_cards, has_processors = setup.gpus or not setup.is_local, setup.limits_processors or not setup.is_local
        if has_cards or has_processors:
            lease.restore_abandoned()
        self._processors = Processors(
            find_packages() if has_processors else [], setup.limits_processors, setup.cpu_range
        )
        if has_cards:
            self._find_cards(setup, now)

    def _find_cards(self, setup: _Setup, now: float) -> None:
        found, self._unreachable = find_cards()
        known = {card.id: (card, limited) for card, limited in self._cards}
        self._cards = [
            known.pop(card.id) if card.id in known else (card, LimitedDevice(card, setup.limits_cards))
            for card in compute_cards(found, setup.gpus or len(found))
        ]
        self._cards += known.values()  # one that is lost keeps its lease, and is named
        self._next_search = now + _SEARCH_SECONDS

    def _let_go(self) -> None:
        for _, card in self._cards:
            card.close()
        if self._processors:
            self._processors.close()
        self._cards, self._unreachable, self._processors = [], [], None

    def _read(self, work: NodeWork, now: float) -> None:
        if self._guard:
            self._guard.keep_alive()
        if not self._processors:
            return
        self._processors.read(now)
        cards = [self._read_card(card, limited, work, now) for card, limited in self._cards]
        foreign = [index for index, time in self._foreign_at.items() if now - time < _BUSY_FOR_SECONDS]
        self.pinned = f"a program that wattherd did not start is using GPU {min(foreign)}" if foreign else ""
        if cards or self._unreachable:
            self._pool.offer([card for card, limited in self._cards if not limited.failure], foreign)
        else:
            self._pool.offer_unseen()
        if now >= self._next_report:
            self._next_report = now + _REPORT_SECONDS
            report = self._report(cards, self._processors, work)
            if report != HardwareReport([], alarms=[]) or self._has_reported or self._pool.count:
                self._has_reported = True
                self._send(report)

    def _read_card(self, card: Card, limited: LimitedDevice, work: NodeWork, now: float) -> CardReport:
        limited.read(now)
        holder = self._pool.holders.get(card.index, "")
        if not holder and (work.slurm_jobs or limited.utilization >= BUSY_UTILIZATION):
            pids = card.pids()
            holder = next((str(work.slurm_jobs[pid]) for pid in pids if pid in work.slurm_jobs), "")
            ours = self._governed.pids.union(work.slurm_jobs)
            is_foreign = not ours.issuperset(pids) if pids else not ours
            has_settled = now - self._ours_at.get(card.index, -math.inf) > _SETTLE_SECONDS
            if is_foreign and has_settled and limited.utilization >= BUSY_UTILIZATION:
                self._foreign_at[card.index] = now
        if holder or (work.has_tasks and not self._pool.count):  # where none is handed out, any task may use it
            self._ours_at[card.index] = now
        measured = limited.watts, limited.limit_watts, limited.utilization
        return CardReport(
            card.index, card.model, card.memory_mb, *measured, holder, bool(limited.failure), limited.fault
        )

    def _report(self, cards: list[CardReport], processors: Processors, work: NodeWork) -> HardwareReport:
        ranges, count = ranges_of([limited for _, limited in self._cards]), self._pool.count
        working = sum(not card.is_lost for card in cards)
        missing = max(0, count - working) if cards or self._unreachable else 0
        alarms = [*(card.fault for card in cards if card.is_lost), *self._unreachable] if missing else []
        if missing and not alarms:
            alarms = [f"the site file says gpus = {count}, and the machine has {working}"]
        return HardwareReport(
            cards=cards if count else [],
            missing_cards=missing,
            gpu_range=(max(r.lowest for r in ranges), max(r.highest for r in ranges)) if ranges else None,
            cpu_range=None if work.is_in_use else processors.range,
            cpu_watts=processors.watts,
            cpu_limit_watts=processors.limit_watts,
            cpu_fault="; ".join(each.fault for each in processors.limited if each.fault),
            governed_busy=self._governed_busy(cards) if self._governed.names else None,
            progress=work.progress if cards or processors.packages else None,
            alarms=[*dict.fromkeys(alarms), *self._governed.faults],
        )

    def _governed_busy(self, cards: list[CardReport]) -> float:
        """Return the greater of its share of the cores and its share of the cards."""
        governed = self._governed
        on_cards = sum(min(1.0, card.utilization / governed.duty) for card in cards if not card.holder)
        return min(1.0, max(governed.cores / (os.cpu_count() or 1), on_cards / max(1, len(cards))))
