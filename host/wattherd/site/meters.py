"""The [[meters]] table."""

import contextlib
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from wattherd.site.access import SECRET_CURE, Access, Text, Url, check_url
from wattherd.site.faults import suggest
from wattherd.site.table import Faults, Name, Names, Texts
from wattherd_firmware.meters.models import MODELS, describe
from wattherd_firmware.meters.p1 import line_settings

Driver = Literal[
    "http",
    "replay",
    "modbus",
    "p1",
    "s0",
    "shelly",
    "tasmota",
    "homewizard",
    "home-assistant",
    "mqtt",
    "command",
    "sunspec",
    "redfish",
    "snmp",
]

_SECRET = {"secret_env", "secret_file"}
_LOGIN = {"user", *_SECRET}
_TLS = {"ca_file", "fingerprint"}
_HTTP = {"timeout_seconds", *_TLS}
_LINE = {"baud", "parity", "stop_bits"}
_COUNTER = {"energy_register_address", "energy_type", "energy_scale"}
_REGISTER = {"register_address", "function", "type", "words", *_COUNTER}
# For each driver: the keys that it needs, and those that it may have.
DRIVER_KEYS: dict[str, tuple[set[str], set[str]]] = {
    "http": ({"url"}, {"field", "unit", "stale_seconds", *_HTTP, *_LOGIN}),
    "replay": ({"file"}, {"speed"}),
    "modbus": (set(), {"port", "address", "model", "id", "phase", "timeout_seconds", *_LINE, *_REGISTER}),
    "sunspec": (set(), {"port", "address", "id", "channel", "phase", "timeout_seconds", *_LINE}),
    "redfish": ({"url"}, {*_HTTP, *_LOGIN}),
    "snmp": ({"address"}, {"oid", "timeout_seconds", *_LOGIN}),
    "p1": (set(), {"port", "address", "dsmr", "phase", "stale_seconds", *_LINE}),
    "s0": ({"pulses_per_kwh"}, {"port", "stale_seconds"}),
    "shelly": ({"url"}, {"channel", "phase", *_HTTP, *_LOGIN}),
    "tasmota": ({"url"}, {"channel", "field", *_HTTP, *_LOGIN}),
    "homewizard": ({"url"}, {"phase", *_HTTP, *_SECRET}),
    "home-assistant": ({"url", "entity"}, {"unit", "stale_seconds", *_HTTP, *_SECRET}),
    "mqtt": ({"url", "topic"}, {"field", "unit", "stale_seconds", *_TLS, *_LOGIN}),
    "command": ({"command"}, {"field", "unit", "stale_seconds", "timeout_seconds"}),
}
# The drivers that a board has, and its sockets for each, the usual one first.
SOCKETS = {"modbus": ("rs485", "ttl"), "p1": ("ttl",), "s0": ("s0", "s0b")}


def _model(name: str) -> str:
    if name.lower() not in MODELS:
        raise ValueError(f"is not a known model; {suggest(name, MODELS, 'models')}")
    return name.lower()


def check_address(text: str) -> str:
    with contextlib.suppress(ValueError):
        check_url(f"tcp://{text}")
        if "/" not in text:
            return text
    raise ValueError('must be a host with an optional port, such as "192.168.1.20:502"')


def _oids(texts: tuple[str, ...]) -> tuple[str, ...]:
    if not 0 < len(texts) <= MAX_OIDS or not all(re.fullmatch(r"\.?1(\.[0-9]{1,9}){2,60}", text) for text in texts):
        raise ValueError(f'must be in numbers, as "1.3.6.1.4.1.318.1.1.12.1.16.0", or a list of up to {MAX_OIDS} such')
    return tuple(text.lstrip(".") for text in texts)


MAX_OIDS = 48
MAX_TIMING_SECONDS = {"delay_seconds": 600, "refresh_seconds": 900, "average_seconds": 900}


