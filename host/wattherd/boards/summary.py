"""A board's configuration and table, as a person reads them."""

from collections.abc import Iterator, Mapping
from typing import Any

from wattherd.common.formatting import count, duration, power, some


def summary(setup: Mapping[str, Any]) -> Iterator[str]:
    config, table = setup["config"], setup["table"]
    address = "{}, mask {}, gateway {}".format(*config["address"]) if "address" in config else "from DHCP"
    yield f"Address   {address}; nodes call it on UDP port {config['port']}"
    if "host" in config:
        host, port = config["host"]
        yield f"Host      {host or 'found when it is flashed'}, UDP port {port}"
    for meter in table["meters"]:
        yield f"Meter     {meter['name']}: {_wiring(meter)}, every {duration(table['sample'] / 1000)}"
    for name, mac, _, switched in table["nodes"]:
        pairs = ":".join(mac[n : n + 2] for n in range(0, len(mac), 2))
        yield f"Node      {name}: {pairs or 'no MAC address'}{'' if switched else ', always on'}"
    alone = f"After {duration(table['patience'] / 1000)} without the host, it wakes none and keeps at most"
    if table["rules"]:
        yield f"{alone if 'host' in config else 'It runs with no host, and keeps at most'}:"
    for rule in table["rules"]:
        yield from _rule(rule, table)
    yield from (f"Fault     {fault}" for fault in setup["faults"])


def _wiring(meter: Mapping[str, Any]) -> str:
    unit = f" id {meter['id']}" if meter["driver"] == "modbus" else ""
    if "address" in meter:
        return "{}{} at {}:{}".format(meter["driver"], unit, *meter["address"])
    line = " at {baud} {bits}{parity}{stop_bits}".format_map(meter) if "baud" in meter else ""
    return f"{meter['driver']}{unit} on {meter['port']}{line}"


def _rule(rule: Mapping[str, Any], table: Mapping[str, Any]) -> Iterator[str]:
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
