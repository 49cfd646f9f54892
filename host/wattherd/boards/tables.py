"""What a board is told: its configuration, which is flashed, and its table, which follows the site file."""

import ipaddress
import json
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from wattherd.boards.rules import BandRule, derive_rules
from wattherd.common.formatting import count, duration, power, some
from wattherd.meters.wiring import wire_config
from wattherd.site import Node, Site
from wattherd.site.boards import Board
from wattherd.site.meters import Meter
from wattherd_firmware import schemas, storage

MIN_SAMPLE_MS = 200


class BoardTable(NamedTuple):
    """One board's table, and what is needed to read reports that refer to it."""

    text: str
    digest: str
    nodes: tuple[str, ...]
    meters: dict[int, str]
    """The meters' names, by tag."""
    errors: tuple[str, ...]
    """The errors in the site file that keep the board from working."""

    @property
    def fits(self) -> bool:
        return len(self.meters) <= schemas.MAX_METERS and len(self.text) <= schemas.MAX_TABLE_BYTES


def build_tables(site: Site, still: bool = False, office_peak: float | None = None) -> dict[str, BoardTable]:
    """Return every board's table. A board whose table is `still` switches nothing by itself."""
    rules = derive_rules(site, office_peak)
    meters: dict[str | None, list[Meter]] = {}
    for meter in site.meters:
        if meter.driver:
            meters.setdefault(meter.board, []).append(meter)
    return {b.name: _build_table(site, b, meters.get(b.name, []), rules[b.name], still) for b in site.boards}


def table_text(table: Mapping[str, Any]) -> str:
    """Serialise a table. The same table always gives the same text, since its digest names it."""
    return json.dumps(table, separators=(",", ":"), sort_keys=True)


def _tenths(watts: float) -> int:
    return max(-schemas.MAX_TENTHS, min(schemas.MAX_TENTHS, math.floor(watts * 10 + 1e-6)))


def _kind(node: Node) -> tuple[int | str, ...]:
    group = node.group
    powers = map(_tenths, (group.off_watts, group.idle_watts, group.full_watts))
    times = (round(group.boot_seconds * 1000), round(group.stop_seconds * 1000))
    return (*powers, *times, group.max_starts_per_day, group.wake_broadcast, group.wake_port)


def _tags(meters: Sequence[Meter]) -> dict[str, int]:
    """Give each meter a short number that does not change with the table, so that kept readings still find theirs."""
    tags: dict[str, int] = {}
    for meter in meters:
        tag = zlib.crc32(meter.name.encode()) & 0xFFFF
        while tag in tags.values():
            tag = (tag + 1) & 0xFFFF
        tags[meter.name] = tag
    return tags


def _build_table(
    site: Site, board: Board, meters: Sequence[Meter], rules: Sequence[BandRule], still: bool
) -> BoardTable:
    nodes = sorted((site.nodes[name] for name in board.nodes), key=lambda node: node.group.low_priority)
    place = {node.name: n for n, node in enumerate(nodes)}
    kinds = list(dict.fromkeys(map(_kind, nodes)))
    tags = _tags(meters)
    configs = [wire_config(meter) | {"tag": tags[meter.name]} for meter in meters]
    table = {
        "sample": max(MIN_SAMPLE_MS, round(site.settings.sample_seconds * 1000)),
        "patience": round(board.host_timeout_seconds * 1000),
        "still": still,
        "kinds": kinds,
        "nodes": [
            (n.name, (n.mac or "").replace(":", ""), kinds.index(_kind(n)), not n.group.always_on) for n in nodes
        ],
        "meters": configs,
        "rules": [
            {
                "meters": [(tags[name], sign) for name, sign in rule.meters],
                "nodes": sorted(place[name] for name in rule.nodes),
                "less": sorted(place[name] for name in rule.less),
                "busy": rule.busy,
                "bands": [(_tenths(watts), count) for watts, count in rule.bands],
                "safe": rule.safe,
            }
            for rule in rules
        ],
    }
    if (
        len(table_text(table)) > schemas.MAX_TABLE_BYTES
    ):  # A board can do without its counters, but not without a table.
        for config in configs:
            config.pop("counter", None)
    text = table_text(table)
    by_tag = {tag: name for name, tag in tags.items()}
    return BoardTable(text, storage.digest(text), tuple(place), by_tag, tuple(_site_errors(nodes, meters, text)))


