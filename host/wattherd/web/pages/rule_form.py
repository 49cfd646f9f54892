"""Between the limits form's fields and the site file's entries."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from werkzeug.datastructures import MultiDict

from wattherd.errors import UserError
from wattherd.site.hours import EVERY_DAY, Hours
from wattherd.site.units import read_power, write_power
from wattherd.web.rules import MAX_ENTRIES, Entry, Rules, days_text

Row = dict[str, Any]
BLANK: dict[str, Row] = {
    "limit": {
        **dict.fromkeys(("watts", "from", "to", "name", "meter", "nodes", "rolling", "follow_bill"), ""),
        "window_minutes": "15",
        "days": sorted(EVERY_DAY),
    },
    "band": {"up_to_watts": "", "nodes": ""},
}
LABELS = {"watts": "the power", "up_to_watts": "the office's power", "window_minutes": "the window"}


def _whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text := unicodedata.normalize("NFKC", text)):
        raise ValueError("must be a whole number, such as 4")
    return int(text)


def _minutes(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", text):
        raise ValueError("must be a number of minutes, such as 15")
    return float(text)


def _days(days: list[int]) -> str:
    if not days:
        raise ValueError("are all unticked; tick at least one")
    return days_text(days)


READERS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "limit": {
        "watts": read_power,
        "window_minutes": _minutes,
        "days": _days,
        "rolling": bool,
        "follow_bill": bool,
        "to": lambda text: "24:00" if text == "00:00" else text,
    },
    "band": {"up_to_watts": lambda text: read_power(text, negative=True), "nodes": _whole},
}


@dataclass
class RuleForm:
    revision: str
    rows: dict[str, list[Row]]
    faults: dict[str, str] = field(default_factory=dict)
    """By the name of the field: "band-0-nodes"."""

    @classmethod
    def showing(cls, rules: Rules, revision: str) -> "RuleForm":
        limits = [
            {
                **BLANK["limit"],
                **entry,
                "watts": write_power(entry["watts"]),
                "window_minutes": f"{entry.get('window_minutes', 0):.12g}",
                "days": sorted(Hours.model_validate({"days": entry.get("days", "Mon-Sun")}).days),
                **{key: entry.get(key, "").replace("24:00", "00:00") for key in ("from", "to")},
            }
            for entry in rules.limits
        ]
        bands = [{**entry, "up_to_watts": write_power(entry["up_to_watts"])} for entry in rules.bands]
        return cls(revision, {"limit": limits, "band": bands})

    @classmethod
    def posted(cls, fields: "MultiDict[str, str]") -> "RuleForm":
        rows: dict[str, list[Row]] = {kind: [] for kind in BLANK}
        for kind, blank in BLANK.items():
            while f"{kind}-{len(rows[kind])}-{next(iter(blank))}" in fields:
                prefix = f"{kind}-{len(rows[kind])}-"
                row: Row = {key: fields.get(prefix + key, "").strip() for key in blank}
                if "days" in row:
                    row["days"] = sorted(EVERY_DAY & set(fields.getlist(prefix + "days", int)))
                rows[kind].append(row)
                if len(rows[kind]) > MAX_ENTRIES:
                    raise UserError(f"The page takes up to {MAX_ENTRIES} {kind}s.")
        return cls(fields.get("revision", ""), rows)

    def rearrange(self, order: str) -> str:
        """Carry out "add-band" or "remove-limit-2". Returns the name of the control to put the cursor on."""
        verb, _, rest = order.partition("-")
        kind, _, number = rest.partition("-")
        rows = self.rows.get(kind, [])
        if verb == "add" and kind in BLANK:
            rows.append(BLANK[kind])
            return f"{kind}-{len(rows) - 1}-{next(iter(BLANK[kind]))}"
        rows[:] = [row for n, row in enumerate(rows) if str(n) != number]
        return f"add-{kind}"

    def entries(self, kind: str) -> list[Entry]:
        """What cannot be read goes to `faults`."""
        entries: list[Entry] = []
        for n, row in enumerate(self.rows[kind]):
            entries.append({})
            for key, given in row.items():
                try:
                    value = READERS[kind].get(key, str)(given)
                except ValueError as error:
                    self.faults[f"{kind}-{n}-{key}"] = (
                        f"{kind.title()} {n + 1}: {LABELS.get(key, f'the {key}')} {error}"
                    )
                    continue
                if value != "":
                    entries[-1][key] = value
        return entries
