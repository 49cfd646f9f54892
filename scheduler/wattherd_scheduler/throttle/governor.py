"""Holding services and containers at a duty, in the cgroups that they have. No process is moved."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Iterable, Sequence

from wattherd_scheduler.throttle import cgroups, proc
from wattherd_scheduler.throttle.duty_cycle import DutyCycle
from wattherd_scheduler.throttle.targets import find_cgroup
from wattherd_scheduler.throttle.throttle import ThrottleError
from wattherd_scheduler.throttle.tree import validate_duty
from wattherd_scheduler.throttle.watchdog import Guard

PERIOD = 0.2
_LOOK_SECONDS = 2.0
"""A target that is not running is looked for this often."""
_THAW = """
  printf '%s\\n' "$FOLDERS" | while IFS= read -r folder; do
    if [ -e "$folder/cgroup.freeze" ]; then echo 0 > "$folder/cgroup.freeze"
    elif [ -e "$folder/freezer.state" ]; then echo THAWED > "$folder/freezer.state"
    else kill -CONT $(find "$folder" -name cgroup.procs -exec cat {} +); fi
  done
"""


class ForeignCgroup:
    """Somebody else's cgroup. It is paused by its freezer, or with signals where its hierarchy has none."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._freezer = next((f for f in cgroups.FREEZERS.values() if os.path.exists(f"{folder}/{f.file}")), None)
        self._cycle = DutyCycle(PERIOD, time.monotonic())
        self._is_paused_by_us = False

    def may_pause(self) -> bool:
        return os.access(f"{self.folder}/{self._freezer.file if self._freezer else 'cgroup.procs'}", os.W_OK)

    def pace(self, duty: float, lane: int) -> float:
        """Wake it or put it to sleep, and return when to call again."""
        runs = self._cycle.should_run(duty, lane, time.monotonic())
        if runs != self._cycle.running:
            self.switch(runs)
            self._cycle.record(runs, time.monotonic())
        return self._cycle.next_edge()

    def switch(self, runs: bool) -> None:
        """Wake it or put it to sleep. One that somebody else has frozen, as with `docker pause`, stays so."""
        with contextlib.suppress(OSError):  # it has ended
            if runs and self._is_paused_by_us:
                self._is_paused_by_us = False
                self.thaw()
            elif not runs and self._freezer:
                with open(f"{self.folder}/{self._freezer.file}", "rb") as state:
                    self._is_paused_by_us = state.read().strip() == self._freezer.thawed
                cgroups.write(f"{self.folder}/{self._freezer.file}", self._freezer.frozen)
            elif not runs:
                self._is_paused_by_us = True
                proc.send(cgroups.pids_in(self.folder), signal.SIGSTOP)

    def thaw(self) -> None:
        if self._freezer:
            cgroups.write(f"{self.folder}/{self._freezer.file}", self._freezer.thawed)
        else:
            proc.send(reversed(cgroups.pids_in(self.folder)), signal.SIGCONT)


def find_holdable(name: str) -> str | None:
    """Return what `find_cgroup` does, and raise ThrottleError too if this account may not pause it."""
    folder = find_cgroup(name)
    if folder and not ForeignCgroup(folder).may_pause():
        raise ThrottleError(f"{name} can be held only by root")
    return folder


def why_not_held(name: str) -> str:
    """Return why a target could not be held now, or an empty string."""
    try:
        return "" if find_holdable(name) else f"{name} is not running"
    except ThrottleError as error:
        return str(error)


def thaw_all(folders: Iterable[str]) -> None:
    """Wake the cgroups that a governor held when it was killed together with its guard."""
    for folder in folders:
        with contextlib.suppress(OSError):
            ForeignCgroup(folder).thaw()


class Governor:
    """Holds named targets at one duty. One thread calls `govern` and `close`, and any may call the rest."""

    def __init__(self, duty: float = 1.0) -> None:
        self.faults: list[str] = []
        """Why each target that cannot be held cannot."""
        self._duty = validate_duty(duty)
        self._found: dict[str, str] = {}
        self._held: dict[str, ForeignCgroup] = {}
        self._names: list[str] = []
        self._next_look = 0.0
        self._guard: Guard | None = None
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name="governor", daemon=True).start()

    def __enter__(self) -> Governor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def duty(self) -> float:
        return self._duty

    def set_duty(self, duty: float) -> None:
        if duty != self._duty:
            self._duty = validate_duty(duty)
            self._wake.set()

    def folders(self) -> list[str]:
        return list(self._held)

    def pids(self) -> list[int]:
        return [pid for folder in self.folders() for pid in cgroups.pids_in(folder)]

    def govern(self, names: Sequence[str]) -> None:
        """Hold these targets and no others. Call it every second or so: it finds those that have started since."""
        if list(names) != self._names or time.monotonic() >= self._next_look:
            self._names, self._next_look = list(names), time.monotonic() + _LOOK_SECONDS
            self._look()
        if self._guard:
            self._guard.keep_alive()

    def close(self) -> None:
        self._hold([])
        self._closed = True
        self._wake.set()

    def _look(self) -> None:
        found, faults = {}, []
        for name in self._names:
            known = self._found.get(name)
            try:
                if folder := known if known and cgroups.pids_in(known) else find_holdable(name):
                    found[name] = folder
            except ThrottleError as error:
                faults.append(str(error))
        self._found, self.faults = found, faults
        folders = set(found.values())
        # A cgroup inside another would sleep in its own pauses and in those of the outer one.
        self._hold(sorted(each for each in folders if not any(each.startswith(f"{outer}/") for outer in folders)))

    def _hold(self, folders: list[str]) -> None:
        if folders == self.folders():
            return
        before, self._guard = self._guard, Guard(_THAW, {"FOLDERS": "\n".join(folders)}) if folders else None
        with self._lock:
            for folder in self._held.keys() - set(folders):
                self._held[folder].switch(True)
            self._held = {folder: self._held.get(folder) or ForeignCgroup(folder) for folder in folders}
        if before:
            before.dismiss(tidy=True)
        self._wake.set()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # signals are for the program's own threads
        while not self._closed:
            self._wake.clear()
            with self._lock:
                edges = [each.pace(self._duty, lane) for lane, each in enumerate(self._held.values())]
            pause = min(edges, default=math.inf) - time.monotonic()
            self._wake.wait(None if pause == math.inf else pause)
