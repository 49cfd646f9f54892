"""Knows a device by its web server. No password is sent before the device has said what it is, or asks for one."""

from urllib.parse import urlsplit

from wattherd.common.tls import peer_fingerprint
from wattherd.errors import UserError
from wattherd.meters.discovery.search import Found, Keys, NotHere, Search
from wattherd.meters.drivers import open_meter
from wattherd.meters.endpoint import BadStatus, Endpoint, Unreachable, Untrusted
from wattherd.meters.interfaces import NoReading
from wattherd.meters.redfish import ROOT as REDFISH_ROOT
from wattherd.meters.values import POWER_WORDS, excerpt, number_paths, read_credentials

LOGIN_CURE = "give the password or token with --secret-env or --secret-file, and any account with --user"


def find_web_device(url: str, search: Search) -> Found:
    """Return the device at a URL. A redirect to HTTPS on the same host is followed."""
    try:
        return _identify({"url": url}, search)
    except Untrusted as rejection:
        parts = urlsplit(url)
        fingerprint = peer_fingerprint(str(parts.hostname), parts.port or 443)
        if not fingerprint or search.stated.keys() & {"ca_file", "fingerprint"}:
            raise UserError(str(rejection)) from None
        search.trust(parts.netloc, fingerprint)
        try:
            return _identify({"url": url, "fingerprint": fingerprint}, search)
        except NoReading as missing:
            raise NotHere(str(missing)) from None
    except NoReading as missing:
        if secure := _secure_url(url, missing):
            return find_web_device(secure, search)
        raise NotHere(str(missing)) from None


def _secure_url(url: str, failure: NoReading) -> str | None:
    """Return the URL over HTTPS, if the server redirects there."""
    if not isinstance(failure, BadStatus) or not failure.location:
        return None
    old = urlsplit(url)
    try:
        new = urlsplit(failure.location)
        is_same = (old.scheme, new.scheme, new.hostname) == ("http", "https", old.hostname) and new.port != 0
    except ValueError:
        return None
    return old._replace(scheme="https", netloc=new.netloc).geturl() if is_same else None


def _identify(keys: Keys, search: Search) -> Found:
    parts = urlsplit(keys["url"])
    credentials = read_credentials(search.spec(**keys), search.site)
    origin = f"{parts.scheme}://{parts.netloc}"
    anonymous = Endpoint(origin, None, credentials._replace(user=None, secret=None), {"Referer": f"{origin}/"})
    if "entity" in search.stated:
        _look(anonymous, "/api/")
        return Found(f"Home Assistant's {search.stated['entity']}", {"driver": "home-assistant", **keys})
    has_path = (parts.path.strip("/") or parts.query) and not parts.path.startswith("/redfish")
    if not has_path and (found := _known_device(anonymous, keys, search)):
        return found
    try:
        return _any_json(Endpoint(keys["url"], None, credentials).json(), keys, search)
    except BadStatus as refusal:
        if refusal.status == 401:
            raise UserError(f"{parts.netloc} wants a login; {LOGIN_CURE}") from None
        raise


def _look(server: Endpoint, path: str) -> object:
    """Return the JSON at a path, or the status with which it is refused, or None. Raise if the server is not there."""
    try:
        return server.json(path)
    except (Untrusted, Unreachable):
        raise
    except BadStatus as refusal:
        return refusal.status
    except NoReading:
        return None


def _known_device(server: Endpoint, keys: Keys, search: Search) -> Found | None:
    match _look(server, "/shelly"):
        case {"gen": _, "model": str(model)} | {"type": str(model)}:
            return Found(f"a Shelly {excerpt(model)}", {"driver": "shelly", **keys})
        case {"gen": _}:
            return Found("a Shelly", {"driver": "shelly", **keys})
    match _look(server, REDFISH_ROOT):
        case {"RedfishVersion": _}:
            return Found("a BMC that speaks Redfish", {"driver": "redfish", **keys})
    match _look(server, "/api/v1/data"):
        case {"active_power_w": _}:
            return Found("a HomeWizard", {"driver": "homewizard", **keys})
    match tasmota := _look(server, "/cm?cmnd=Status%208"):
        case {"StatusSNS": _} | {"WARNING": _}:
            return Found("a Tasmota", {"driver": "tasmota", **keys})
    locked = {"tasmota": ("a Tasmota", tasmota), "homewizard": ("a HomeWizard", _look(server, "/api/measurement"))}
    for driver, (title, answer) in locked.items():
        if answer == 401 and _gives_watts({"driver": driver, **keys}, search):
            return Found(title, {"driver": driver, **keys})
    if _look(server, "/api/states") == 401 and isinstance(_look(server, "/manifest.json"), dict):
        raise UserError("this is Home Assistant; name the sensor with --entity, and a token with --secret-env")
    if any(answer == 401 for _, answer in locked.values()) and not _has_secret(search):
        raise UserError(f"{urlsplit(keys['url']).netloc} wants a login; {LOGIN_CURE}")
    return None


def _has_secret(search: Search) -> bool:
    return bool(search.stated.keys() & {"secret_env", "secret_file"})


def _gives_watts(keys: Keys, search: Search) -> bool:
    try:
        return _has_secret(search) and open_meter(search.spec(**keys), search.site).read() is not None
    except NoReading:
        return False


def _any_json(document: object, keys: Keys, search: Search) -> Found:
    """Take the one number whose name speaks of power. Where there are several or none, the user must choose."""
    keys = {"driver": "http", **keys}
    if "field" in search.stated or not isinstance(document, dict | list):
        return Found("a URL that gives JSON", keys)
    paths = number_paths(document)
    likely = [path for path in paths if POWER_WORDS.search(path)]
    if len(likely) != 1:
        listed = ", ".join(excerpt(path) for path in paths[:8]) or "no place"
        raise UserError(f"the URL gives JSON with numbers at {listed}; say where the watts are with --field")
    note = f"{excerpt(likely[0])} is taken to be in watts. If it is in kW, run this again with --unit kW."
    return Found("a URL that gives JSON", keys | {"field": likely[0]}, () if "unit" in search.stated else (note,))
