"""Meters that answer HTTP with JSON."""

from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from wattherd.common.formatting import duration
from wattherd.meters.fetch import Endpoint
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import UNITS, Converter, find, now_ms, number, pick, secret, shown, stale_ms
from wattherd.site import Site, meters
from wattherd_firmware.meters.silence import Silence


class JsonMeter:
    """Any URL that gives JSON, with the number at `field`. The devices below know their own path and field."""

    default_user: str | None = None

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        self.spec = spec
        self.secret = secret(spec, site)
        self.endpoint = Endpoint(str(spec.url), spec.timeout_seconds, spec.user or self.default_user, self.secret)
        self.converter = Converter(spec)

    @property
    def energy_wh(self) -> float | None:
        return self.converter.energy_wh

    def read(self) -> float:
        return self.converter.watts(pick(self.endpoint.json(), self.spec.field))

    def close(self) -> None:
        pass


class HomeWizard(JsonMeter):
    def read(self) -> float:
        field = f"active_power_l{self.spec.phase}_w" if self.spec.phase else "active_power_w"
        reply = self.endpoint.json("/api/v1/data")
        return self.converter.watts(pick(reply, field), counter_wh=None if self.spec.phase else self._counter_wh(reply))

    def _counter_wh(self, reply: object) -> float | None:
        """Return the total, or the sum of the tariffs, which is all that older firmware gives."""
        stem = "total_power_export" if self.spec.scale < 0 else "total_power_import"
        keys = [f"{stem}_kwh"]
        if isinstance(reply, dict) and keys[0] not in reply:
            keys = [key for tariff in "1234" if (key := f"{stem}_t{tariff}_kwh") in reply]
        found = [kwh for key in keys if (kwh := find(reply, key)) is not None]
        return 1000 * sum(found) if found and len(found) == len(keys) else None


class Tasmota(JsonMeter):
    default_user = "admin"

    def read(self) -> float:
        login = {"user": self.spec.user or self.default_user, "password": self.secret} if self.secret else {}
        reply = self.endpoint.json("/cm?" + urlencode({**login, "cmnd": "Status 8"}, quote_via=quote))
        match reply:
            case {"WARNING": _}:
                raise NoReading("Tasmota wants a login; check user, and the secret that secret_env names")
            case {"StatusSNS": {"ENERGY": {"Power": list()}}}:
                field = f"StatusSNS.ENERGY.Power.{'*' if self.spec.channel is None else self.spec.channel}"
            case _:
                field = "StatusSNS.ENERGY.Power" + (f".{self.spec.channel}" if self.spec.channel else "")
        return self.converter.watts(pick(reply, self.spec.field or field))


class HomeAssistant(JsonMeter):
    """Home Assistant keeps a sensor's last state for ever, so its age is checked."""

    LEAST_SILENCE_MS, FIRST_SILENCE_MS = 15_000, 300_000

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec, site)
        self._silence = Silence(stale_ms(spec), self.LEAST_SILENCE_MS, self.FIRST_SILENCE_MS)
        self._stamp: object = None

    def read(self) -> float:
        entity = str(self.spec.entity)
        reply = self.endpoint.json(f"/api/states/{quote(entity, safe='')}")
        if not isinstance(reply, dict):
            raise NoReading("the reply is not a state of Home Assistant; check url")
        value = number(reply.get("state"), entity)
        self._check_age(reply.get("last_reported") or reply.get("last_updated"))
        attributes = reply.get("attributes")
        unit = self.spec.unit or (attributes.get("unit_of_measurement") if isinstance(attributes, dict) else None)
        if not isinstance(unit, str) or unit not in UNITS:
            raise NoReading(f"{entity} has the unit {shown(unit)}; name a sensor of power or energy, or set unit")
        return self.converter.watts(value, unit, changed=_time(reply.get("last_changed") or reply.get("last_updated")))

    def _check_age(self, stamp: object) -> None:
        """Time the reports by our own clock. The stamp's age counts only when it is great, as the clocks may differ."""
        if (reported := _time(stamp)) is None:
            raise NoReading(f"{self.spec.entity} has no time of its last report; check url")
        age = (datetime.now(UTC) - reported).total_seconds()
        if stamp != self._stamp:
            self._stamp = stamp
            self._silence.heard(now_ms())
        most = self._silence.limit_ms / 1000
        oldest = self.spec.stale_seconds or max(most, self.FIRST_SILENCE_MS / 1000)
        if age > oldest or self._silence.overdue(now_ms()):
            cure = "check its device and both clocks, or raise stale_seconds"
            raise NoReading(f"{self.spec.entity} has not reported for over {duration(most)}; {cure}")


def _time(stamp: object) -> datetime | None:
    try:
        time = datetime.fromisoformat(str(stamp))
    except ValueError:
        return None
    return time if time.tzinfo else None
