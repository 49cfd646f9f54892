"""From an address, as a person types it, to the ways in which a meter may answer there. No other host is asked."""

import re
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from wattherd.errors import UserError
from wattherd.meters import probe_meter
from wattherd.meters.discovery.search import Found, NotHere, Search
from wattherd.meters.discovery.web import find_web_device
from wattherd.meters.discovery.wired import find_modbus, find_on_serial_port, find_p1
from wattherd.site.access import check_url
from wattherd.site.meters import check_address

Way = Callable[[Search], Found]


def find_meter(address: str, search: Search) -> Found:
    """Return the first known device that answers. Raise UserError, with all that was seen, if none does."""
    seen = []
    for protocol, way in ways_to(address, search).items():
        try:
            return way(search)
        except NotHere as miss:
            seen.append(f"\n  {protocol}: {miss}")
    cure = "Check the address and the wiring, or describe the meter in the site file as docs/meters.md shows"
    raise UserError(f"no known meter answers at {address}, and nothing was changed.{''.join(seen)}\n{cure}")


def ways_to(address: str, search: Search) -> dict[str, Way]:
    """Return the protocols to try, in order. A host alone stands for its usual port of each."""
    if address.startswith(("/", "socket://")) or re.fullmatch("COM[0-9]+", address):
        return {"Serial": partial(find_on_serial_port, address)}
    try:
        check_url(address if "://" in address else f"http://{address}")
    except ValueError as fault:
        raise UserError(f"the address {fault}") from None
    if "://" in address:
        return _ways_to_url(address)
    web = {
        "HTTP": partial(find_web_device, f"http://{address}"),
        "HTTPS": partial(find_web_device, f"https://{address}"),
    }
    if "/" in address or "?" in address:
        return dict(web)
    ways: dict[str, Way] = {
        **web,
        "Modbus TCP": partial(find_modbus, {"address": check_address(address)}),
        "SNMP": partial(_find_snmp, address),
    }
    if urlsplit(f"//{address}").port:
        ways["P1"] = partial(find_p1, {"address": address})
    implied = {"Modbus TCP": ("model", "id"), "SNMP": ("oid",), "HTTPS": ("ca_file", "fingerprint")}
    return {name: ways[name] for name, keys in implied.items() if search.stated.keys() & keys} or ways


def _ways_to_url(url: str) -> dict[str, Way]:
    parts = urlsplit(url)
    match parts.scheme:
        case "http" | "https":
            return {parts.scheme.upper(): partial(find_web_device, url)}
        case "mqtt" | "mqtts":
            return {"MQTT": partial(_find_mqtt, url)}
        case "snmp":
            return {"SNMP": partial(_find_snmp, parts.netloc)}
    raise UserError("the address must be a host, a serial port, or begin with http, https, mqtt, mqtts, snmp or socket")


def _find_mqtt(url: str, search: Search) -> Found:
    if "topic" not in search.stated:
        raise UserError("a broker has many topics; name the meter's with --topic")
    search.say(f"Waiting for a message on {search.stated['topic']}. One that is retained does not count…")
    return Found("an MQTT broker", {"driver": "mqtt", "url": url})


def _find_snmp(address: str, search: Search) -> Found:
    keys = {"driver": "snmp", "address": address}
    reading = probe_meter(search.spec(**keys), search.site)
    if reading.watts is None:
        raise NotHere(reading.cause)
    return Found("a device that speaks SNMP" if "oid" in search.stated else "an APC PDU", keys)
