"""Shelly meters of both generations. The device is asked which it is."""

from collections.abc import Sequence
from typing import NamedTuple

from wattherd.common.formatting import count
from wattherd.meters.devices import JsonMeter
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import find, number, pick
from wattherd.site import Site, meters

# From the second generation on: a kind of component, and where its watts are. The first kind that a device has counts.
COMPONENTS = {"em": "total_act_power", "em1": "act_power", "pm1": "apower", "switch": "apower"}


class Channel(NamedTuple):
    status: object
    power_field: str
    imported_wh: float | None
    exported_wh: float | None


class NetCounter:
    """Counts the import of several channels together.

    A Shelly counts each channel alone, so one phase's solar export would not offset another's import. Here
    counter += max(0, rise of all imports - rise of all exports).
    """

    def __init__(self) -> None:
        self._before: tuple[float, float] | None = None
        self._counter_wh = 0.0

    def update(self, imported_wh: float, exported_wh: float) -> float:
        before, self._before = self._before, (imported_wh, exported_wh)
        if before is None or imported_wh < before[0] or exported_wh < before[1]:
            self._counter_wh = imported_wh
        else:
            self._counter_wh += max(0.0, (imported_wh - before[0]) - (exported_wh - before[1]))
        return self._counter_wh


class Shelly(JsonMeter):
    """Adds up all channels, unless `channel` or `phase` picks one."""

    default_user = "admin"

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec, site)
        self._modern: bool | None = None
        self._net = NetCounter()

    def read(self) -> float:
        modern, self._modern = self._modern, None  # after a failure, another device may have the address
        if modern is None:
            identity = self.endpoint.json("/shelly")
            modern = isinstance(identity, dict) and "gen" in identity
        status = self.endpoint.json("/rpc/Shelly.GetStatus" if modern else "/status")
        channels = self._chosen((self._components if modern else _meters)(status if isinstance(status, dict) else {}))
        watts = sum(map(_watts, channels))
        self._modern = modern
        return self.converter.watts(watts, counter_wh=self._counter_wh(channels))

    def _components(self, status: dict[str, object]) -> list[Channel]:
        for kind, field in COMPONENTS.items():
            ids = [n for n in range(64) if f"{kind}:{n}" in status]
            if ids and kind == "em" and (self.spec.phase or self.spec.channel is not None):
                return [_phase(status, ids[0], phase) for phase in "abc"]
            if ids:
                return [Channel(status[f"{kind}:{n}"], field, *_component_counters(status, kind, n)) for n in ids]
        return []

    def _chosen(self, channels: list[Channel]) -> list[Channel]:
        if not channels:
            raise NoReading("the device reports no power; is it a Shelly that meters?")
        index = self.spec.phase - 1 if self.spec.phase else self.spec.channel
        if index is None:
            return channels
        if index >= len(channels):
            raise NoReading(
                f"the device has {count(len(channels), 'channel')}, numbered from 0; correct channel or phase"
            )
        return [channels[index]]

    def _counter_wh(self, channels: Sequence[Channel]) -> float | None:
        imported = _total([channel.imported_wh for channel in channels])
        exported = _total([channel.exported_wh for channel in channels])
        if self.spec.scale < 0:
            imported, exported = exported, imported
        has_phases = len(channels) > 1 or channels[0].power_field == COMPONENTS["em"]
        if has_phases and imported is not None and exported is not None:
            return self._net.update(imported, exported)
        return imported


def _meters(status: dict[str, object]) -> list[Channel]:
    """List the first generation's channels. An EM counts in watt-hours, and a PM in watt-minutes."""
    listed = status.get("emeters") or status.get("meters")
    totals_per_wh = 1 if status.get("emeters") else 60
    channels = []
    for channel in listed if isinstance(listed, list) else ():
        total = find(channel, "total")
        channels.append(Channel(channel, "power", total and total / totals_per_wh, find(channel, "total_returned")))
    return channels


def _phase(status: dict[str, object], n: int, phase: str) -> Channel:
    counters = (find(status.get(f"emdata:{n}"), f"{phase}_total_act_{key}") for key in ("energy", "ret_energy"))
    return Channel(status[f"em:{n}"], f"{phase}_act_power", *counters)


def _component_counters(status: dict[str, object], kind: str, n: int) -> tuple[float | None, float | None]:
    """Return a component's imported and exported watt-hours."""
    if kind in ("em", "em1"):
        data, suffix = status.get(f"{kind}data:{n}"), "_energy" if kind == "em1" else ""
        return find(data, f"total_act{suffix}"), find(data, f"total_act_ret{suffix}")
    both_ways, exported = (find(status[f"{kind}:{n}"], f"{key}.total") for key in ("aenergy", "ret_aenergy"))
    # Rounded to the device's own digits, or the difference would waver while both counters rise.
    return both_ways and round(both_ways - (exported or 0.0), 3), exported


def _total(counters: Sequence[float | None]) -> float | None:
    return None if None in counters else sum(counter or 0.0 for counter in counters)


def _watts(channel: Channel) -> float:
    status, field = channel.status, channel.power_field
    if isinstance(status, dict) and status.get("is_valid") is False:
        raise NoReading("the Shelly marks its reading as not valid; check its current transformers")
    return pick(status, field) if isinstance(status, dict) else number(None, field)