class Meter(Access):
    name: Name
    measures: Literal["building", "office", "nodes", "solar", "circuit", "battery"]
    nodes: Names | None = None
    """The nodes whose draw passes through this meter."""
    scale: float = 1.0
    board: Name | None = None
    driver: Driver | None = None
    delay_seconds: float | None = Field(default=None, ge=0, le=MAX_TIMING_SECONDS["delay_seconds"])
    refresh_seconds: float | None = Field(default=None, ge=0, le=MAX_TIMING_SECONDS["refresh_seconds"])
    average_seconds: float | None = Field(default=None, ge=0, le=MAX_TIMING_SECONDS["average_seconds"])
    """These three state the meter's timing. The controller learns whichever is left out."""

    url: Url | None = None
    field: Text | None = None
    unit: Literal["W", "kW", "Wh", "kWh"] | None = None
    """The unit of the number that is read. Wh and kWh mean a running total."""
    entity: Text | None = None
    topic: Text | None = None
    channel: int | None = Field(default=None, ge=0, le=63)
    phase: int | None = Field(default=None, ge=1, le=3)
    oid: Annotated[Texts, AfterValidator(_oids)] | None = None
    command: Texts | None = None
    file: Text | None = None
    speed: float = Field(default=1.0, gt=0, le=1e6)
    timeout_seconds: float | None = Field(default=None, ge=0.05, le=120)
    stale_seconds: float | None = Field(default=None, ge=0.05, le=86400)

    port: Text | None = None
    address: Annotated[Text, AfterValidator(check_address)] | None = None
    baud: int | None = Field(default=None, ge=300, le=1_000_000)
    parity: Literal["none", "even", "odd"] | None = None
    stop_bits: int | None = Field(default=None, ge=1, le=2)
    model: Annotated[str, AfterValidator(_model)] | None = None
    id: int | None = Field(default=None, ge=0, le=255)
    register_address: int | None = Field(default=None, ge=0, le=0xFFFE)
    function: int | None = Field(default=None, ge=3, le=4)
    type: Literal["int16", "uint16", "int32", "uint32", "float32"] | None = None
    words: Literal["high-first", "low-first"] | None = None
    energy_register_address: int | None = Field(default=None, ge=0, le=0xFFFE)
    energy_type: Literal["uint16", "int32", "uint32", "float32", "int64", "uint64"] | None = None
    energy_scale: float | None = Field(default=None, ge=1e-6, le=1e9)
    """The watt-hours in one count of the energy register. `scale` does not apply to it."""
    dsmr: float = Field(default=5, ge=2, le=5)
    pulses_per_kwh: float | None = Field(default=None, gt=0, le=1e6)

    def faults(self) -> Faults:
        if self.nodes and self.measures in ("office", "solar", "battery"):
            yield "nodes", f'does not apply to a meter that measures "{self.measures}"; take it out'
        if self.scale == 0:
            yield "scale", "would make every reading 0 W; give another number, or take it out"
        yield from self.access_faults(self.url)
        if self.driver is None:
            return
        yield from self._key_faults(self.driver)
        if self.board and self.driver not in SOCKETS:
            yield "board", f'cannot read a "{self.driver}" meter; take it out, and the host reads the meter'
        elif self.driver in (*SOCKETS, "sunspec"):
            yield from self._wiring_faults()
        if self.driver == "modbus":
            yield from self._modbus_faults()

    def _key_faults(self, driver: str) -> Faults:
        needed, optional = DRIVER_KEYS[driver]
        for key in sorted(needed):
            if not getattr(self, key):
                yield key, f'is missing, and the driver "{driver}" needs it; add a line {key} = …'
        of_drivers = {key for keys in DRIVER_KEYS.values() for key in keys[0] | keys[1]}
        for key in sorted((self.model_fields_set & of_drivers) - needed - optional):
            yield key, f'means nothing to the driver "{driver}"; its keys are {", ".join(sorted(needed | optional))}'
        schemes = ("mqtt", "mqtts") if driver == "mqtt" else ("http", "https")
        if self.url and urlsplit(self.url).scheme not in schemes:
            yield "url", f"must begin with {schemes[0]}:// or {schemes[1]}://"
        if driver == "home-assistant" and not (self.secret_env or self.secret_file):
            yield "secret_env", f"is missing; make a long-lived access token in Home Assistant, {SECRET_CURE}"
        if driver in ("redfish", "snmp") and self.user and not (self.secret_env or self.secret_file):
            yield "secret_env", f"is missing, and user needs its password; {SECRET_CURE}"
        if driver == "redfish" and not self.user and (self.secret_env or self.secret_file):
            yield "user", "is missing; name the BMC's account, for which one that may only read will do"
        if self.topic and set(self.topic) & set("+#\0"):
            yield "topic", "must name one topic; take out the wildcard"

    def _wiring_faults(self) -> Faults:
        if self.port and self.address:
            yield "address", "cannot be given together with port; keep the one where the meter is wired"
        elif self.board:
            yield from self._board_faults()
        elif not self.port and not self.address:
            ways = {"s0": "board or port", "sunspec": "port or address"}.get(str(self.driver), "board, port or address")
            yield "port", f'is missing; say where the meter is wired with {ways}, such as port = "/dev/ttyUSB0"'
        elif self.driver == "p1" and self.address and not urlsplit(f"tcp://{self.address}").port:
            yield "address", f'needs the port of the P1 gateway, such as "{self.address}:23"'

    def _board_faults(self) -> Faults:
        sockets = SOCKETS[str(self.driver)]
        if self.port and self.port not in sockets:
            yield "port", f"is not a socket of a board for this driver; write {' or '.join(sockets)}, or take it out"
        if self.address and self.driver == "p1":
            yield "address", "is for a P1 gateway that the host reads; take out board or address"
        elif self.address and not re.fullmatch(r"\d+(\.\d+){3}(:\d+)?", self.address):
            yield "address", 'must be in numbers for a board, which looks up no names: "192.168.1.20:502"'

    def _modbus_faults(self) -> Faults:
        if self.model:
            for key in sorted(self.model_fields_set & _REGISTER):
                yield key, "is given by the model; take out one of the two"
        elif self.register_address is None:
            yield "model", f"is missing; give one of {', '.join(MODELS)}, or describe the meter with register_address"
        elif not self.type:
            yield "type", 'is missing; say what the register holds, such as "int16" or "float32"'
        if not self.model and (stated := self.model_fields_set & _COUNTER):
            for key in sorted(_COUNTER - stated):
                yield key, f"is missing, and an energy counter needs it; add it, or take out {min(stated)}"
        if self.phase and "phases" not in MODELS.get(self.model or "", {}):
            yield "phase", "needs a three-phase model; take it out"
        if self.id == 0 and not self.address:
            yield "id", "is the broadcast address, which no meter answers; give the id on the meter's display"

    @property
    def wire(self) -> str | None:
        """Return the serial port or the board's socket to which the meter is wired."""
        if self.port or self.address or not self.board or self.driver not in SOCKETS:
            return self.port
        return str(MODELS.get(self.model or "", {}).get("port", SOCKETS[self.driver][0]))

    @property
    def line(self) -> dict[str, Any]:
        """Return the settings of the serial line: those that the table states, and else the driver's or the model's."""
        usual = line_settings(int(self.dsmr)) if self.driver == "p1" else describe(self.model)
        stated = {"baud": self.baud, "parity": self.parity and self.parity[0].upper(), "stop_bits": self.stop_bits}
        return {key: stated.get(key) or usual[key] for key in ("baud", "bits", "parity", "stop_bits")}
