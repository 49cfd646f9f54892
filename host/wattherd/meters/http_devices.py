"""Meters that answer HTTP with JSON: any URL, HomeWizard, Tasmota, Home Assistant and Shelly."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from wattherd.common import http
from wattherd.common.formatting import count, duration
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import (
    MAX_REPLY_BYTES,
    UNITS,
    Converter,
    excerpt,
    find,
    now_ms,
    number,
    parse_json,
    pick,
    read_secret,
    stale_ms,
)
from wattherd.site import Site, meters
from wattherd_firmware.meters.silence import SilenceDetector

TIMEOUT_SECONDS = 3.0
_CURES = {
    401: "check user, and the secret that secret_env or secret_file names",
    403: "check the secret, and that the device's local API is switched on",
}


class Endpoint:
    """A device's web server. With a user, the secret is a password (Basic or Digest); without, a bearer token."""

    def __init__(self, url: str, timeout: float | None, user: str | None = None, secret: str | None = None) -> None:
        http.preload()
        self._url = urlsplit(url)
        self._timeout = timeout or TIMEOUT_SECONDS
        self._login = (user, secret) if user and secret else None
        self._headers = {"Accept": "application/json"}
        if secret and not user:
            self._headers["Authorization"] = f"Bearer {secret}"

    def json(self, path: str = "") -> object:
        """Return the parsed reply at `path` below the URL, or at the URL itself."""
        reply = self._get(path)
        if reply.status != 200:
            cure = _CURES.get(reply.status, "check the device" if reply.status >= 500 else "check url")
            raise NoReading(f"{self._url.netloc} answers with HTTP {reply.status}; {cure}")
        return parse_json(reply.body)

    def _get(self, path: str) -> http.HttpReply:
        parts, where = self._url, self._url.netloc
        target = parts.path.rstrip("/") + path if path else parts._replace(scheme="", netloc="", fragment="").geturl()
        url = f"{parts.scheme}://{where}" + quote(target, safe="%/?&=:;,@+*!$'()[]")
        try:
            return http.fetch(
                url, timeout=self._timeout, max_bytes=MAX_REPLY_BYTES, headers=self._headers, login=self._login
            )
        except http.HttpTimeout:
            cure = "check that it is on and on the network"
            raise NoReading(f"{where} did not answer within {self._timeout:g} s; {cure}") from None
        except http.HttpUnreachable as error:
            raise NoReading(f"{where} cannot be reached ({error}); check url, and that the device is on") from None
        except http.HttpError as error:
            raise NoReading(f"{where}: {error}; check url") from None


class JsonMeter(Converter):
    """Any URL that gives JSON, with the number at `field`. The devices below know their own path and field."""

    default_user: str | None = None

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec)
        self.secret = read_secret(spec, site)
        self.endpoint = Endpoint(str(spec.url), spec.timeout_seconds, spec.user or self.default_user, self.secret)

    def read(self) -> float:
        return self.to_watts(pick(self.endpoint.json(), self.spec.field))


class HomeWizard(JsonMeter):
    def read(self) -> float:
        field = f"active_power_l{self.spec.phase}_w" if self.spec.phase else "active_power_w"
        reply = self.endpoint.json("/api/v1/data")
        return self.to_watts(pick(reply, field), counter_wh=None if self.spec.phase else self._counter_wh(reply))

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
        return self.to_watts(pick(reply, self.spec.field or field))


class HomeAssistant(JsonMeter):
    """A sensor of Home Assistant, which keeps a sensor's last state for ever, so its age is checked."""

    MIN_SILENCE_MS, FIRST_SILENCE_MS = 15_000, 300_000

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec, site)
        self._silence = SilenceDetector(stale_ms(spec), self.MIN_SILENCE_MS, self.FIRST_SILENCE_MS)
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
            raise NoReading(f"{entity} has the unit {excerpt(unit)}; name a sensor of power or energy, or set unit")
        return self.to_watts(value, unit, changed=_time(reply.get("last_changed") or reply.get("last_updated")))

    def _check_age(self, stamp: object) -> None:
        """Time the reports by our own clock. The stamp's age counts only when it is great, as the clocks may differ."""
        if (reported := _time(stamp)) is None:
            raise NoReading(f"{self.spec.entity} has no time of its last report; check url")
        age = (datetime.now(UTC) - reported).total_seconds()
        if stamp != self._stamp:
            self._stamp = stamp
            self._silence.heard(now_ms())
        limit = self._silence.limit_ms / 1000
        oldest = self.spec.stale_seconds or max(limit, self.FIRST_SILENCE_MS / 1000)
        if age > oldest or self._silence.overdue(now_ms()):
            cure = "check its device and both clocks, or raise stale_seconds"
            raise NoReading(f"{self.spec.entity} has not reported for over {duration(limit)}; {cure}")


def _time(stamp: object) -> datetime | None:
    try:
        time = datetime.fromisoformat(str(stamp))
    except ValueError:
        return None
    return time if time.tzinfo else None


# From the second generation on: a kind of component, and where its watts are. The first kind that a device has counts.
COMPONENTS = {"em": "total_act_power", "em1": "act_power", "pm1": "apower", "switch": "apower"}


