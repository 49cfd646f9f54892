"""Turns a wired meter's table in the site file into the settings of its codec."""

from fractions import Fraction
from typing import Any
from urllib.parse import urlsplit

from wattherd.site.meters import Meter
from wattherd_firmware.meters.models import MODELS, describe

MODBUS_PORT = 502


def wire_config(spec: Meter) -> dict[str, Any]:
    """Return what `wattherd_firmware.meters` needs to read a Modbus, P1 or S0 meter, as plain JSON."""
    config: dict[str, Any] = describe(spec.model, spec.phase) if spec.driver == "modbus" else {"phase": spec.phase}
    if spec.driver == "sunspec":
        config = describe(None) | {"function": 3}
    config |= {"name": spec.name, "driver": spec.driver, "scale": spec.scale, "port": spec.wire}
    if spec.driver != "s0":
        config |= spec.line
    if spec.address:
        parts = urlsplit(f"tcp://{spec.address}")
        config["address"] = [parts.hostname, parts.port or MODBUS_PORT]
    stated = {
        "id": spec.id,
        "register": spec.register_address,
        "function": spec.function,
        "type": spec.type,
        "words": spec.words,
        "pulses_per_kwh": spec.pulses_per_kwh,
        "counter": _counter(spec),
        "timeout_ms": spec.timeout_seconds and round(1000 * spec.timeout_seconds),
        "stale_ms": spec.stale_seconds and round(1000 * spec.stale_seconds),
    }
    return {key: value for key, value in [*config.items(), *stated.items()] if value is not None}


def _counter(spec: Meter) -> dict[str, Any] | None:
    """Describe the counter that rises while the scaled reading is positive, if the meter has one."""
    backwards, scale = spec.scale < 0, abs(spec.scale)
    if spec.driver == "p1" and not spec.phase:
        return {"export": backwards, "ratio": _ratio(scale)}
    if spec.energy_register_address is not None and spec.energy_scale:
        return {"register": spec.energy_register_address, "type": spec.energy_type, "ratio": _ratio(spec.energy_scale)}
    if energy := MODELS.get(spec.model or "", {}).get("energy"):
        registers, index = energy["export" if backwards else "import"], spec.phase or 0
        if index < len(registers):
            return {"register": registers[index], "type": energy["type"], "ratio": _ratio(energy["wh"] * scale)}
    return None


def _ratio(wh_per_count: float) -> list[int]:
    """Return the milliwatt-hours in one count as a fraction, since a board's floats are too short for a counter."""
    return list((1000 * Fraction(wh_per_count)).limit_denominator(10**9).as_integer_ratio())
