"""The Limits page and its form, which edit, preview, save and undo limits and bands."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import flask
from werkzeug import Response
from werkzeug.datastructures import MultiDict

from wattherd.errors import UserError
from wattherd.site.hours import EVERY_DAY, Hours, days_text
from wattherd.site.units import format_power, parse_power
from wattherd.web.api import rules as api_rules
from wattherd.web.api.rules import NewRules
from wattherd.web.auth.access import requires_role
from wattherd.web.context import host
from wattherd.web.layout import form_field, run_action
from wattherd.web.pages import chart
from wattherd.web.rules import (
    MAX_ENTRIES,
    InvalidRulesError,
    RuleEntry,
    Rules,
    RulesConflictError,
    describe_band,
    describe_limit,
)

blueprint = flask.Blueprint("limits", __name__)
WINDOWS = {
    "0": "Each reading",
    "5": "5 min mean",
    "15": "15 min mean",
    "30": "30 min mean",
    "60": "60 min mean",
}
FormRow = dict[str, Any]
BLANK_ROWS: dict[str, FormRow] = {
    "limit": {
        **dict.fromkeys(("watts", "from", "to", "name", "meter", "nodes", "rolling", "follow_bill"), ""),
        "window_minutes": "15",
        "days": sorted(EVERY_DAY),
    },
    "band": {"up_to_watts": "", "nodes": ""},
}
LABELS = {"watts": "the power", "up_to_watts": "the office's power", "window_minutes": "the window"}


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
    rows: dict[str, list[FormRow]]
    errors: dict[str, str] = field(default_factory=dict)
    """The errors by the name of their field, such as "band-0-nodes"."""

    @classmethod
    def from_rules(cls, rules: Rules, revision: str) -> "RuleForm":
        limits = [
            {
                **BLANK_ROWS["limit"],
                **entry,
                "watts": format_power(entry["watts"]),
                "window_minutes": f"{entry.get('window_minutes', 0):.12g}",
                "days": sorted(Hours.model_validate({"days": entry.get("days", "Mon-Sun")}).days),
                **{key: entry.get(key, "").replace("24:00", "00:00") for key in ("from", "to")},
            }
            for entry in rules.limits
        ]
        bands = [{**entry, "up_to_watts": format_power(entry["up_to_watts"])} for entry in rules.bands]
        return cls(revision, {"limit": limits, "band": bands})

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
        return cls(fields.get("revision", ""), rows)

    def add_or_remove_row(self, action: str) -> str:
        """Carry out "add-band" or "remove-limit-2", and return the name of the control to put the cursor on."""
        verb, _, rest = action.partition("-")
        kind, _, number = rest.partition("-")
        rows = self.rows.get(kind, [])
        if verb == "add" and kind in BLANK_ROWS:
            rows.append(BLANK_ROWS[kind])
            return f"{kind}-{len(rows) - 1}-{next(iter(BLANK_ROWS[kind]))}"
        rows[:] = [row for n, row in enumerate(rows) if str(n) != number]
        return f"add-{kind}"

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


def _render(form: RuleForm, errors: Sequence[str] = (), focus: str = "", draft: bool = True) -> str:
    rules = api_rules.rules()
    return flask.render_template(
        "limits.html",
        form=form,
        errors=errors,
        focus=focus or next(iter(form.errors), ""),
        draft=draft,
        windows=WINDOWS,
        meters=[meter.name for meter in host().site.meters if meter.measures != "solar"],
        in_force={"Limits": list(map(describe_limit, rules.limits)), "Bands": list(map(describe_band, rules.bands))},
        changes=api_rules.changes()[:20],
    )


def _render_error(form: RuleForm, error: UserError) -> str:
    """Show the form again with the error, and with all that was typed in it."""
    if isinstance(error, RulesConflictError):
        form.revision = api_rules.rules().revision
        return _render(form, [f"{error} Your own version is below; preview it again only if it should replace theirs."])
    return _render(form, error.errors if isinstance(error, InvalidRulesError) else [str(error)])


@blueprint.get("/limits")
@requires_role("viewer")
def page() -> str:
    rules = api_rules.rules()
    return _render(RuleForm.from_rules(rules, rules.revision), draft=False)


@blueprint.post("/limits")
@requires_role("manager")
def edit() -> str | Response:
    form = RuleForm.from_fields(flask.request.form)
    if action := form_field("do"):
        return _render(form, focus=form.add_or_remove_row(action))
    wanted = NewRules(revision=form.revision, limits=form.entries("limit"), bands=form.entries("band"))
    if form.errors:
        return _render(form, list(form.errors.values()))
    try:
        return flask.redirect(flask.url_for(".preview", key=api_rules.start_preview(wanted).id), 303)
    except UserError as error:
        return _render_error(form, error)


@blueprint.get("/limits/preview/<key>")
@requires_role("manager")
def preview(key: str) -> str:
    found = api_rules.preview(key)
    if "edit" in flask.request.args:
        return _render(RuleForm.from_rules(found.rules, found.revision))
    drawn = found.result and chart.areas(found.result.points, found.result.start, found.result.end)
    return flask.render_template("preview.html", preview=found, chart=drawn)


@blueprint.post("/limits/preview/<key>")
@requires_role("manager")
def save(key: str) -> str | Response:
    found = api_rules.preview(key)
    try:
        if api_rules.rules() != found.rules:
            api_rules.save(NewRules(revision=found.revision, limits=found.rules.limits, bands=found.rules.bands))
    except UserError as error:
        return _render_error(RuleForm.from_rules(found.rules, found.revision), error)
    flask.flash("Saved. The new rules are in force, and you can undo the change below.", "good")
    return flask.redirect("/limits", 303)


@blueprint.post("/limits/undo/<int:number>")
@requires_role("manager")
def undo(number: int) -> Response:
    return run_action(lambda: api_rules.undo(number), "Undone. The earlier rules are in force again.", "/limits")