def _site_errors(nodes: Sequence[Node], meters: Sequence[Meter], text: str) -> Iterator[str]:
    if bare := [n.name for n in nodes if not (n.mac or n.group.always_on or n.group.driver == "local")]:
        yield f"it cannot wake {some(bare)} without a MAC address; add mac = […] to [[nodes]]"
    if len(meters) > schemas.MAX_METERS:
        yield f"it has {len(meters)} meters, and a board reads {schemas.MAX_METERS}; share them among more boards"
    if len(text) > schemas.MAX_TABLE_BYTES:
        yield f"its table is over {schemas.MAX_TABLE_BYTES:,} bytes, the limit; share its nodes among more boards"


def network_config(board: Board) -> dict[str, Any]:
    """Return a board's configuration, without key and model. The host's address is None if the site has none."""
    config: dict[str, Any] = {"name": board.name, "port": board.port}
    if not board.standalone:
        config["host"] = [board.host, board.host_port]
    if board.address:
        own = ipaddress.IPv4Interface(board.address)
        config["address"] = [str(own.ip), str(own.netmask), board.gateway or "0.0.0.0"]
    return config


def describe_setup(setup: Mapping[str, Any]) -> Iterator[str]:
    """Yield the lines that show a board's configuration and table to a person."""
    config, table = setup["config"], setup["table"]
    address = "{}, mask {}, gateway {}".format(*config["address"]) if "address" in config else "from DHCP"
    yield f"Address   {address}; nodes call it on UDP port {config['port']}"
    if "host" in config:
        host, port = config["host"]
        yield f"Host      {host or 'found when it is flashed'}, UDP port {port}"
    for meter in table["meters"]:
        yield f"Meter     {meter['name']}: {_describe_wiring(meter)}, every {duration(table['sample'] / 1000)}"
    for name, mac, _, switched in table["nodes"]:
        pairs = ":".join(mac[n : n + 2] for n in range(0, len(mac), 2))
        yield f"Node      {name}: {pairs or 'no MAC address'}{'' if switched else ', always on'}"
    alone = f"After {duration(table['patience'] / 1000)} without the host, it wakes none and keeps at most"
    if table["rules"]:
        yield f"{alone if 'host' in config else 'It runs with no host, and keeps at most'}:"
    for rule in table["rules"]:
        yield from _describe_rule(rule, table)
    yield from (f"Fault     {fault}" for fault in setup["faults"])


def _describe_wiring(meter: Mapping[str, Any]) -> str:
    unit = f" id {meter['id']}" if meter["driver"] == "modbus" else ""
    if "address" in meter:
        return "{}{} at {}:{}".format(meter["driver"], unit, *meter["address"])
    line = " at {baud} {bits}{parity}{stop_bits}".format_map(meter) if "baud" in meter else ""
    return f"{meter['driver']}{unit} on {meter['port']}{line}"


def _describe_rule(rule: Mapping[str, Any], table: Mapping[str, Any]) -> Iterator[str]:
    names = {meter["tag"]: meter["name"] for meter in table["meters"]}
    nodes = some([table["nodes"][n][0] for n in rule["nodes"]])
    if not rule["meters"]:
        yield f"  {rule['safe']} of {nodes}: the safe count, since it does not read every meter of that load"
        return
    load = " ".join(f"{'+' if sign > 0 else '−'} {names[tag]}" for tag, sign in rule["meters"]).removeprefix("+ ")
    yield f"  of {nodes}, by {load}{' less their own draw' if rule['less'] else ''}:"
    for up_to, allowed in sorted(rule["bands"]):
        yield f"    {count(allowed, 'node')} up to {power(up_to / 10)}"
    yield f"    none above that, and {rule['safe']} while a meter is silent"
