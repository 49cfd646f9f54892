"""Warnings about a site that is well formed but cannot work as hoped."""

from collections.abc import Iterator, Sequence

import numpy as np

from wattherd.common.formatting import duration, power, some
from wattherd.control.messages import MeterFinding
from wattherd.model.describe import describe_timing
from wattherd.series import localtime
from wattherd.series.localtime import DAY, MINUTE
from wattherd.site.limits import Limit, guaranteed_seconds
from wattherd.site.meter_edit import stand_in
from wattherd.site.model import Site
from wattherd.tariffs.peaks import PeakRule

MIN_READINGS_PER_WINDOW = 6
PICO_NODES, PICO_CONNECTIONS = 32, 5


def site_warnings(site: Site, findings: Sequence[MeterFinding] = ()) -> list[str]:
    """Return the warnings. `findings` are what is known of the meters' timing."""
    warnings = [
        *_general_warnings(site),
        *_board_warnings(site),
        *(warning for limit in site.limits for warning in _limit_warnings(site, limit)),
    ]
    warnings += [warning for limit in site.limits for warning in _slow_meters(site, limit, findings)]
    return [warning[0].upper() + warning[1:] for warning in warnings]


def _general_warnings(site: Site) -> Iterator[str]:
    if not site.limits and not site.bands and not site.rules:
        yield "there are no [[limits]] and no [[bands]], so nothing holds the nodes back; add one"
    if "timezone" not in site.settings.model_fields_set and not all(limit.always for limit in site.limits):
        yield 'a limit has days or hours, which are taken as UTC; add timezone = "…" under [site]'
    yield from _bill_warnings(site)
    if site.bands and not any(band.nodes for band in site.bands):
        yield "no band allows a node, so none will ever start; raise nodes in the lowest band"
    if (placeholder := stand_in(site)) and any(group.driver == "ssh" for group in site.groups):
        yield f"meter {placeholder.name} is a stand-in, so no limit is really held; run wattherd meter add ADDRESS"
    limited = {limit.meter for limit in site.limits}
    for meter in site.meters:
        if meter.measures == "circuit" and meter.name not in limited:
            yield f'nothing uses the circuit meter {meter.name}; add a limit with meter = "{meter.name}"'
    building = [meter for meter in site.meters if meter.measures == "building"]
    for meter in building if len(building) > 1 else ():
        if meter.name in limited and not site.nodes_behind(meter):
            yield f'every node is taken to be behind {meter.name}; name those that are, with nodes = "…"'
    if driverless := [meter.name for meter in site.meters if not meter.driver and not meter.board]:
        yield f"serve cannot read {some(driverless)} (simulate and decide can do without); add a driver or a board"


def _board_warnings(site: Site) -> Iterator[str]:
    """Yield a warning for each board that is given more than a Pico can serve. The site file names no model."""
    for board in site.boards:
        cure = "if it is one, share them among more boards"
        if len(board.nodes) > PICO_NODES:
            has = f"has {len(board.nodes)} nodes"
            yield f"board {board.name} {has}, and a Pico may be too slow for over {PICO_NODES}; {cure}"
        addresses = {meter.address for meter in site.meters if meter.board == board.name and meter.address}
        if len(addresses) > PICO_CONNECTIONS:
            has = f"reads {len(addresses)} Modbus TCP addresses"
            yield f"board {board.name} {has}, and a Pico holds {PICO_CONNECTIONS} connections; {cure}"


def _bill_warnings(site: Site) -> Iterator[str]:
    """Yield a warning where the building's limits do not hold on the windows, or in the hours, that the bill has."""
    if not (site.tariff and site.tariff.demand and site.main_limit):
        return
    billed = site.tariff.demand
    alike = [
        limit
        for limit in site.building_limits
        if limit.window_minutes == billed.window_minutes and limit.rolling >= billed.rolling
    ]
    if not alike:
        limit, keys = site.main_limit, f"window_minutes = {billed.window_minutes:g}"
        tighter = 0 < limit.window_minutes < billed.window_minutes and limit.rolling >= billed.rolling
        effect = "so it holds work back for peaks that cost nothing" if tighter else "so the billed peak can exceed it"
        if not limit.window_minutes:
            effect = "so no limit is made for the billed peak"
        yield (
            f"the bill is on {PeakRule.of(site).window_words}s, unlike {limit.title}, {effect}; "
            f"write {keys}{' and rolling = true' if billed.rolling else ''} in [[limits]]"
        )
        return
    week = np.arange(0.0, 7 * DAY, MINUTE)
    guarded = np.any([localtime.covered(limit, week) for limit in alike], axis=0)
    if (localtime.covered(billed.model_copy(update={"months": ()}), week) & ~guarded).any():
        yield (
            f"the bill counts peaks {billed.hours_words or 'at all hours'}, and in some of those hours no limit on its "
            "windows applies; widen days, from and to in [[limits]]"
        )


