"""Keeps a battery's discharge from passing for room.

A battery that holds the grid meter flat hides the load, the nodes' own too, and they would drain it. So the controller
is shown what the building's meters would read if no battery were discharging.
"""

import math
from collections.abc import Iterator

from wattherd.common.formatting import duration, power
from wattherd.control.messages import Alarm, Observation, Status
from wattherd.site import Site

MIN_SILENCE_S, SILENT_SAMPLES = 180.0, 3
"""A battery's meter is faulty after the longer of these without a reading."""


class Batteries:
    """Follows the meters that measure "battery". Charging is positive and is load like any other."""

    def __init__(self, site: Site) -> None:
        usual_s = max(MIN_SILENCE_S, SILENT_SAMPLES * site.settings.sample_seconds)
        self._patience_s = {m.name: m.stale_seconds or usual_s for m in site.meters if m.measures == "battery"}
        self._mains = [meter.name for meter in site.meters if meter.measures == "building"]
        self._discharge_w = dict.fromkeys(self._patience_s, 0.0)
        self._heard_at: dict[str, float] = {}
        self._added_w = dict.fromkeys(self._mains, 0.0)
        """What was added to each building meter's last reading."""

    def without_discharge(self, observation: Observation) -> Observation:
        """Return the observation with the last known discharge added to the building's meters, in equal parts."""
        if not self._patience_s:
            return observation
        for name in self._patience_s:
            self._heard_at[name] = min(self._heard_at.get(name, math.inf), observation.time)
            if math.isfinite(watts := observation.watts.get(name, math.nan)):
                self._discharge_w[name], self._heard_at[name] = max(0.0, -watts), observation.time
        read = [name for name in self._mains if name in observation.watts]
        self._added_w |= {name: sum(self._discharge_w.values()) / len(self._mains) for name in read}
        raised = {name: observation.watts[name] + self._added_w[name] for name in read}
        # The meters' counters lack the discharge, so they would contradict the readings.
        counters = {name: wh for name, wh in observation.energy_wh.items() if name not in self._mains}
        return observation._replace(watts={**observation.watts, **raised}, energy_wh=counters)

    def annotate(self, status: Status) -> Status:
        """Return the status with the building's watts as the grid has them, which is what the bill counts."""
        if not self._patience_s:
            return status
        added_w = sum(self._added_w.values())
        status = status._replace(alarms=(*status.alarms, *self._alarms(status.time)))
        if status.building_watts is None or status.office_watts is None:
            return status
        building_w, office_w = status.building_watts - added_w, status.office_watts - added_w
        return status._replace(building_watts=building_w, office_watts=office_w, discharge_watts=added_w)

    def _alarms(self, now: float) -> Iterator[Alarm]:
        for name, patience_s in self._patience_s.items():
            if (silence_s := now - self._heard_at.get(name, now)) > patience_s:
                effect = (
                    f"A discharge of {power(self._discharge_w[name])} is assumed, so the nodes may drain the battery."
                )
                yield Alarm(f"meter:{name}", f"Meter {name} has given no reading for {duration(silence_s)}. {effect}")