class ShellyChannel(NamedTuple):
    status: object
    power_field: str
    imported_wh: float | None
    exported_wh: float | None


class NetCounter:
    """Counts the import of several channels together.

    A Shelly counts each channel alone, so one phase's solar export would not offset another's import. Here
    counter += max(0, rise of all imports - rise of all exports).
    """

    def __init__(self) -> None:
        self._before: tuple[float, float] | None = None
        self._counter_wh = 0.0

    def update(self, imported_wh: float, exported_wh: float) -> float:
        before, self._before = self._before, (imported_wh, exported_wh)
        if before is None or imported_wh < before[0] or exported_wh < before[1]:
            self._counter_wh = imported_wh
        else:
            self._counter_wh += max(0.0, (imported_wh - before[0]) - (exported_wh - before[1]))
        return self._counter_wh


class Shelly(JsonMeter):
    """A Shelly of either generation. All its channels are added up, unless `channel` or `phase` picks one."""

    default_user = "admin"

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec, site)
        self._modern: bool | None = None
        self._net = NetCounter()

    def read(self) -> float:
        modern, self._modern = self._modern, None  # after a failure, another device may have the address
        if modern is None:
            identity = self.endpoint.json("/shelly")
            modern = isinstance(identity, dict) and "gen" in identity
        status = self.endpoint.json("/rpc/Shelly.GetStatus" if modern else "/status")
        channels = self._chosen((self._components if modern else _meters)(status if isinstance(status, dict) else {}))
        watts = sum(map(_watts, channels))
        self._modern = modern
        return self.to_watts(watts, counter_wh=self._counter_wh(channels))

    def _components(self, status: dict[str, object]) -> list[ShellyChannel]:
        for kind, field in COMPONENTS.items():
            ids = [n for n in range(64) if f"{kind}:{n}" in status]
            if ids and kind == "em" and (self.spec.phase or self.spec.channel is not None):
                return [_phase(status, ids[0], phase) for phase in "abc"]
            if ids:
                return [ShellyChannel(status[f"{kind}:{n}"], field, *_component_counters(status, kind, n)) for n in ids]
        return []

    def _chosen(self, channels: list[ShellyChannel]) -> list[ShellyChannel]:
        if not channels:
            raise NoReading("the device reports no power; is it a Shelly that meters?")
        index = self.spec.phase - 1 if self.spec.phase else self.spec.channel
        if index is None:
            return channels
        if index >= len(channels):
            raise NoReading(
                f"the device has {count(len(channels), 'channel')}, numbered from 0; correct channel or phase"
            )
        return [channels[index]]

    def _counter_wh(self, channels: Sequence[ShellyChannel]) -> float | None:
        imported = _total([channel.imported_wh for channel in channels])
        exported = _total([channel.exported_wh for channel in channels])
        if self.spec.scale < 0:
            imported, exported = exported, imported
        has_phases = len(channels) > 1 or channels[0].power_field == COMPONENTS["em"]
        if has_phases and imported is not None and exported is not None:
            return self._net.update(imported, exported)
        return imported


def _meters(status: dict[str, object]) -> list[ShellyChannel]:
    """List the first generation's channels. An EM counts in watt-hours, and a PM in watt-minutes."""
    listed = status.get("emeters") or status.get("meters")
    totals_per_wh = 1 if status.get("emeters") else 60
    channels = []
    for channel in listed if isinstance(listed, list) else ():
        total = find(channel, "total")
        channels.append(
            ShellyChannel(channel, "power", total and total / totals_per_wh, find(channel, "total_returned"))
        )
    return channels


def _phase(status: dict[str, object], n: int, phase: str) -> ShellyChannel:
    counters = (find(status.get(f"emdata:{n}"), f"{phase}_total_act_{key}") for key in ("energy", "ret_energy"))
    return ShellyChannel(status[f"em:{n}"], f"{phase}_act_power", *counters)


def _component_counters(status: dict[str, object], kind: str, n: int) -> tuple[float | None, float | None]:
    """Return a component's imported and exported watt-hours."""
    if kind in ("em", "em1"):
        data, suffix = status.get(f"{kind}data:{n}"), "_energy" if kind == "em1" else ""
        return find(data, f"total_act{suffix}"), find(data, f"total_act_ret{suffix}")
    both_ways, exported = (find(status[f"{kind}:{n}"], f"{key}.total") for key in ("aenergy", "ret_aenergy"))
    # Rounded to the device's own digits, or the difference would waver while both counters rise.
    return both_ways and round(both_ways - (exported or 0.0), 3), exported


def _total(counters: Sequence[float | None]) -> float | None:
    return None if None in counters else sum(counter or 0.0 for counter in counters)


def _watts(channel: ShellyChannel) -> float:
    status, field = channel.status, channel.power_field
    if isinstance(status, dict) and status.get("is_valid") is False:
        raise NoReading("the Shelly marks its reading as not valid; check its current transformers")
    return pick(status, field) if isinstance(status, dict) else number(None, field)
