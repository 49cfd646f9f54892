"""`wattherd meter add`."""

from pathlib import Path
from typing import Any, get_args

import click
import tomlkit

from wattherd.cli.options import confirm, json_option, print_json, site_option, together, yes_option
from wattherd.common.formatting import one_line, power
from wattherd.errors import UserError
from wattherd.meters import probe_meter
from wattherd.meters.discovery.address import find_meter
from wattherd.meters.discovery.search import Keys, Search
from wattherd.setup.starter import parse_unfinished
from wattherd.site import Site
from wattherd.site.edit import rewrite
from wattherd.site.meter_edit import add_meter, stand_in
from wattherd.site.meters import Meter
from wattherd.site.read import read_text

READING_SECONDS = 200.0
"""How long a meter that sends or counts in its own time may take for its first watts."""
MEASURES = get_args(Meter.model_fields["measures"].annotation)
PLACE_KEYS = {"url", "address", "port", "id", "channel", "phase", "field", "entity", "topic", "oid"}

key_options = together(
    click.option("--name", help='The meter\'s name. By default "mains", or what it measures.'),
    click.option("--measures", type=click.Choice(MEASURES), help="What is behind it. By default the whole building."),
    click.option("--nodes", help="The nodes behind it, such as pc[01-04]."),
    click.option("--scale", type=float, help="Multiplies each reading: a transformer's ratio, or -1."),
    click.option("--phase", type=int, help="Read one phase, from 1."),
    click.option("--channel", type=int, help="Read one channel, from 0."),
    click.option("--model", help="The Modbus model, if you know it."),
    click.option("--id", type=int, help="The Modbus id, if it is not 1."),
    click.option("--baud", type=int, help="The serial line's speed. By default the usual ones are tried."),
    click.option("--parity", type=click.Choice(["none", "even", "odd"]), help="The serial line's parity."),
    click.option("--field", help="Where the watts are in a JSON reply, such as emeters.0.power."),
    click.option("--unit", type=click.Choice(["W", "kW", "Wh", "kWh"]), help="The unit of that number."),
    click.option("--entity", help="The sensor in Home Assistant."),
    click.option("--topic", help="The MQTT topic."),
    click.option("--oid", help="The SNMP object that holds the watts."),
    click.option("--user", help="The account on the device."),
    click.option("--secret-env", help="The environment variable that holds its password, token or community."),
    click.option("--secret-file", help="The file that holds it, from the site file's folder."),
    click.option("--ca-file", help="The certificate of the authority that signed the device's."),
    click.option("--fingerprint", help="The SHA-256 fingerprint of the device's own certificate."),
)


@click.group()
def meter() -> None:
    """Find out which meter is at an address, and add it to the site file."""


@meter.command()
@click.argument("address")
@key_options
@yes_option
@site_option
@json_option
def add(address: str, yes: bool, site_path: Path, as_json: bool, **flags: Any) -> None:
    """Find out which known device is at ADDRESS, show its watts, and write it into the site file.

    ADDRESS is a host, a host and port, a URL or a serial port. Nothing else is probed, and nothing on the device is
    changed. Each flag sets the key of the same name.

    Example: wattherd meter add 192.168.1.20 --measures building
    """

    def say(text: str) -> None:
        click.echo(text, err=as_json)

    def trust(server: str, fingerprint: str) -> None:
        say(f"{server} has a certificate of its own, with the SHA-256 fingerprint {fingerprint}.")
        confirm("Trust this certificate, and no other?", yes)

    site = parse_unfinished(read_text(site_path), site_path)
    stated, replaced = _stated(site, flags)
    search = Search(site, stated, say, trust)
    search.spec()
    found = find_meter(address, search)
    entry = {"name": stated["name"], "measures": stated["measures"], **found.keys, **stated}
    spec = _checked(search.spec(**found.keys), site)
    say(f"Found {one_line(found.title)} at {address}.")
    reading = probe_meter(spec, site, READING_SECONDS)
    if reading.watts is None:
        raise UserError(f"it gives no reading, and nothing was changed: {one_line(reading.cause)}")
    notes = [*found.notes, *reading.notes, *_doubts(spec, reading.watts, site, replaced)]
    say(f"It reads {power(reading.watts)}.\n\n{tomlkit.dumps({'meters': [entry]})}")
    for note in notes:
        say(note)
    confirm(f"Write this into {site_path}{', in place of the stand-in' if replaced else ''}?", yes)
    rewrite(site_path, lambda text: add_meter(text, entry, replaced), parse_unfinished)
    if as_json:
        print_json({"site": str(site_path), "meter": entry, "watts": reading.watts, "notes": notes})
    else:
        click.echo(f"Wrote meter {spec.name} into {site_path}.")


def _stated(site: Site, flags: Keys) -> tuple[Keys, str | None]:
    """Return the keys that the flags set, with their defaults, and the name of a stand-in that gives way."""
    stated = {key: value for key, value in flags.items() if value is not None}
    measures = stated.setdefault("measures", "nodes" if "nodes" in stated else "building")
    is_mains, placeholder = measures in ("building", "office"), stand_in(site)
    replaced = placeholder.name if placeholder and is_mains else None
    taken = {each.name for each in site.meters} - {replaced}
    stem = replaced or ("mains" if is_mains else measures)
    names = (f"{stem}-{n}" if n > 1 else stem for n in range(1, len(taken) + 2))
    if stated.setdefault("name", next(name for name in names if name not in taken)) in taken:
        raise UserError(f"{site.path} has a meter {stated['name']} already; give another --name")
    return stated, replaced


def _checked(spec: Meter, site: Site) -> Meter:
    """Return the table, unless it has a fault or would count a meter twice."""
    for key, fault in spec.faults():
        raise UserError(f"{key} {fault}")
    for other in site.meters:
        if _place(other) == _place(spec):
            raise UserError(f"{site.path} has this meter already, as {other.name}; nothing was changed")
    return spec


def _place(spec: Meter) -> Keys:
    place = spec.model_dump(include=PLACE_KEYS)
    return place | {"url": (spec.url or "").rstrip("/"), "id": 1 if spec.id is None else spec.id, "board": spec.board}


def _doubts(spec: Meter, watts: float, site: Site, replaced: str | None) -> list[str]:
    doubts = []
    if watts < 0 and spec.measures in ("building", "office", "nodes", "circuit"):
        doubts.append("It shows export. If nothing feeds in now, the meter is wired backwards: use --scale -1.")
    if alike := [each.name for each in site.meters if each.measures == spec.measures and each.name != replaced]:
        doubts.append(f"It measures the same as {', '.join(alike)}, so their watts will add up.")
    return doubts
