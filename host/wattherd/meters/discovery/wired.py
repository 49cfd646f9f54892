"""Knows a Modbus meter by what its registers hold, and a P1 port by its telegrams. No register is written."""

import contextlib
from collections.abc import Callable
from typing import Any

from wattherd.errors import UserError
from wattherd.meters import probe_meter
from wattherd.meters.discovery.search import Found, Keys, NotHere, Search
from wattherd.meters.interfaces import NoReading
from wattherd.meters.sunspec import find_models
from wattherd.meters.values import explain
from wattherd.meters.wired import ModbusLink
from wattherd_firmware.meters.common import MissingReading
from wattherd_firmware.meters.modbus import PowerQuery
from wattherd_firmware.meters.models import MODELS, describe

VOLTS = (80.0, 800.0)
MAX_SINGLE_PHASE_W = 50_000.0
PHASES_SLACK_W, PHASES_SLACK_SHARE = 50.0, 0.25
"""The total and the phases are read one after another, so they may differ by so many watts plus this share."""
TELEGRAM_SECONDS = 12.0
"""A P1 port sends every 10 s at the slowest."""
PARITIES = {"N": "none", "E": "even", "O": "odd"}
_UNANSWERED = ("silent", "no-reply", "garbled", "checksum")

Read = Callable[[dict[str, Any]], float | None]
"""Reads the value that a codec's settings describe, or gives None if the meter has none there."""


def fitting_models(read: Read) -> list[str]:
    """Return the models that have a mains voltage where this meter has one, and whose phases add up to their total."""
    watts = {model: total for model in MODELS if (total := _total_if_consistent(model, read)) is not None}
    watts = {model: total for model, total in watts.items() if total} or watts  # unused registers often read 0
    # A three-phase meter may answer as its single-phase sibling too, with its first phase.
    proven = [model for model in watts if watts[model] and "phases" in MODELS[model]]
    return proven + [model for model in watts if model not in proven and not (proven and _differs(model, proven[0]))]


def _total_if_consistent(model: str, read: Read) -> float | None:
    config = describe(model)
    register, kind, factor = MODELS[model]["volts"]
    volts = read(config | {"register": register, "type": kind, "factor": factor})
    if volts is None or not VOLTS[0] <= volts <= VOLTS[1] or (total := read(config)) is None:
        return None
    if "phases" not in MODELS[model]:
        return total if abs(total) <= MAX_SINGLE_PHASE_W else None
    phases = [read(describe(model, phase)) for phase in (1, 2, 3)]
    known = [watts for watts in phases if watts is not None]
    slack = PHASES_SLACK_W + PHASES_SLACK_SHARE * sum(map(abs, known))
    is_empty = not total and any(known)
    return total if len(known) == 3 and abs(sum(known) - total) <= slack and not is_empty else None


def _differs(model: str, other: str) -> bool:
    """Tell whether two models have their total in different places or forms."""
    first, second = describe(model), describe(other)
    return any(first[key] != second[key] for key in ("function", "register", "type", "words", "factor"))


def find_modbus(place: Keys, search: Search) -> Found:
    """Return the Modbus meter at an address, or on a port at one setting of its line."""
    if model := search.stated.get("model"):
        spec = search.spec(driver="modbus", **place)
        if (reading := probe_meter(spec, search.site)).watts is None:
            raise NotHere(reading.cause)
        return Found(
            f"a Modbus meter, read as {MODELS[str(spec.model or model)]['title']}", {"driver": "modbus", **place}
        )
    with contextlib.closing(ModbusLink(search.spec(driver="sunspec", **place))) as link:
        try:
            return _identify(link, place)
        except NoReading as missing:
            raise NotHere(str(missing)) from None


def _identify(link: ModbusLink, place: Keys) -> Found:
    causes: list[MissingReading | None] = []

    def read(config: dict[str, Any]) -> float | None:
        try:
            value = link.ask(PowerQuery(config | {"id": link.config["id"]}))
        except MissingReading as missing:
            causes.append(missing if missing.args[0] in _UNANSWERED else None)
            if len(causes) == 3 and all(causes):  # a meter refuses what it has not, so nothing is there
                raise explain(missing) from None
            return None
        causes.append(None)
        return value

    models = fitting_models(read)
    with contextlib.suppress(MissingReading, NoReading):
        if not models and find_models(link):
            return Found("a SunSpec device", {"driver": "sunspec", **place})
    if not models:
        cure = "name it with --model, give another --id, or describe its register as docs/meters.md shows"
        raise UserError(f"a Modbus device answers, but not as a known model with mains on it; {cure}")
    if any(_differs(model, models[0]) for model in models):
        raise UserError(f"the meter answers as each of {', '.join(models)} would; put a load on it, or give --model")
    others = "; ".join(f"{model} for {MODELS[model]['title']}" for model in models[1:])
    notes = (f"Other models give their watts alike. To read the right energy counter, use --model {others}.",)
    title = f"a Modbus meter that answers as {MODELS[models[0]]['title']}"
    return Found(title, {"driver": "modbus", "model": models[0], **place}, notes if others else ())


def find_p1(place: Keys, search: Search) -> Found:
    """Listen for a telegram, at each speed that a P1 port may have."""
    for version in ({}, {"dsmr": 3.0}) if "port" in place else ({},):
        keys = {"driver": "p1", **place, **version}
        search.say(f"Listening for a P1 telegram, for up to {TELEGRAM_SECONDS:g} s…")
        if (reading := probe_meter(search.spec(**keys), search.site, TELEGRAM_SECONDS)).watts is not None:
            return Found("a smart meter's P1 port", keys)
    raise NotHere(reading.cause)


def find_on_serial_port(port: str, search: Search) -> Found:
    """Ask for a Modbus meter at each model's usual line, and then listen for P1."""
    failures = {}
    for line in _lines(port, search):
        try:
            return find_modbus({"port": port, **line}, search)
        except NotHere as miss:
            failures[str(miss)] = miss
    if not search.stated.keys() & {"model", "id"}:
        with contextlib.suppress(NotHere):
            return find_p1({"port": port}, search)
    raise NotHere(next(iter(failures)))


def _lines(port: str, search: Search) -> list[Keys]:
    """Return the line settings to try, with the named model's first. A gateway has set its line itself."""
    if port.startswith("socket://"):
        return [{}]
    models = [search.spec().model, None, *MODELS]
    lines = [{"baud": (config := describe(model))["baud"], "parity": PARITIES[config["parity"]]} for model in models]
    lines += [{"baud": baud, "parity": "none"} for baud in (19200, 38400)]
    stated = [{key: search.stated.get(key, value) for key, value in line.items()} for line in lines]
    return list({tuple(line.values()): line for line in stated}.values())
