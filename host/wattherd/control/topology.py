"""From the site's meters and limits to meter monitors and zones."""

import math
from collections.abc import Iterable, Sequence

from wattherd.control.metered_draw import MeteredDraw
from wattherd.control.meters import MeterMonitor
from wattherd.control.nodes import NodeClass
from wattherd.control.power_model import PowerModel
from wattherd.control.zone import Source, Zone
from wattherd.site import Site
from wattherd.site.limits import Limit
from wattherd.site.meters import Meter


class Topology:
    """Knows which nodes each meter sees, and which meters tell each zone's load."""

    def __init__(self, site: Site, model: PowerModel) -> None:
        self._site, self._model, self._classes = site, model, list(model.classes)
        self._class_of = {name: each for each in model.classes for name in each.names}
        stated_w = [*(limit.watts for limit in site.limits), *(abs(band.up_to_watts) for band in site.bands)]
        self._size_w = max([site.full_watts, site.settings.office_max_watts or 0.0, *stated_w])
        self.meters: list[MeterMonitor] = []
        self.zones: dict[str, Zone] = {}
        mains, chassis = self._adding_up("building"), self._adding_up("nodes")
        office, solar = (
            [self._monitor(meter, {}) for meter in site.meters if meter.measures == measures]
            for measures in ("office", "solar")
        )
        for meter in (*office, *solar):
            meter.peers = [each for each in (*mains, *chassis) if each.shares]
        sources = [source for source in (Source(mains), Source(office, [*solar, *chassis])) if source.needed]
        self.building = self._zone("building", self._classes, sources, site.settings.office_max_watts)
        self.whole_building = [self.building]
        """The zones that draw what the building does, and so share its history."""
        self.office = self.building
        """Bands read the office load here."""
        if office and site.bands and (mains or chassis):
            self.office = self._zone("office", [], [Source(office, solar), *sources])

    def zone_of(self, limit: Limit) -> Zone:
        """Return the zone that a limit applies to, and make it if it is new."""
        if limit.meter is None:
            return self.building
        meter = next(meter for meter in self._site.meters if meter.name == limit.meter)
        names = limit.nodes or meter.nodes
        classes = self._classes_of(names) if names else self._classes
        key = f"{meter.name}:{','.join(each.names[0] for each in classes)}"
        if key in self.zones:
            return self.zones[key]
        monitor = next((each for each in self.meters if each.name == meter.name), None)
        shares = {} if meter.measures == "office" else dict.fromkeys(classes, 1.0)
        if monitor is None or monitor.shares != shares:
            is_first = monitor is None
            monitor = self._monitor(meter, shares)
            monitor.learner.teaches = is_first and bool(names)
        mains = [other.name for other in self._site.meters if other.measures in ("building", "office")]
        if mains != [meter.name]:
            return self._zone(key, classes, [Source([monitor])])
        zone = self._zone(key, classes, [Source([monitor])], self._site.settings.office_max_watts)
        if classes == self._classes:
            self.whole_building.append(zone)
        return zone

    def _zone(self, key: str, classes: list[NodeClass], sources: Sequence[Source], max_w: float | None = None) -> Zone:
        settings = self._site.settings
        self.zones[key] = Zone(self._model, classes, sources, settings.sample_seconds, settings.zone, max_w)
        return self.zones[key]

    def _adding_up(self, measures: str) -> list[MeterMonitor]:
        """Monitor meters that add up. Nodes that no meter names are spread evenly over the meters that name none."""
        meters = [meter for meter in self._site.meters if meter.measures == measures]
        named = {meter.name: self._classes_of(self._site.nodes_behind(meter)) for meter in meters}
        seen_by = dict.fromkeys(self._classes, 0)
        for classes in named.values():
            for each in classes:
                seen_by[each] += 1
        others = [name for name in named if not named[name]] or (list(named) if measures == "building" else [])
        spread = {each: 1 / len(others) for each in self._classes if others and not seen_by[each]}
        monitors = []
        for meter in meters:
            shares = {each: 1 / seen_by[each] if measures == "building" else 1.0 for each in named[meter.name]}
            monitors.append(self._monitor(meter, shares | spread if meter.name in others else shares))
        return monitors

    def _classes_of(self, names: Iterable[str]) -> list[NodeClass]:
        return list(dict.fromkeys(self._class_of[name] for name in names))

    def _monitor(self, meter: Meter, shares: dict[NodeClass, float]) -> MeterMonitor:
        sample_s = self._site.settings.sample_seconds
        max_export_w = {"solar": math.inf, "nodes": 0.0}.get(meter.measures, self._site.max_export_watts)
        monitor = MeterMonitor(meter, MeteredDraw(shares, self._model, sample_s), sample_s, self._size_w, max_export_w)
        self.meters.append(monitor)
        return monitor
