"""Caps that come over MQTT. Each is an override, so it can only lower the draw, ends by itself and is logged."""

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wattherd.errors import UserError
from wattherd.model.overrides import Override
from wattherd.model.snapshot import Snapshot
from wattherd.mqtt.discovery import END_CAP
from wattherd.site.mqtt import Mqtt
from wattherd.site.units import parse_power

WHO = "MQTT"
"""The overrides bear this name, which no user can have."""
MAX_PAYLOAD_BYTES = 200


class CapRequest(BaseModel):
    """A cap as JSON in an MQTT message."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)
    watts: float = Field(ge=0)
    minutes: float | None = Field(default=None, gt=0)


def parse_cap(payload: bytes, table: Mqtt, now: float) -> Override | None:
    """Return the override that a message asks for, or None if it ends the cap. Raise UserError for any other."""
    text = payload[: MAX_PAYLOAD_BYTES + 1].decode(errors="replace").strip()
    if text.lower() == END_CAP:
        return None
    try:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise ValueError
        try:
            request = CapRequest.model_validate_json(text if text.startswith("{") else f'{{"watts": {text}}}')
        except ValidationError:
            request = CapRequest(watts=parse_power(text))
    except ValueError:
        cure = f'send watts, "2.5 kW", {{"watts": 2500, "minutes": 30}} or "{END_CAP}"'
        raise UserError(f"{text[:40]!r} is not a cap; {cure}") from None
    minutes = min(request.minutes or table.cap_minutes, table.cap_minutes)
    return Override("cap", WHO, now + 60 * minutes, now, request.watts)


def own_caps(snapshot: Snapshot) -> list[Override]:
    return [each for each in snapshot.overrides if each.kind == "cap" and each.who == WHO]
