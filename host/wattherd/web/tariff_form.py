"""The plain part of a tariff as a form's fields, and the same written into the site file's text."""

import hashlib
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from wattherd.errors import UserError
from wattherd.site import Site, SiteError, parse_site
from wattherd.site.faults import Fault
from wattherd.site.hours import DAY_MINUTES, EVERY_DAY, clock_text, days_text
from wattherd.site.tariffs import DemandCharge, Tariff
from wattherd.tariffs import bill

Fields = dict[str, Any]
"""The text of each field, and under "days" the numbers of the ticked days."""
LABELS = {
    "currency": "Currency",
    "price_per_kwh": "Price of a kWh",
    "charge": "Demand charge for a kW",
    "per_kw_month": "Demand charge for a kW",
    "per_kw_year": "Demand charge for a kW",
    "window_minutes": "The peak is the highest",
    "first_day": "A bill begins on day",
    "from": "From",
    "to": "To",
}
TEXT_FIELDS = ("currency", "price_per_kwh", "charge", "per", "window_minutes", "rolling", "first_day", "from", "to")


def revision_of(site: Site) -> str:
    """Return a hash that changes whenever the part of the tariff that the form shows does."""
    return hashlib.sha256(repr(fields_of(site) if site.tariff else None).encode()).hexdigest()[:16]


def fields_of(site: Site) -> Fields:
    """Return the form as the site has it. With no demand charge, it offers the main limit's window."""
    tariff, terms = site.tariff or Tariff(), bill.demand_terms(site)
    all_day = (terms.from_minute, terms.to_minute) == (0, DAY_MINUTES)
    return {
        "currency": tariff.currency,
        "price_per_kwh": _text(tariff.price_per_kwh),
        "charge": _text(terms.per_kw_month if terms.per_kw_year is None else terms.per_kw_year),
        "per": "month" if terms.per_kw_year is None else "year",
        "window_minutes": _text(terms.window_minutes),
        "rolling": "on" if terms.rolling else "",
        "first_day": str(terms.first_day),
        "from": "" if all_day else clock_text(terms.from_minute),
        "to": "" if all_day else clock_text(terms.to_minute % DAY_MINUTES),
        "days": sorted(terms.days),
    }


def _text(number: float | None) -> str:
    return "" if number is None else f"{number:.12g}"


def _number(fields: Fields, name: str) -> float | None:
    if not fields[name]:
        return None
    try:
        if math.isfinite(number := float(fields[name])):
            return int(number) if number.is_integer() and abs(number) < 1e15 else number
    except ValueError:
        pass
    raise UserError(f"{LABELS[name]}: write a plain number, such as 12.5")


def _demand_keys(fields: Fields) -> dict[str, object]:
    """Return the keys of [tariff.demand] that the form sets, with None for those that keep their default."""
    if not fields["days"]:
        raise UserError("The days are all unticked; tick at least one.")
    charge, first_day = _number(fields, "charge"), _number(fields, "first_day")
    return {
        "per_kw_month": None if fields["per"] == "year" else charge,
        "per_kw_year": charge if fields["per"] == "year" else None,
        "window_minutes": _number(fields, "window_minutes"),
        "rolling": bool(fields["rolling"]) or None,
        "first_day": None if first_day == DemandCharge().first_day else first_day,
        "days": None if set(fields["days"]) == EVERY_DAY else days_text(fields["days"]),
        "from": fields["from"] or None,
        "to": "24:00" if fields["to"] == "00:00" else fields["to"] or None,
    }


def _update(table: Any, keys: Mapping[str, object]) -> None:
    for key, value in keys.items():
        if value is None:
            table.pop(key, None)
        elif table.get(key) != value:
            table[key] = value


def with_tariff(text: str, path: Path, fields: Fields) -> str:
    """Return the site file's text with the form's tariff in it. Every other key, and every comment, stays."""
    document = tomlkit.parse(text)
    if "tariff" not in document:
        document["tariff"] = tomlkit.table(is_super_table=False)
    tariff: Any = document["tariff"]
    _update(tariff, {"currency": fields["currency"] or None, "price_per_kwh": _number(fields, "price_per_kwh")})
    demand = tariff.get("demand", {})
    if fields["charge"] or "steps" in demand:
        if "demand" not in tariff:
            tariff["demand"] = {}
        _update(tariff["demand"], _demand_keys(fields))
    elif demand:
        del tariff["demand"]
    written = tomlkit.dumps(document)
    try:
        parse_site(written, path)
    except SiteError as error:
        raise UserError(" ".join(map(_by_field, error.located)) or str(error)) from None
    return written


def _by_field(fault: Fault) -> str:
    """Word a fault by the form's label, since the sender knows no line of a file that was never written."""
    place = fault.location
    if place.table == "limits" and place.entry is not None:
        return f"Limit {place.entry + 1} rises with the bill, so it needs the bill's window; change that limit first."
    return f"“{LABELS.get(place.key.rpartition('.')[2], place.key)}” {fault.text}."
