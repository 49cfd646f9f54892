"""The Limits page, which edits, previews, saves and undoes limits and bands.

What a manager sends is kept as their draft until it is saved or discarded, so Back and a restart lose none of it.
"""

import dataclasses
import json

import flask
from werkzeug import Response

from wattherd.errors import UserError
from wattherd.site import parse_site
from wattherd.site.read import read_text
from wattherd.web.api import rules as api_rules
from wattherd.web.api.rules import NewRules
from wattherd.web.auth.access import current_user, requires_role
from wattherd.web.context import host, services
from wattherd.web.layout import form_field
from wattherd.web.pages import chart
from wattherd.web.pages.rule_form import RuleForm
from wattherd.web.rule_merge import merge_entries
from wattherd.web.rules import (
    InvalidRulesError,
    RulesConflictError,
    describe_band,
    describe_limit,
    rules_from,
    rules_of,
    with_rules,
)

blueprint = flask.Blueprint("limits", __name__)
WINDOWS = {
    "0": "Each reading",
    "5": "5 min mean",
    "15": "15 min mean",
    "30": "30 min mean",
    "60": "60 min mean",
}


def _render(form: RuleForm, drafted: float | None) -> str:
    rules = api_rules.rules()
    return flask.render_template(
        "limits.html",
        form=form,
        focus=form.focus or next(iter(form.errors), ""),
        drafted=drafted,
        windows=WINDOWS,
        meters=[meter.name for meter in host().site.meters if meter.measures not in ("solar", "battery")],
        in_force={"Limits": list(map(describe_limit, rules.limits)), "Bands": list(map(describe_band, rules.bands))},
        changes=api_rules.changes()[:20],
    )


def _keep(form: RuleForm) -> bool:
    return services().forms.save_draft(current_user().name, json.dumps(dataclasses.asdict(form)))


def _back_to(form: RuleForm) -> str | Response:
    """Show the form again with all that was typed in it, by a plain visit if it can be kept as a draft."""
    return flask.redirect("/limits", 303) if _keep(form) else _render(form, host().now())


def _refused(form: RuleForm, error: UserError) -> str | Response:
    if isinstance(error, RulesConflictError):
        try:
            return _back_to(_merged(form, str(error)))
        except UserError as other:
            error = other
    for fault in error.faults if isinstance(error, InvalidRulesError) else ():
        form.note_fault(fault, host().site)
    form.errors = form.errors or {"form": str(error)}
    return _back_to(form)


def _merged(form: RuleForm, conflict: str) -> RuleForm:
    """Return the form with its changes made to the rules that the site file now has."""
    path = host().site.path
    text, base = read_text(path), form.base_rules()
    mine = rules_of(with_rules(text, path, form.entries("limit"), form.entries("band"))[1])
    theirs = rules_of(parse_site(text, path))
    advice = "Your own version is below; preview it again only if it should replace theirs."
    if base:
        limits = merge_entries(base.limits, mine.limits, theirs.limits)
        mine = rules_from(limits, merge_entries(base.bands, mine.bands, theirs.bands))
        advice = "The form below has their changes, with yours on top. Check it, and preview it again."
    return dataclasses.replace(RuleForm.from_rules(mine, theirs), errors={"form": f"{conflict} {advice}"})


def _flash_outcome(done: str) -> None:
    """Say what was done to the rules, and whether they are enforced."""
    snapshot = host().snapshot()
    if snapshot.paused or snapshot.dry_run:
        cause = "control is paused" if snapshot.paused else "the dry run lasts"
        flask.flash(f"{done} No rule is enforced while {cause}.", "warn")
    else:
        flask.flash(f"{done} The rules below are in force.", "good")


@blueprint.get("/limits")
@requires_role("viewer")
def page() -> str:
    rules = api_rules.rules()
    unchanged = RuleForm.from_rules(rules, rules)
    if draft := services().forms.draft(current_user().name):
        drafted, form = draft[0], RuleForm(**json.loads(draft[1]))
        if current_user().may("manager") and (form.errors or form.rows != unchanged.rows):
            return _render(form, drafted)
    return _render(unchanged, None)


@blueprint.post("/limits")
@requires_role("manager")
def edit() -> str | Response:
    if (action := form_field("do")) == "discard":
        services().forms.discard_draft(current_user().name)
        return flask.redirect("/limits", 303)
    form = RuleForm.from_fields(flask.request.form)
    if action:
        form.add_or_remove_row(action)
        return _back_to(form)
    wanted = NewRules(revision=form.revision, limits=form.entries("limit"), bands=form.entries("band"))
    if form.errors:
        return _back_to(form)
    try:
        started = api_rules.start_preview(wanted)
    except UserError as error:
        return _refused(form, error)
    if started.changes:
        _keep(form)
    else:
        services().forms.discard_draft(current_user().name)
    return flask.redirect(flask.url_for(".preview", key=started.id), 303)


def _form_of_preview(key: str) -> RuleForm:
    """Return the form that a preview was made from. If a restart has ended the preview, go to the draft."""
    if (run := services().preview_runner.get(key)) is None:
        if "X-Refresh" not in flask.request.headers:
            flask.flash("That preview is gone, as after a restart. Check the form, and preview it again.", "warn")
        flask.abort(flask.redirect("/limits", 303))
    return RuleForm.from_rules(run.task.rules_after, run.task.rules_before)


@blueprint.get("/limits/preview/<key>")
@requires_role("manager")
def preview(key: str) -> str:
    form = _form_of_preview(key)
    if "edit" in flask.request.args:
        return _render(form, host().now())
    found = api_rules.preview(key)
    drawn = found.result and chart.areas(found.result.points, found.result.start, found.result.end)
    return flask.render_template("preview.html", preview=found, chart=drawn)


@blueprint.post("/limits/preview/<key>")
@requires_role("manager")
def save(key: str) -> str | Response:
    form, found = _form_of_preview(key), api_rules.preview(key)
    try:
        if api_rules.rules() != found.rules:
            api_rules.save(NewRules(revision=found.revision, limits=found.rules.limits, bands=found.rules.bands))
    except UserError as error:
        return _refused(form, error)
    services().forms.discard_draft(current_user().name)
    _flash_outcome("Saved.")
    return flask.redirect("/limits", 303)


@blueprint.post("/limits/undo/<int:number>")
@requires_role("manager")
def undo(number: int) -> Response:
    try:
        api_rules.undo(number)
        _flash_outcome("Undone.")
    except UserError as error:
        flask.flash(str(error), "bad")
    return flask.redirect("/limits", 303)
