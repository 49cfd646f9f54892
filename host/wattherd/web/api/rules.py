"""Limits and bands, for programs and for the page."""

import flask
from pydantic import Field

from wattherd.site import parse_site
from wattherd.site.read import read_text
from wattherd.site.units import parse_power
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host, services
from wattherd.web.previews import Preview
from wattherd.web.rules import MAX_ENTRIES, Change, InvalidRulesError, RuleEntry, Rules, rules_of, with_rules

blueprint = flask.Blueprint("rules_api", __name__)
Given = dict[str, bool | int | float | str | list[str]]


class NewRules(RequestModel):
    revision: str = Field(description="That of the rules which these were made from.")
    limits: list[Given] = Field(max_length=MAX_ENTRIES, description="Every limit, with the site file's keys.")
    bands: list[Given] = Field(max_length=MAX_ENTRIES, description="Every band, with the site file's keys.")

    def entries(self) -> tuple[list[RuleEntry], list[RuleEntry]]:
        return _in_watts(self.limits, "Limit", "watts"), _in_watts(self.bands, "Band", "up_to_watts")


def _in_watts(given: list[Given], noun: str, key: str) -> list[RuleEntry]:
    entries = [dict(entry) for entry in given]
    for number, entry in enumerate(entries, 1):
        if isinstance(typed := entry.get(key), str):
            try:
                entry[key] = parse_power(typed, negative=True)
            except ValueError as error:
                raise InvalidRulesError([f"{noun} {number}: {key} {error}"]) from None
    return entries


@api(blueprint, "GET /api/rules", "viewer")
def rules() -> Rules:
    """The limits and bands in force."""
    return rules_of(host().site)


@api(blueprint, "PUT /api/rules", "manager")
def save(body: NewRules) -> Rules:
    """Replace the limits and bands, in the site file and in control. Answers 409 if the revision is an old one."""
    return services().changes.save(current_user().name, body.revision, *body.entries())


@api(blueprint, "GET /api/changes", "viewer")
def changes() -> list[Change]:
    """The last 200 changes to limits and bands, newest first."""
    return services().changes.recent()


@api(blueprint, "POST /api/changes/<int:number>/undo", "manager")
def undo(number: int) -> Rules:
    """Put the limits and bands back as they were before a change. Answers 409 if they have changed since."""
    return services().changes.undo(current_user().name, number)


@api(blueprint, "POST /api/previews", "manager", status=202)
def start_preview(body: NewRules) -> Preview:
    """Replay the last week under the rules in force and under these, in the background. Nothing is saved."""
    path = host().site.path
    text = read_text(path)
    before = rules_of(parse_site(text, path))
    services().changes.check(body.revision, before)
    new_text, site = with_rules(text, path, *body.entries())
    return services().previews.start(current_user().name, before, rules_of(site), (text, new_text))


@api(blueprint, "GET /api/previews/<key>", "manager")
def preview(key: str) -> Preview:
    """A preview's progress, and its result once it has one."""
    return services().previews.get(key) or flask.abort(404, "That preview is gone; make the change again.")
