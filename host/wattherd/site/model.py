"""The `Site`, which holds all the tables of a site file."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from wattherd.site.alerts import Alerts
from wattherd.site.boards import Board
from wattherd.site.limits import Band, Limit
from wattherd.site.meters import Meter
from wattherd.site.mqtt import Mqtt
from wattherd.site.nodes import Node, NodeGroup, nodes_of
from wattherd.site.pools import Pool
from wattherd.site.scheduler import Scheduler
from wattherd.site.settings import Settings
from wattherd.site.slurm import Slurm
from wattherd.site.table import Table
from wattherd.site.tariffs import Feed, Rule, Tariff
from wattherd.site.ups import Ups

VERSION = 1

# For each [table] and [[table]] of the file: the field of `Site` that holds it, and its model.
SINGLE_TABLES: dict[str, tuple[str, type[Table]]] = {
    "site": ("settings", Settings),
    "scheduler": ("scheduler", Scheduler),
    "slurm": ("slurm", Slurm),
    "alerts": ("alerts", Alerts),
    "tariff": ("tariff", Tariff),
    "mqtt": ("mqtt", Mqtt),
}
REPEATED_TABLES: dict[str, tuple[str, type[Table]]] = {
    "meters": ("meters", Meter),
    "limits": ("limits", Limit),
    "bands": ("bands", Band),
    "nodes": ("groups", NodeGroup),
    "boards": ("boards", Board),
    "pools": ("pools", Pool),
    "feeds": ("feeds", Feed),
    "rules": ("rules", Rule),
    "ups": ("ups", Ups),
}


@dataclass(frozen=True)
class Site:
    path: Path
    """The site file. Files that the site names are relative to its folder."""
    settings: Settings = field(default_factory=Settings)
    scheduler: Scheduler = field(default_factory=Scheduler)
    slurm: Slurm = field(default_factory=Slurm)
    alerts: Alerts = field(default_factory=Alerts)
    tariff: Tariff | None = None
    meters: tuple[Meter, ...] = ()
    limits: tuple[Limit, ...] = ()
    bands: tuple[Band, ...] = ()
    groups: tuple[NodeGroup, ...] = ()
    boards: tuple[Board, ...] = ()
    pools: tuple[Pool, ...] = ()
    feeds: tuple[Feed, ...] = ()
    rules: tuple[Rule, ...] = ()
    mqtt: Mqtt | None = None
    ups: tuple[Ups, ...] = ()

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        """Return every node by its name, in the file's order."""
        return {node.name: node for group in self.groups for node in nodes_of(group)}

    @property
    def currency(self) -> str:
        """Return the tariff's currency, which is empty if there is none."""
        return self.tariff.currency if self.tariff else ""

    def with_settings(self, **settings: object) -> "Site":
        """Return the site with other values for these keys of [site]. They are not checked."""
        return replace(self, settings=self.settings.model_copy(update=settings))

    def nodes_behind(self, meter: Meter) -> tuple[str, ...]:
        """Return the nodes that the meter names, or else those that the limits on this meter name."""
        named = (name for limit in self.limits if limit.meter == meter.name for name in limit.nodes or ())
        return meter.nodes or tuple(dict.fromkeys(named))

    def shares_seen_by(self, meter: Meter) -> dict[str, float]:
        """Return the share of each node's draw that the meter sees. Meters that add up share the unnamed nodes."""
        if meter.measures in ("office", "solar", "battery"):
            return {}
        own, is_mains = self.nodes_behind(meter), meter.measures == "building"
        if meter.measures == "circuit":
            return dict.fromkeys(own or self.nodes, 1.0)
        named = [self.nodes_behind(other) for other in self.meters if other.measures == meter.measures]
        seen_by = Counter(name for names in named for name in names)
        shares = {name: 1 / seen_by[name] if is_mains else 1.0 for name in own}
        if not own or (is_mains and all(named)):
            share = 1 / (named.count(()) or len(named))
            shares |= {name: share for name in self.nodes if name not in seen_by}
        return shares

    @cached_property
    def building_limits(self) -> tuple[Limit, ...]:
        """Return the limits on all that the building draws, and not on one phase or circuit."""
        mains = [meter.name for meter in self.meters if meter.measures == "building"]
        return tuple(limit for limit in self.limits if limit.meter is None or mains == [limit.meter])

    @cached_property
    def main_limit(self) -> Limit | None:
        """Return the limit that guards the bill, on whose windows peaks are told.

        Of the building's limits, it is one with a window, at best the bill's. Among those, one that follows the bill
        comes first, then one that applies at all hours, then the lowest.
        """
        billed = self.tariff.demand.window_minutes if self.tariff and self.tariff.demand else None

        def rank(limit: Limit) -> tuple[bool, bool, bool, bool, float]:
            minutes = limit.window_minutes
            return not minutes, minutes != billed, not limit.follow_bill, not limit.always, limit.watts

        return min(self.building_limits, key=rank, default=None)

    @property
    def max_export_watts(self) -> float:
        """Return how far below zero the office load can be: as stated, and without bound where solar is implied."""
        if self.settings.solar_max_watts is not None:
            return self.settings.solar_max_watts
        has_solar = (
            any(meter.measures == "solar" for meter in self.meters)
            or any(rule.kind == "solar" or rule.or_solar for rule in self.rules)
            or any(limit.watts == 0 and limit.always for limit in self.limits)
            or any(band.up_to_watts <= 0 for band in self.bands)
        )
        return math.inf if has_solar else 0.0

    @property
    def standby_watts(self) -> float:
        """Return the least that all the nodes can draw: off, or idle where they are always on."""
        return sum(len(g.names) * (g.idle_watts if g.always_on else g.off_watts) for g in self.groups)

    @property
    def full_watts(self) -> float:
        return sum(len(group.names) * group.full_watts for group in self.groups)
