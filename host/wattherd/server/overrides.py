"""Adds and ends overrides, and keeps them over a restart."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, field_validator

from wattherd.control.messages import Alarm
from wattherd.errors import UserError
from wattherd.model.overrides import MAX_OVERRIDES, Override, check, period, release_holds, settle_holds
from wattherd.server.loop import SYSTEM, ControlLoop
from wattherd.store.state_file import StateFile

OVERDUE_SECONDS = 30.0


class SavedOverrides(BaseModel):
    """The content of overrides.json."""

    last_id: int = 0
    overrides: tuple[Override, ...] = ()
    overdue: tuple[Override, ...] = ()
    """Those whose end was found long past, as after a jump of the clock. They return if the clock goes back."""

    @field_validator("overrides", "overdue", mode="before")
    @classmethod
    def _drop_unknown_fields(cls, stored: Any) -> Any:
        """Ignore the fields that a later release may have added, which pydantic would refuse in a NamedTuple."""
        try:
            return [{key: each[key] for key in Override._fields if key in each} for each in stored]
        except TypeError:
            return stored  # pydantic then names what is wrong with it


class OverrideStore:
    """Owns the loop's overrides. Its methods wait for the disk and the loop, so they are not for the loop's thread."""

    def __init__(self, loop: ControlLoop, data: Path) -> None:
        self._loop, self._lock = loop, threading.Lock()
        self._file = StateFile(data / "overrides.json", "the overrides")
        saved = self._file.load_model(SavedOverrides)
        self._last_id, loop.overrides = saved.last_id, saved.overrides
        self._overdue = saved.overdue
        self._is_saved = True

    def alarms(self) -> list[Alarm]:
        return self._file.alarms()

    def add(self, override: Override) -> Override:
        """Put an override into effect, and return it with its id."""
        with self._lock:
            return self._add_to(self._loop.overrides, override)

    def replace_holds(self, nodes: Sequence[str], who: str, hold: Override | None) -> Override | None:
        """End the nodes' holds that are in force and add the new one, if any, as one change: all or nothing."""
        with self._lock:
            remaining, ended = release_holds(self._loop.overrides, set(nodes), self._loop.clock.now())
            if hold:
                hold = self._add_to(remaining, hold)
            else:
                self._set(tuple(remaining))
        for each in ended:
            self._loop.audit(who, f"Ended an override: {each.title}")
        return hold

    def end(self, id: int, who: str) -> None:
        with self._lock:
            ended = next((override for override in self._loop.overrides if override.id == id), None)
            if ended is None:
                raise UserError(f"there is no override {id}; it may have ended already")
            self._set(tuple(override for override in self._loop.overrides if override is not ended))
        self._loop.audit(who, f"Ended an override: {ended.title}")

    def tick(self) -> None:
        """Drop the overrides that have run out, bring back those that had not, and try again a save that failed."""
        now = self._loop.clock.now()
        with self._lock:
            expired = [override for override in self._loop.overrides if override.end <= now]
            returned = [override for override in self._overdue if override.end > now]
            if expired or returned:
                everything = sorted({*self._loop.overrides, *self._overdue}, key=lambda override: override.id)
                overdue = tuple(each for each in everything if each.end < now - OVERDUE_SECONDS)
                self._set(tuple(each for each in everything if each.end > now), overdue[-MAX_OVERRIDES:])
            elif settle_holds(self._loop.overrides, now)[1]:  # a planned hold has begun
                self._audit_replaced(self._set_settled(self._loop.overrides, now))
            elif not self._is_saved:
                self._save()
        for override in expired:
            self._loop.audit(SYSTEM, f"An override of {override.who} ran out: {override.title}")
        for override in returned:
            self._loop.audit(SYSTEM, f"An override of {override.who} is back, as the clock went back: {override.title}")

    def _add_to(self, others: Sequence[Override], override: Override) -> Override:
        now, site = self._loop.clock.now(), self._loop.site
        check(override, site, now)
        if len(others) >= MAX_OVERRIDES:
            raise UserError(f"there are {MAX_OVERRIDES:,} overrides already, which is the limit; end some first")
        self._last_id += 1
        added = override._replace(id=self._last_id, start=max(now, override.start), nodes=tuple(override.nodes))
        replaced = self._set_settled((*others, added), now)
        remark = f" ({added.note})" if added.note else ""
        self._loop.audit(added.who, f"Set an override: {added.title} {period(added, site, now)}{remark}")
        self._audit_replaced(replaced)
        return added

    def _set_settled(self, overrides: Sequence[Override], now: float) -> list[Override]:
        """Set the overrides, less the holds that later ones replace. Return the parts that were replaced."""
        remaining, replaced = settle_holds(overrides, now)
        self._set(tuple(remaining))
        return replaced

    def _audit_replaced(self, holds: Sequence[Override]) -> None:
        for hold in holds:
            self._loop.audit(SYSTEM, f"A later hold replaced an override of {hold.who}: {hold.title}")

    def _set(self, overrides: tuple[Override, ...], overdue: tuple[Override, ...] | None = None) -> None:
        def change() -> None:
            self._loop.overrides = overrides

        self._loop.call(change)
        self._overdue = self._overdue if overdue is None else overdue
        self._save()

    def _save(self) -> None:
        overrides = [override._asdict() for override in self._loop.overrides]
        overdue = [override._asdict() for override in self._overdue]
        self._is_saved = self._file.save({"last_id": self._last_id, "overrides": overrides, "overdue": overdue})
