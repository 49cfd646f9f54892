"""A server's BMC, by Redfish: the watts of its chassis, and its power switch."""

from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from wattherd.common.formatting import some
from wattherd.meters.endpoint import BadStatus, Endpoint
from wattherd.meters.interfaces import NoReading
from wattherd.meters.values import Converter, excerpt, find, pick, read_credentials
from wattherd.site import Site, meters
from wattherd.site.access import Credentials

ROOT = "/redfish/v1/"
TIMEOUT_SECONDS = 10.0
MAX_MEMBERS = 64
# A chassis's link, and where the watts are in the resource behind it. The newer comes first.
POWER_FIELDS = {"EnvironmentMetrics": "PowerWatts.Reading", "Power": "PowerControl.0.PowerConsumedWatts"}


class PowerSource(NamedTuple):
    """Where a BMC has the watts of one chassis."""

    chassis: str
    path: str
    field: str


def _at(document: object, *keys: str) -> object:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _path(value: object) -> str | None:
    """Return a link's target, unless it would lead off the BMC's Redfish service."""
    return value if isinstance(value, str) and value.startswith("/redfish/") and value.isprintable() else None


def _link(document: object, *keys: str) -> str | None:
    return _path(_at(document, *keys, "@odata.id"))


class Bmc:
    """`url` is the BMC's address, or that of one of its chassis or systems. Every failure is a `NoReading`."""

    def __init__(self, url: str, credentials: Credentials, timeout: float | None = None) -> None:
        parts = urlsplit(url)
        self._origin, self._chosen = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
        self.endpoint = Endpoint(self._origin, timeout or TIMEOUT_SECONDS, credentials, {"OData-Version": "4.0"})

    def find_power(self) -> PowerSource:
        """Return where the watts of the outermost chassis that reports any are."""
        chassis = {path: self.endpoint.json(path) for path in self._members("Chassis")}
        found = {path: source for path in chassis if (source := next(self._sources(path, chassis[path]), None))}
        outermost = [found[path] for path in found if _link(chassis[path], "Links", "ContainedBy") not in found]
        if not outermost:
            raise NoReading("the BMC reports no watts; check that its power supplies measure, and any licence for that")
        if len(outermost) > 1:
            raise self._ambiguous([source.chassis for source in outermost])
        return outermost[0]

    def power_state(self) -> str:
        """Return the system's state in Redfish's words, such as "On", "Off" or "PoweringOn"."""
        return str(_at(self._system(), "PowerState"))[:40]

    def switch(self, to: Literal["On", "Off"]) -> None:
        """Switch the system on, or ask its operating system to shut down. The power is never cut."""
        system = self._system()
        if _at(system, "PowerState") in (to, f"Powering{to}"):  # many BMCs refuse an order that changes nothing
            return
        action = _at(system, "Actions", "#ComputerSystem.Reset")
        allowed = _at(action, "ResetType@Redfish.AllowableValues")
        kinds = ("On", "ForceOn", "PushPowerButton") if to == "On" else ("GracefulShutdown", "PushPowerButton")
        # The button toggles, so it is pressed only in a state that is known to be the opposite.
        usable = kinds if _at(system, "PowerState") in ("On", "Off") else kinds[:-1]
        kind = next((kind for kind in usable if not isinstance(allowed, list) or kind in allowed), None)
        if not (target := _path(_at(action, "target"))) or not kind:
            raise NoReading(f"the BMC does not offer the reset {kinds[0]}; use on_command and off_command instead")
        self.endpoint.post(target, {"ResetType": kind})

    def _system(self) -> object:
        paths = self._members("Systems")
        if len(paths) > 1:
            raise self._ambiguous(paths)
        if not paths:
            raise NoReading("the BMC lists no system; check its address")
        return self.endpoint.json(paths[0])

    def _members(self, collection: str) -> list[str]:
        if self._chosen.startswith(f"{ROOT}{collection}/"):
            return [self._chosen]
        if not (path := _link(self.endpoint.json(ROOT), collection)):
            raise NoReading(f"the reply is not that of a Redfish service with {collection}; check its address")
        members = _at(self.endpoint.json(path), "Members")
        paths = [path for member in members if (path := _link(member))] if isinstance(members, list) else []
        if len(paths) > MAX_MEMBERS:
            raise self._ambiguous(paths)
        return paths

    def _sources(self, path: str, chassis: object) -> Iterator[PowerSource]:
        for key, field in POWER_FIELDS.items():
            try:
                if (link := _link(chassis, key)) and find(self.endpoint.json(link), field) is not None:
                    yield PowerSource(path, link, field)
            except BadStatus as refusal:
                if refusal.status != 404:
                    raise

    def _ambiguous(self, paths: list[str]) -> NoReading:
        listed = some([excerpt(path) for path in paths])
        return NoReading(f"the BMC has {listed}; add the one that you mean to its address, {self._origin}")


class RedfishMeter(Converter):
    """Reads the watts of a chassis. The way to them is looked up at the first read, and again after a failure."""

    def __init__(self, spec: meters.Meter, site: Site) -> None:
        super().__init__(spec)
        self._bmc = Bmc(str(spec.url), read_credentials(spec, site), spec.timeout_seconds)
        self._source: PowerSource | None = None

    def read(self) -> float:
        source, self._source = self._source or self._bmc.find_power(), None
        watts = self.to_watts(pick(self._bmc.endpoint.json(source.path), source.field))
        self._source = source
        return watts
