"""Limits and bands: edit, preview, save, undo."""

from collections.abc import Sequence

import flask
from werkzeug import Response

from wattherd.errors import UserError
from wattherd.web.api import rules as api_rules
from wattherd.web.api.rules import NewRules
from wattherd.web.auth.access import needs
from wattherd.web.context import host
from wattherd.web.pages import chart
from wattherd.web.pages.forms import act, typed
from wattherd.web.pages.rule_form import RuleForm
from wattherd.web.rules import Conflict, Invalid, band_words, limit_words

blueprint = flask.Blueprint("limits", __name__)
WINDOWS = {
    "0": "Each reading",
    "5": "5 min mean",
    "15": "15 min mean",
    "30": "30 min mean",
    "60": "60 min mean",
}


def _render(form: RuleForm, faults: Sequence[str] = (), focus: str = "", draft: bool = True) -> str:
    rules = api_rules.rules()
    return flask.render_template(
        "limits.html",
        form=form,
        faults=faults,
        focus=focus or next(iter(form.faults), ""),
        draft=draft,
        windows=WINDOWS,
        meters=[meter.name for meter in host().site.meters if meter.measures != "solar"],
        in_force={"Limits": list(map(limit_words, rules.limits)), "Bands": list(map(band_words, rules.bands))},
        changes=api_rules.changes()[:20],
    )


def _refused(form: RuleForm, error: UserError) -> str:
    """The form again, with all that was typed in it."""
    if isinstance(error, Conflict):
        form.revision = api_rules.rules().revision
        return _render(form, [f"{error} Your own version is below; preview it again only if it should replace theirs."])
    return _render(form, error.faults if isinstance(error, Invalid) else [str(error)])


@blueprint.get("/limits")
@needs("viewer")
def page() -> str:
    rules = api_rules.rules()
    return _render(RuleForm.showing(rules, rules.revision), draft=False)


@blueprint.post("/limits")
@needs("manager")
def edit() -> str | Response:
    form = RuleForm.posted(flask.request.form)
    if order := typed("do"):
        return _render(form, focus=form.rearrange(order))
    wanted = NewRules(revision=form.revision, limits=form.entries("limit"), bands=form.entries("band"))
    if form.faults:
        return _render(form, list(form.faults.values()))
    try:
        return flask.redirect(flask.url_for(".preview", key=api_rules.start_preview(wanted).id), 303)
    except UserError as error:
        return _refused(form, error)


@blueprint.get("/limits/preview/<key>")
@needs("manager")
def preview(key: str) -> str:
    found = api_rules.preview(key)
    if "edit" in flask.request.args:
        return _render(RuleForm.showing(found.rules, found.revision))
    drawn = found.result and chart.areas(found.result.points, found.result.start, found.result.end)
    return flask.render_template("preview.html", preview=found, chart=drawn)


@blueprint.post("/limits/preview/<key>")
@needs("manager")
def save(key: str) -> str | Response:
    found = api_rules.preview(key)
    try:
        if api_rules.rules() != found.rules:
            api_rules.save(NewRules(revision=found.revision, limits=found.rules.limits, bands=found.rules.bands))
    except UserError as error:
        return _refused(RuleForm.showing(found.rules, found.revision), error)
    flask.flash("Saved. The new rules are in force, and you can undo the change below.", "good")
    return flask.redirect("/limits", 303)


@blueprint.post("/limits/undo/<int:number>")
@needs("manager")
def undo(number: int) -> Response:
    return act(lambda: api_rules.undo(number), "Undone. The earlier rules are in force again.", "/limits")
