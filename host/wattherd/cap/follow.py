"""The loop of `wattherd cap`."""

import contextlib
import time
from collections import deque
from collections.abc import Generator, Mapping
from typing import NamedTuple

from wattherd.cap.budget import Budget, MeterBudget, one_node_site
from wattherd.cap.machine import CappedMachine, DeviceState
from wattherd.meters import Poller, Reading

TURN_SECONDS = 0.5
FIRST_READING_SECONDS = 0.2
"""An energy counter gives watts only from its second reading."""


class CapState(NamedTuple):
    """How things stand after one turn. The fields are the keys of `cap --json`."""

    time: float
    watts: float
    budget_watts: float
    reason: str
    devices: list[DeviceState]
    notes: list[str]


def follow(limit_w: float, meter: Mapping[str, object] | None) -> Generator[CapState, None, None]:
    """Hold the devices to `limit_w`, or with a meter's keys hold that meter to it. The caller waits between turns.

    Closing the generator puts every limit back.
    """
    with contextlib.ExitStack() as stack:
        machine = stack.enter_context(contextlib.closing(CappedMachine(time.monotonic())))
        readings: deque[Reading] = deque(maxlen=1)
        metered, meter_error = None, ""
        if meter is not None:
            site = one_node_site(limit_w, machine.full_w, meter)
            metered = MeterBudget(site)
            stack.enter_context(contextlib.closing(Poller(site, readings.append))).start()
        machine.read(time.monotonic())
        time.sleep(FIRST_READING_SECONDS)
        while True:
            machine.read(time.monotonic())
            now, budget = time.time(), Budget(limit_w, "")
            if metered:
                reading = readings.pop() if readings else None
                meter_error = reading.cause if reading else meter_error
                metered.note_own(now, machine.watts)
                budget = metered.decide(now, reading.watts if reading else None)
            is_out_of_reach = machine.is_at_lowest() and machine.watts > budget.watts
            expected_w = machine.hold(budget.watts, time.monotonic())
            if metered:
                metered.note_own(now, expected_w)
            notes = [*machine.unreachable, *([f"the meter cannot be read: {meter_error}"] if meter_error else [])]
            if is_out_of_reach:
                notes.append("every limit is at its lowest, and that is over the budget")
            yield CapState(now, round(machine.watts, 1), round(budget.watts, 1), budget.reason, machine.states(), notes)
