"""The meter codecs that the board and the host share, and the readers that a board's loop polls.

    readers = open_readers(configs, wiring, period_ms, counters)
    while True:
        for reader in readers:
            reader.poll(now_ms, report)

No poll waits. Once a period, each meter causes one call: `report(name, watts, "")`, or `report(name, None, cause)` with
a key of `common.CAUSES`. `now_ms` is `ticks_ms()`, or milliseconds that never wrap. A codec is imported only if a meter
needs it, which spares the heap. During a report of watts, `counters.get(name)` is the energy counter that came with
them, in milliwatt-hours, or None.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wattherd_firmware.meters.common import Config, Counters, Reader, Wiring


def open_readers(
    configs: "list[Config]", wiring: "Wiring", period_ms: int, counters: "Counters | None" = None
) -> "list[Reader]":
    """Return a reader for each wire. Meters with the same `port` or `address` share one."""
    wires: dict[str, list[Config]] = {}
    for config in configs:
        wires.setdefault(str(config.get("address") or config["port"]), []).append(config)
    return [_reader(sharing, wiring, period_ms, {} if counters is None else counters) for sharing in wires.values()]


def _reader(configs: "list[Config]", wiring: "Wiring", period_ms: int, counters: "Counters") -> "Reader":
    first = configs[0]
    if first["driver"] == "modbus":
        from wattherd_firmware.meters.bus import Bus

        return Bus(configs, wiring.port(first), period_ms, counters)
    if first["driver"] == "p1":
        from wattherd_firmware.meters.p1 import P1Reader

        return P1Reader(configs, wiring.port(first), period_ms, counters)
    from wattherd_firmware.meters.s0 import S0Reader

    reader = S0Reader(first, period_ms)
    wiring.watch(first, reader.pulse)
    return reader
