"""Meters that answer HTTP with JSON: any URL, HomeWizard, Tasmota, Home Assistant and Shelly."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from wattherd.common.formatting import count, duration, power, some
from wattherd.meters.endpoint import BadStatus, Endpoint, HungUp, shared_endpoint
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import UNITS, Converter, excerpt, find, number, pick, read_credentials
from wattherd.site import Site, meters


class JsonMeter(Converter):
    """Any URL that gives JSON, with the number at `field`. The devices below know their own path and field."""

    default_user: str | None = None

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec)
        credentials = read_credentials(spec, site)
        self.user, self.secret = spec.user or self.default_user, credentials.secret
        endpoint = Endpoint(str(spec.url), spec.timeout_seconds, credentials._replace(user=self.user), self.headers())
        device = (spec.driver, spec.url, self.user, self.secret, spec.timeout_seconds, spec.fingerprint)
        # A file of certificates may have been renewed since another meter read it.
        trusted = tuple(credentials.tls.get_ca_certs(binary_form=True)) if credentials.tls else ()
        self.endpoint = shared_endpoint((*device, spec.ca_file, trusted), endpoint)

    def headers(self) -> Mapping[str, str]:
        """Return the headers that this kind of device wants with each request."""
        return {}

    def read(self) -> float:
        return self.to_watts(pick(self.endpoint.json(), self.spec.field))


class HomeWizard(JsonMeter):
    """A HomeWizard, by its API v2 if there is a token, and otherwise by v1."""

    def headers(self) -> Mapping[str, str]:
        return {"X-Api-Version": "2"} if self.secret else {}

    def read(self) -> float:
        field = f"power_l{self.spec.phase}_w" if self.spec.phase else "power_w"
        reply = self.endpoint.json("/api/measurement" if self.secret else "/api/v1/data")
        watts = pick(reply, field if self.secret else f"active_{field}")
        return self.to_watts(watts, counter_wh=None if self.spec.phase else self._counter_wh(reply))

    def _counter_wh(self, reply: object) -> float | None:
        """Return the total, or the sum of the tariffs, which is all that older firmware gives."""
        stem = ("energy_" if self.secret else "total_power_") + ("export" if self.spec.scale < 0 else "import")
        keys = [f"{stem}_kwh"]
        if isinstance(reply, dict) and keys[0] not in reply:
            keys = [key for tariff in "1234" if (key := f"{stem}_t{tariff}_kwh") in reply]
        found = [kwh for key in keys if (kwh := find(reply, key)) is not None]
        return 1000 * sum(found) if found and len(found) == len(keys) else None


def _sum_note(channel_watts: Sequence[float]) -> tuple[str, ...]:
    if len(channel_watts) < 2:
        return ()
    parts = some([power(watts) for watts in channel_watts], 6)
    return (
        f"Its channels are added up: {parts}. If they measure different things, such as grid and solar, set channel.",
    )


class Tasmota(JsonMeter):
    default_user = "admin"
    notes: tuple[str, ...] = ()

    def headers(self) -> Mapping[str, str]:
        """Name the device as the referrer, as its own pages do. With SetOption128 off, it answers nothing else."""
        return {"Referer": f"http://{str(urlsplit(str(self.spec.url)).hostname).encode('idna').decode()}/"}

    def read(self) -> float:
        login = {"user": self.user, "password": self.secret} if self.secret else {}
        try:
            reply = self.endpoint.json("/cm?" + urlencode({**login, "cmnd": "Status 8"}, quote_via=quote))
        except HungUp as error:
            raise NoReading(f"{error}, or allow the HTTP API in Tasmota's console with SetOption128 1") from None
        match reply:
            case {"WARNING": _}:
                raise NoReading("Tasmota wants a login; check user, and the secret that secret_env names")
            case {"StatusSNS": {"ENERGY": {"Power": list()}}}:
                field = f"StatusSNS.ENERGY.Power.{'*' if self.spec.channel is None else self.spec.channel}"
            case {"StatusSNS": {"SML": dict(head)} as sensors} if "ENERGY" not in sensors:
                # An infrared head's script names its values, and Tasmota's own examples use this name.
                field = "StatusSNS.SML." + next((key for key in head if key.lower() == "power_curr"), "Power_curr")
            case _:
                field = "StatusSNS.ENERGY.Power" + (f".{self.spec.channel}" if self.spec.channel else "")
        if field.endswith("*") and not self.spec.field:
            self.notes = _sum_note([watts for n in range(64) if (watts := find(reply, f"{field[:-1]}{n}")) is not None])
        return self.to_watts(pick(reply, self.spec.field or field))


class HomeAssistant(JsonMeter):
    """A sensor of Home Assistant. Many report only changes, so a state's age counts only with `stale_seconds`."""

    def read(self) -> float:
        entity = str(self.spec.entity)
        reply = self.endpoint.json(f"/api/states/{quote(entity, safe='')}")
        if not isinstance(reply, dict):
            raise NoReading("the reply is not a state of Home Assistant; check url")
        value = number(reply.get("state"), entity)
        if self.spec.stale_seconds:
            self._check_age(reply.get("last_reported") or reply.get("last_updated"), self.spec.stale_seconds)
        attributes = reply.get("attributes")
        unit = self.spec.unit or (attributes.get("unit_of_measurement") if isinstance(attributes, dict) else None)
        if not isinstance(unit, str) or unit not in UNITS:
            raise NoReading(f"{entity} has the unit {excerpt(unit)}; name a sensor of power or energy, or set unit")
        return self.to_watts(value, unit, changed=_time(reply.get("last_changed") or reply.get("last_updated")))

    def _check_age(self, stamp: object, limit: float) -> None:
        """Raise `NoReading` if the sensor has not reported within `limit` seconds."""
        if _is_recent(stamp, limit):
            return
        # The state's JSON is cached until its value changes. A template sees the true time of the last report.
        cure = "check its device and both clocks, or raise stale_seconds"
        request = {"template": "{{ states[entity].last_reported }}", "variables": {"entity": self.spec.entity}}
        try:
            if _is_recent(self.endpoint.post("/api/template", request).decode(errors="replace"), limit):
                return
        except BadStatus:
            cure += "; only with an administrator's token is a steady sensor told from a dead one"
        raise NoReading(f"{self.spec.entity} has not reported for over {duration(limit)}; {cure}")


def _is_recent(stamp: object, seconds: float) -> bool:
    time = _time(stamp)
    return time is not None and (datetime.now(UTC) - time).total_seconds() < seconds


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
        self.notes: tuple[str, ...] = ()

    def read(self) -> float:
        modern, self._modern = self._modern, None  # after a failure, another device may have the address
        if modern is None:
            identity = self.endpoint.json("/shelly")
            modern = isinstance(identity, dict) and "gen" in identity
        status = self.endpoint.json("/rpc/Shelly.GetStatus" if modern else "/status")
        channels = self._chosen((self._components if modern else _meters)(status if isinstance(status, dict) else {}))
        watts = sum(map(_watts, channels))
        self._modern = modern
        self.notes = _sum_note([_watts(channel) for channel in channels])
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
