"""Sheds the nodes while a UPS is on battery."""

import math
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from wattherd.control.messages import Alarm, Cap
from wattherd.meters import NoReading
from wattherd.model.interfaces import Commit
from wattherd.site import Site
from wattherd.site.ups import Ups

POLL_SECONDS = 1.0
UNKNOWN_SECONDS = 15.0
"""A UPS whose state has been unknown for this long raises an alarm."""


class UpsState(NamedTuple):
    """What is known of one UPS. Times are on the monotonic clock. With no news, it stays as it was last seen."""

    on_battery_since: float | None = None
    is_shedding: bool = False
    resume_at: float = math.inf
    failing_since: float = math.inf
    failure: str = ""

    def after(self, ups: Ups, flags: Collection[str], now: float) -> "UpsState":
        """Return the state that follows these words of `ups.status`."""
        # A UPS that tests its battery has mains to fall back on. FSD says that it is about to cut the power.
        is_low = "LB" in flags or "FSD" in flags
        if "FSD" in flags or ("OB" in flags and ("CAL" not in flags or is_low)):
            since = now if self.on_battery_since is None else self.on_battery_since
            return UpsState(since, self.is_shedding or is_low or now - since >= ups.ride_through_seconds)
        resume_at = now + ups.resume_seconds if is_low else min(self.resume_at, now + ups.resume_seconds)
        if self.is_shedding and (is_low or now < resume_at):
            return UpsState(None, True, resume_at)
        return UpsState()

    def after_failure(self, cause: str, now: float) -> "UpsState":
        """Return the state after a failed read. A UPS that is lost while on battery may be empty, so it sheds."""
        is_shedding = self.is_shedding or self.on_battery_since is not None
        return self._replace(is_shedding=is_shedding, failing_since=min(self.failing_since, now), failure=cause)

    def reason(self, ups: Ups) -> str:
        on_battery = self.on_battery_since is not None
        return f"UPS {ups.name} {'is on battery' if on_battery else 'has just been on battery'}"


class UpsWatch:
    """Polls each UPS in a thread of its own. A changed site file keeps what is known of those that stay."""

    def __init__(self, site: Site) -> None:
        self._states: dict[str, UpsState] = {}
        self._watched: tuple[Ups, ...] = ()
        self._stopped = threading.Event()
        self._watch(site.ups)

    def caps(self) -> tuple[Cap, ...]:
        return tuple(Cap(0.0, state.reason(ups)) for ups, state in self._known() if state.is_shedding)

    def alarms(self) -> Sequence[Alarm]:
        alarms, now = [], time.monotonic()
        for ups, state in self._known():
            if state.is_shedding and state.on_battery_since is not None:
                text = f"UPS {ups.name} is on battery. The nodes are shed until its mains is back."
                alarms.append(Alarm(f"ups:{ups.title}", text))
            if now - state.failing_since >= UNKNOWN_SECONDS:
                effect = "The nodes stay shed until it is known." if state.is_shedding else "An outage would go unseen."
                text = f"The state of UPS {ups.title} is not known: {state.failure}. {effect}"
                alarms.append(Alarm(f"ups-unknown:{ups.title}", text))
        return alarms

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        return partial(self._watch, site.ups)

    def close(self) -> None:
        self._stopped.set()

    def _known(self) -> list[tuple[Ups, UpsState]]:
        return [(ups, self._states[ups.title]) for ups in self._watched]

    def _watch(self, tables: tuple[Ups, ...]) -> None:
        if tables == self._watched:
            return
        self._stopped.set()
        self._stopped = threading.Event()
        self._states = {ups.title: self._states.get(ups.title, UpsState()) for ups in tables}
        self._watched = tables
        for ups in tables:
            arguments = (ups, self._states, self._stopped)
            threading.Thread(target=_poll, args=arguments, name=f"ups {ups.name}", daemon=True).start()


def _poll(ups: Ups, states: dict[str, UpsState], stopped: threading.Event) -> None:
    from wattherd.meters.nut import read_flags  # asyncio is heavy, and few sites have a UPS

    while not stopped.is_set():
        try:
            states[ups.title] = states[ups.title].after(ups, read_flags(ups), time.monotonic())
        except NoReading as missing:
            states[ups.title] = states[ups.title].after_failure(str(missing), time.monotonic())
        stopped.wait(POLL_SECONDS)
