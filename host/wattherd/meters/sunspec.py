"""SunSpec meters and inverters, which describe their own Modbus registers as a chain of numbered models."""

import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from wattherd.common.formatting import count
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import explain
from wattherd.meters.wired import ModbusLink
from wattherd.site import Site, meters
from wattherd_firmware.meters.common import MissingReading
from wattherd_firmware.meters.modbus import PowerQuery, RegisterQuery

BASE_REGISTERS = (40000, 50000, 0)
MARKER = int.from_bytes(b"SunS")
END_OF_CHAIN = 0xFFFF
MAX_MODELS = 64
MAX_SCALE_EXPONENT = 10


class ModelLayout(NamedTuple):
    """Where a model has its watts, counted in registers from its header."""

    is_meter: bool
    watts: int
    exponent: int | None
    """The power of ten by which the watts are scaled, or None if they are a float. A meter's phases lie between."""


LAYOUTS = {
    **dict.fromkeys((101, 102, 103), ModelLayout(False, 14, 15)),
    **dict.fromkeys((111, 112, 113), ModelLayout(False, 22, None)),
    **dict.fromkeys((201, 202, 203, 204), ModelLayout(True, 18, 22)),
    **dict.fromkeys((211, 212, 213, 214), ModelLayout(True, 28, None)),
}


class HeaderQuery(RegisterQuery):
    """Asks for two registers as one number: the marker, or a model's number and length."""

    def __init__(self, config: Mapping[str, Any], register: int) -> None:
        super().__init__(dict(config), register, "uint32")
        self._no_values = ()

    def _decode(self, raw: bytes) -> int:
        return int.from_bytes(raw)


class ScaledQuery(RegisterQuery):
    """Asks for the watts and their exponent in one request, since a device may change the two together."""

    def __init__(self, config: Mapping[str, Any], watts: int, exponent: int) -> None:
        super().__init__({**config, "block": (watts, exponent - watts + 1)}, watts, "int16")
        self._width = exponent - watts + 1
        self._scale: float = config["scale"]

    def _decode(self, raw: bytes) -> float:
        value, exponent = struct.unpack(">hh", raw[:2] + raw[-2:])
        if abs(exponent) > MAX_SCALE_EXPONENT:
            raise MissingReading("no-value")
        return float(value * 10.0**exponent * self._scale)


def find_models(link: ModbusLink) -> list[tuple[int, ModelLayout]]:
    """Return the header's register and the layout of each model that has watts. Raise `NoReading` if not SunSpec."""
    for base in BASE_REGISTERS:
        try:
            if link.ask(HeaderQuery(link.config, base)) == MARKER:
                break
        except MissingReading as missing:
            if missing.args[0] != "refused":
                raise
    else:
        raise NoReading("the device has no SunSpec registers; check id, and that SunSpec is switched on")
    return [(register, LAYOUTS[model]) for register, model in _chain(link, base + 2) if model in LAYOUTS]


def _chain(link: ModbusLink, register: int) -> Iterator[tuple[int, int]]:
    for _ in range(MAX_MODELS):
        try:
            model, length = divmod(int(link.ask(HeaderQuery(link.config, register))), 0x10000)
        except MissingReading as missing:
            if missing.args[0] == "refused":  # some devices end their chain with no mark
                return
            raise
        if model in (0, END_OF_CHAIN) or register + 2 + length > 0xFFFE:
            return
        yield register, model
        register += 2 + length


class SunSpecMeter:
    """Reads a device's meter model. One that measures solar is read by its inverter model, if it has one."""

    energy_wh = None

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        self._spec, self._link = spec, ModbusLink(spec)
        self._header: tuple[HeaderQuery, float] | None = None
        self._query: RegisterQuery | None = None

    def read(self) -> float:
        query, self._query = self._query, None  # after a failure, the chain is walked again
        try:
            # A change of the device's settings moves its models, and the old registers would still give numbers.
            if query is None or self._header is None or self._link.ask(self._header[0]) != self._header[1]:
                query = self._find_query()
            watts = self._link.ask(query)
        except MissingReading as missing:
            raise explain(missing) from None
        self._query = query
        return watts

    def close(self) -> None:
        self._link.close()

    def _find_query(self) -> RegisterQuery:
        register, layout = self._choose(find_models(self._link))
        config, phase = self._link.config, self._spec.phase or 0
        if phase and not layout.is_meter:
            raise NoReading("an inverter gives no watts by phase; take phase out")
        header = HeaderQuery(config, register)
        self._header = header, self._link.ask(header)
        if layout.exponent is None:
            return PowerQuery(config | {"register": register + layout.watts + 2 * phase})
        return ScaledQuery(config, register + layout.watts + phase, register + layout.exponent)

    def _choose(self, models: list[tuple[int, ModelLayout]]) -> tuple[int, ModelLayout]:
        chosen = [model for model in models if model[1].is_meter]
        if self._spec.measures == "solar":
            chosen = [model for model in models if not model[1].is_meter] or chosen
        if not chosen:
            cure = 'for an inverter, write measures = "solar"; its meter may have another id, such as 200 or 240'
            raise NoReading(f"the device has no SunSpec meter; {cure}")
        if (self._spec.channel or 0) >= len(chosen):
            raise NoReading(f"the device has {count(len(chosen), 'meter')}, numbered from 0; correct channel")
        return chosen[self._spec.channel or 0]
