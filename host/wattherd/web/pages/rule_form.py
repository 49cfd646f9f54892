"""The form of the Limits page: its fields as they were typed, and what is wrong with them in the form's own words."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError
from werkzeug.datastructures import MultiDict

from wattherd.errors import UserError
from wattherd.site import Site
from wattherd.site.faults import Fault
from wattherd.site.hours import EVERY_DAY, Hours, days_text
from wattherd.site.units import format_power, parse_power
from wattherd.web.rules import MAX_ENTRIES, RuleEntry, Rules, describe_fault, rules_from

FormRow = dict[str, Any]
BLANK_ROWS: dict[str, FormRow] = {
    "limit": {
        **dict.fromkeys(("watts", "from", "to", "name", "meter", "nodes", "rolling", "follow_bill"), ""),
        "window_minutes": "15",
        "days": sorted(EVERY_DAY),
    },
    "band": {"up_to_watts": "", "nodes": ""},
}
_BASE = TypeAdapter(tuple[list[RuleEntry], list[RuleEntry]])
LABELS = {
    "from": '"From"',
    "to": '"To"',
    "watts": "the power",
    "up_to_watts": "the office's power",
    "window_minutes": "the window",
}


def _read_whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text := unicodedata.normalize("NFKC", text)):
        raise ValueError("must be a whole number, such as 4")
    return int(text)


def _read_minutes(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", text):
        raise ValueError("must be a number of minutes, such as 15")
    return float(text)


def _read_days(days: list[int]) -> str:
    if not days:
        raise ValueError("are all unticked; tick at least one")
    return days_text(days)


READERS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "limit": {
        "watts": parse_power,
        "window_minutes": _read_minutes,
        "days": _read_days,
        "rolling": bool,
        "follow_bill": bool,
        "to": lambda text: "24:00" if text == "00:00" else text,
    },
    "band": {"up_to_watts": lambda text: parse_power(text, negative=True), "nodes": _read_whole_number},
}


@dataclass
class RuleForm:
    """The form's fields as they were typed, with a row for each limit and each band."""

    revision: str
    base: str
    """The rules of that revision as JSON, so that what the form changes can be told from what others have changed."""
    rows: dict[str, list[FormRow]]
    errors: dict[str, str] = field(default_factory=dict)
    """The errors by the name of their field, such as "band-0-nodes"."""
    focus: str = ""
    """The name of the control to put the cursor on."""

    @classmethod
    def from_rules(cls, rules: Rules, base: Rules) -> "RuleForm":
        """Return the form that shows these rules as a change to `base`."""
        limits = [
            {
                **BLANK_ROWS["limit"],
                **{key: "on" if value is True else value for key, value in entry.items()},
                "watts": format_power(entry["watts"]),
                "window_minutes": f"{entry.get('window_minutes', 0):.12g}",
                "days": sorted(Hours.model_validate({"days": entry.get("days", "Mon-Sun")}).days),
                **{key: entry.get(key, "").replace("24:00", "00:00") for key in ("from", "to")},
            }
            for entry in rules.limits
        ]
        bands = [
            {"up_to_watts": format_power(entry["up_to_watts"]), "nodes": str(entry["nodes"])} for entry in rules.bands
        ]
        return cls(base.revision, json.dumps([base.limits, base.bands]), {"limit": limits, "band": bands})

    @classmethod
    def from_fields(cls, fields: "MultiDict[str, str]") -> "RuleForm":
        rows: dict[str, list[FormRow]] = {kind: [] for kind in BLANK_ROWS}
        for kind, blank in BLANK_ROWS.items():
            while f"{kind}-{len(rows[kind])}-{next(iter(blank))}" in fields:
                prefix = f"{kind}-{len(rows[kind])}-"
                row: FormRow = {key: fields.get(prefix + key, "").strip() for key in blank}
                if "days" in row:
                    row["days"] = sorted(EVERY_DAY & set(fields.getlist(prefix + "days", int)))
                rows[kind].append(row)
                if len(rows[kind]) > MAX_ENTRIES:
                    raise UserError(f"The page takes up to {MAX_ENTRIES} {kind}s.")
        return cls(fields.get("revision", ""), fields.get("base", ""), rows)

    def base_rules(self) -> Rules | None:
        """Return the rules that the form began with, if it came back with them."""
        try:
            rules = rules_from(*_BASE.validate_json(self.base))
        except ValidationError:
            return None
        return rules if rules.revision == self.revision else None

    def add_or_remove_row(self, action: str) -> None:
        """Carry out "add-band" or "remove-limit-2"."""
        verb, _, rest = action.partition("-")
        kind, _, number = rest.partition("-")
        rows = self.rows.get(kind, [])
        if verb == "add" and kind in BLANK_ROWS:
            rows.append(BLANK_ROWS[kind])
            self.focus = f"{kind}-{len(rows) - 1}-{next(iter(BLANK_ROWS[kind]))}"
        else:
            rows[:] = [row for n, row in enumerate(rows) if str(n) != number]
            self.focus = f"add-{kind}"

    def entries(self, kind: str) -> list[RuleEntry]:
        """Return the rows of a kind as the site file's entries. What cannot be read goes to `errors`."""
        entries: list[RuleEntry] = []
        for n, row in enumerate(self.rows[kind]):
            entries.append({})
            for key, given in row.items():
                try:
                    value = READERS[kind].get(key, str)(given)
                except ValueError as error:
                    self.errors[f"{kind}-{n}-{key}"] = (
                        f"{kind.title()} {n + 1}: {LABELS.get(key, f'the {key}')} {error}"
                    )
                    continue
                if value != "":
                    entries[-1][key] = value
        return entries

    def note_fault(self, fault: Fault, site: Site) -> None:
        """Add a fault of the site file to `errors`, at its field if the form has one for it."""
        place = fault.location
        kind = place.table.removesuffix("s")
        if place.entry is None or place.key not in BLANK_ROWS.get(kind, ()):
            self.errors[f"{place}-{place.key}"] = describe_fault(fault)
            return
        words = _in_form_words(kind, place.key, self.rows[kind][place.entry], site)
        text = words or f"{LABELS.get(place.key, f'the {place.key}')} {fault.text}"
        self.errors[f"{kind}-{place.entry}-{place.key}"] = f"{kind.title()} {place.entry + 1}: {text}"


