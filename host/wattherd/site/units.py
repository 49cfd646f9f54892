"""Parsing and formatting a power as people type it. An ambiguous one is refused, with both ways to write it."""

import re
import unicodedata
from decimal import Decimal

from wattherd.common.formatting import power
from wattherd.site.table import MAX_WATTS

UNITS = {"": 1, "w": 1, "watt": 1, "watts": 1, "k": 1000, "kw": 1000, "kilowatt": 1000, "kilowatts": 1000, "mw": 10**6}
NOT_POWER = {
    **dict.fromkeys(("wh", "kwh", "mwh", "kw/h"), "is an amount of energy"),
    **dict.fromkeys(("va", "kva"), "is apparent power; multiply it by the power factor"),
    **dict.fromkeys(("a", "amp", "amps"), "is a current; multiply it by the voltage"),
}
EXAMPLE = "write a power such as 6.5 kW or 6500 W"
MIN_WATTS_WITHOUT_UNIT = 100


def parse_power(text: str, negative: bool = False, min_without_unit: float = MIN_WATTS_WITHOUT_UNIT) -> float:
    """Return the watts in "6,5 kW", "6500" or "6 500 W". Raise ValueError with words that follow the field's name."""
    typed = unicodedata.normalize("NFKC", text[:100]).strip().replace("−", "-")
    found = re.fullmatch(r"([-+]?)\s*([0-9.,][0-9.,'\u2019 ]{0,24}?)\s*([A-Za-z/]*)", typed)
    if not typed:
        raise ValueError(f"is empty; {EXAMPLE}")
    if not found:
        raise ValueError(f'"{typed[:30]}" is not a power; {EXAMPLE}')
    sign, digits, unit = found.groups()
    if unit.lower() not in UNITS or unit == "mW":
        raise ValueError(f'"{typed}" {NOT_POWER.get(unit.lower(), "has an unknown unit")}; {EXAMPLE}')
    watts = float(_number(digits, unit) * UNITS[unit.lower()])
    if not unit and 0 < watts < min_without_unit:
        raise ValueError(f'"{typed}" needs its unit; write {typed} kW or {typed} W')
    if sign == "-" and not negative:
        raise ValueError("cannot be below zero")
    if watts > MAX_WATTS:
        raise ValueError(f"is above {power(MAX_WATTS)}, which is the limit")
    return -watts if sign == "-" else watts


def _number(digits: str, unit: str) -> Decimal:
    # "6,500" with no unit is 6500 W whether the comma groups watts or divides kilowatts.
    if re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", digits) and UNITS[unit.lower()] > 1:
        whole, rest = re.split("[.,]", digits)
        smaller = "kW" if UNITS[unit.lower()] > 1000 else "W"
        fraction = f"{float(f'{whole}.{rest}'):g} {unit}" if rest.endswith("0") else f"{whole}{rest} {smaller}"
        meant = f"write {fraction} or {whole}{rest} {unit}"
        raise ValueError(f'"{digits} {unit}" can be read in two ways; {meant}')
    if grouped := re.fullmatch(
        r"([1-9][0-9]{0,2}([.,'\u2019 ])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?", digits
    ):
        return Decimal(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    if not re.fullmatch(r"[0-9]+[.,]?[0-9]*|[.,][0-9]+", digits):
        raise ValueError(f'"{digits}" is not a number; {EXAMPLE}')
    return Decimal(digits.replace(",", "."))


def format_power(watts: float) -> str:
    """Return the power as text for a form, which `parse_power` reads back exactly."""
    if abs(watts) >= 1000 and watts % 10 == 0:
        return f"{watts / 1000:.12g} kW"
    text = format(Decimal(repr(float(watts))).normalize(), "f")
    return f"{text}{'0' if re.search(r'[.][0-9]{3}$', text) else ''} W"