def _limit_warnings(site: Site, limit: Limit) -> Iterator[str]:
    meter = next((meter for meter in site.meters if meter.name == limit.meter), None)
    names = limit.nodes or (meter.nodes if meter else None) or site.nodes
    groups = [site.nodes[name].group for name in names]
    standby = sum(group.idle_watts if group.always_on else group.off_watts for group in groups)
    smallest = min(group.full_watts - group.off_watts for group in groups)
    span, sample = limit.window_minutes * 60, site.settings.sample_seconds
    cure = f"raise it (for {limit.watts:g} kW, write {limit.watts * 1000:.0f})" if limit.watts else "raise it"
    if limit.watts < standby:
        yield f"{limit.title} is below the nodes' standby draw of {power(standby)}, so it cannot be held; {cure}"
    elif limit.watts < standby + smallest and not any(group.always_on for group in groups):
        yield f"{limit.title} leaves no room to boot a node, which takes {power(standby + smallest)}; {cure}"
    elif site.settings.office_max_watts is not None and limit.meter is None:
        shed = sum((g.full_watts - g.off_watts) * (g.stop_seconds + sample) for g in groups if not g.always_on)
        yield from _guarantee_warnings(limit, site.settings.office_max_watts + standby, smallest, shed, sample)
    if 0 < span < MIN_READINGS_PER_WINDOW * sample:
        cure = f"lower sample_seconds to {duration(span / MIN_READINGS_PER_WINDOW)} or less"
        yield f"{limit.title} has under {MIN_READINGS_PER_WINDOW} readings a window; {cure}"


def _slow_meters(site: Site, limit: Limit, findings: Sequence[MeterFinding]) -> Iterator[str]:
    """Yield a warning for each meter that shows a jump of the load too late for this limit."""
    mains = {meter.name for meter in site.meters if meter.measures in ("building", "office")}
    span, sample = limit.window_minutes * 60, site.settings.sample_seconds
    for finding in findings:
        name, timing = finding.name, finding.timing
        if name not in ({limit.meter} if limit.meter else mains):
            continue
        if finding.source == "assumed":
            timing = timing._replace(delay_seconds=0.0, average_seconds=0.0)
        # A jump may just miss a value, and is half shown when it fills half of the span that is averaged.
        unseen = timing.delay_seconds + max(sample, timing.refresh_seconds) + timing.average_seconds / 2
        if unseen <= 1.5 * sample:
            continue
        cause = f"meter {name} ({describe_timing(timing)}) can hide a jump of the load for {duration(round(unseen, 1))}"
        if span <= sample and site.settings.office_max_watts is None:
            yield f"{cause}, and {limit.title} can be exceeded meanwhile; use a faster meter, or set office_max_watts"
        elif sample < span < MIN_READINGS_PER_WINDOW * unseen:
            yield f"{cause}, so {limit.title} may be exceeded, or work be held back; use a faster meter"


def _guarantee_warnings(
    limit: Limit, floor_w: float, smallest: float, shed_joules: float, sample: float
) -> Iterator[str]:
    """Yield what limits the guarantee of `office_max_watts`. `floor_w` is that maximum plus the nodes' standby."""
    span, room = limit.window_minutes * 60, limit.watts - floor_w
    if span <= sample and room < smallest:
        yield f"{limit.title} leaves no room for a node above office_max_watts, so none will start; take that key out"
    elif span > sample and room < 0:
        seconds = guaranteed_seconds(limit.watts, span, floor_w, shed_joules)
        part = "the second half" if seconds == span / 2 else f"the last {duration(int(seconds))}"
        yield (
            f"office_max_watts and standby come to {power(floor_w)}, so the office alone can break {limit.title}. "
            f"It is guaranteed only if the office's load jumps in {part} of a window; for a full guarantee, raise it"
        )
    elif span > sample and room * span < shed_joules:
        yield (
            f"{limit.title} is so close to office_max_watts that not every node could be stopped within it, so only "
            f"some will run; for all, raise it to about {power(floor_w + 1.5 * shed_joules / span)}"
        )