def _in_form_words(kind: str, key: str, row: FormRow, site: Site) -> str | None:
    """Return the fault of a field, if its cure in the site file names keys that the form has labels for."""
    if kind == "band":
        return {
            "nodes": "a busier office cannot allow more nodes; give no more than a band with a lower power has",
            "up_to_watts": "another band ends at the same power; give each its own",
        }[key]
    if key == "nodes" and not row["meter"]:
        return 'choose the meter that those nodes are behind under "Applies to", or clear the nodes'
    if key == "nodes":
        return f"the nodes must be a list of the site's, such as {next(iter(site.nodes))}"
    if key == "follow_bill" and not row["meter"] and float(row["window_minutes"]):
        bill = site.tariff.demand.window if site.tariff and site.tariff.demand else None
        window = (
            f"{'a rolling' if bill.rolling else 'a'} {bill.window_minutes:g} min mean" if bill else "the others' mean"
        )
        return f'to rise to the bill\'s peak, it must be counted as {window}; change "Counted as", or untick "Rise"'
    return {
        "rolling": 'only a mean can roll; choose one under "Counted as", or untick "The window rolls"',
        "follow_bill": 'only a mean of the whole building can rise to the bill\'s peak; untick "Rise to a peak"',
        "window_minutes": 'that window does not divide the day; choose another, or tick "The window rolls"',
        "to": '"From" and "To" are the same time; leave both empty for the whole day' if row["from"] else None,
        "meter": 'the site has no such meter; choose another under "Applies to"',
    }.get(key)
