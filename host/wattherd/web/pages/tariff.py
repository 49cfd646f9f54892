"""The Report's Tariff tab, on which a manager enters the prices from the bill."""

import flask
from werkzeug import Response

from wattherd.errors import UserError
from wattherd.report import notes
from wattherd.site import parse_site
from wattherd.site.edit import rewrite
from wattherd.site.hours import EVERY_DAY
from wattherd.web import tariff_form
from wattherd.web.auth.access import current_user, requires_role
from wattherd.web.context import host
from wattherd.web.layout import form_field
from wattherd.web.tariff_form import LABELS, TEXT_FIELDS, Fields

WINDOWS = {f"{minutes}": f"{minutes}-minute mean" for minutes in (5, 10, 15, 30, 60)}


def _render(fields: Fields, error: str = "") -> str:
    site, minutes = host().site, fields["window_minutes"]
    return flask.render_template(
        "report_tariff.html",
        fields=fields,
        labels=LABELS,
        windows=WINDOWS | {minutes: f"{minutes}-minute mean"},
        revision=tariff_form.revision_of(site),
        by_steps=bool(site.tariff and site.tariff.demand and site.tariff.demand.steps),
        in_force=notes.on_tariff(site),
        error_text=error,
    )


@requires_role("viewer")
def page() -> str:
    return _render(tariff_form.fields_of(host().site))


@requires_role("manager")
def save() -> str | Response:
    fields: Fields = {name: form_field(name) for name in TEXT_FIELDS}
    fields["days"] = sorted(EVERY_DAY & set(flask.request.form.getlist("days", int)))
    path = host().site.path

    def edit(text: str) -> str:
        site = parse_site(text, path)
        if form_field("revision") != tariff_form.revision_of(site):
            raise UserError("Nothing was saved, because the tariff has changed since. Save again to replace it.")
        return tariff_form.with_tariff(text, path, fields)

    try:
        site = rewrite(path, edit)
    except UserError as error:
        return _render(fields, str(error))
    if site.tariff != host().site.tariff:
        host().audit(current_user().name, f"changed the tariff. {notes.on_tariff(site)}")
        host().reload()
    flask.flash("The tariff is saved. History and every new report use it.", "good")
    return flask.redirect(flask.url_for("report.exports"), 303)
