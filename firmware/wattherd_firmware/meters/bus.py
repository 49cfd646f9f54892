"""Several Modbus meters on one RS-485 line or behind one TCP address, asked in turn and never waited for."""

from wattherd_firmware.meters.common import MissingReading, Ticker, since
from wattherd_firmware.meters.modbus import MAX_FRAME_BYTES, CounterQuery, PowerQuery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wattherd_firmware.meters.common import Config, Counters, Port, Report
    from wattherd_firmware.meters.modbus import RegisterQuery

TIMEOUT_MS = 500
# RTU replies carry no number, so after a time-out the line rests while a late reply passes.
REST_MS = 250


def gap_ms(baud: int) -> int:
    """Return the silence between two frames: 3.5 characters, and a margin for slow meters."""
    return 38500 // baud + 10


class BusMeter:
    def __init__(self, config: "Config") -> None:
        self.name: str = config["name"]
        self.timeout_ms: int = config.get("timeout_ms", TIMEOUT_MS)
        self.power = PowerQuery(config)
        self.counter = CounterQuery(config) if "counter" in config else None


class Bus:
    """Asks each meter for its power and then for its energy counter, and reports the two together."""

    def __init__(self, configs: "list[Config]", port: "Port", period_ms: int, counters: "Counters") -> None:
        self._meters = [BusMeter(config) for config in configs]
        self._port, self._counters = port, counters
        self._period = Ticker(period_ms)
        self._gap = gap_ms(configs[0]["baud"])
        self._tcp = "address" in configs[0]
        self._transaction = 0
        self._turn = len(configs)
        self._asked = False
        self._mark = 0
        self._rest = 0
        self._received = b""
        self._held_watts: float | None = None
        """The reading that waits while its counter is asked for."""

    def poll(self, now: int, report: "Report") -> None:
        if self._turn == len(self._meters):
            if not self._period.due(now):
                return
            self._turn = 0
        meter = self._meters[self._turn]
        counter = None if self._held_watts is None else meter.counter
        query = counter or meter.power
        value, cause = None, ""
        try:
            value = self._listen(query, meter.timeout_ms, now) if self._asked else self._ask(query, now)
        except MissingReading as missing:
            cause = missing.args[0]
        except OSError:
            cause = "port"
        if value is None and not cause:
            return
        self._asked, self._mark, self._rest = False, now, REST_MS if cause else self._gap
        if counter:
            if cause:
                counter.failed()
            self._finish(report, self._held_watts, "", None if value is None else int(value))
        elif not cause and meter.counter and meter.counter.due():
            self._held_watts = value
        else:
            self._finish(report, value, cause, None)

    def _ask(self, query: "RegisterQuery", now: int) -> "float | None":
        if since(now, self._mark) >= self._rest:
            self._port.read()
            self._transaction = (self._transaction + 1) & 0xFFFF
            self._port.write(query.tcp_request(self._transaction) if self._tcp else query.rtu_request)
            self._asked, self._mark, self._received = True, now, b""
        return None

    def _listen(self, query: "RegisterQuery", timeout_ms: int, now: int) -> "float | None":
        value = None
        data = self._port.read()
        if data:
            self._received = (self._received + data)[-MAX_FRAME_BYTES:]
            value = query.tcp_value(self._received, self._transaction) if self._tcp else query.rtu_value(self._received)
        if value is None and since(now, self._mark) >= timeout_ms:
            raise MissingReading("no-reply" if self._tcp else query.rtu_cause(self._received))
        return value

    def _finish(self, report: "Report", watts: "float | None", cause: str, energy_mwh: "int | None") -> None:
        name = self._meters[self._turn].name
        self._turn += 1
        self._held_watts = None
        self._counters[name] = energy_mwh
        report(name, watts, cause)
