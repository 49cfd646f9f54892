"""The routes that read, preview, save and undo limits and bands."""

from typing import NamedTuple

import flask
from pydantic import Field

from wattherd.site import parse_site
from wattherd.site.read import read_text
from wattherd.site.units import parse_power
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.background import BackgroundRun, RunState
from wattherd.web.context import host, services
from wattherd.web.previews import PreviewResult, PreviewTask
from wattherd.web.rules import (
    MAX_ENTRIES,
    InvalidRulesError,
    RuleChange,
    RuleEntry,
    Rules,
    describe_changes,
    rules_of,
    with_rules,
)

blueprint = flask.Blueprint("rules_api", __name__)
GivenEntry = dict[str, bool | int | float | str | list[str]]


class NewRules(RequestModel):
    revision: str = Field(description="The revision of the rules that these were made from.")
    limits: list[GivenEntry] = Field(max_length=MAX_ENTRIES, description="Every limit, with the site file's keys.")
    bands: list[GivenEntry] = Field(max_length=MAX_ENTRIES, description="Every band, with the site file's keys.")

    def entries(self) -> tuple[list[RuleEntry], list[RuleEntry]]:
        """Return the limits and the bands, with a power such as "6 kW" read as watts."""
        return _in_watts(self.limits, "Limit", "watts"), _in_watts(self.bands, "Band", "up_to_watts")


class Preview(NamedTuple):
    id: str
    who: str
    revision: str
    """The revision of the rules that the new ones were made from."""
    rules: Rules
    changes: list[str]
    state: RunState
    progress: float
    result: PreviewResult | None
    error: str


def _preview_of(run: BackgroundRun[PreviewTask, PreviewResult]) -> Preview:
    before, after = run.task.rules_before, run.task.rules_after
    changes = describe_changes(before, after, done=False)
    return Preview(run.id, run.who, before.revision, after, changes, **dict(run.latest))


def _in_watts(given: list[GivenEntry], noun: str, key: str) -> list[RuleEntry]:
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
    """Return the limits and bands in force."""
    return rules_of(host().site)


@api(blueprint, "PUT /api/rules", "manager")
def save(body: NewRules) -> Rules:
    """Replace the limits and bands, in the site file and in control. Answers 409 if the revision is an old one."""
    return services().rule_editor.save(current_user().name, body.revision, *body.entries())


@api(blueprint, "GET /api/changes", "viewer")
def changes() -> list[RuleChange]:
    """List the last 200 changes to limits and bands, newest first."""
    return services().rule_editor.recent_changes()


@api(blueprint, "POST /api/changes/<int:number>/undo", "manager")
def undo(number: int) -> Rules:
    """Put the limits and bands back as they were before a change. Answers 409 if they have changed since."""
    return services().rule_editor.undo(current_user().name, number)


@api(blueprint, "POST /api/previews", "manager", status=202)
def start_preview(body: NewRules) -> Preview:
    """Replay the last week under the rules in force and under these, in the background. Nothing is saved."""
    path = host().site.path
    text = read_text(path)
    before = rules_of(parse_site(text, path))
    services().rule_editor.check_revision(body.revision, before)
    new_text, site = with_rules(text, path, *body.entries())
    findings = host().snapshot().status.meter_findings
    task = PreviewTask(path, text, new_text, before, rules_of(site), host().data, host().now(), findings)
    return _preview_of(services().preview_runner.start(current_user().name, task))


@api(blueprint, "GET /api/previews/<key>", "manager")
def preview(key: str) -> Preview:
    """Return a preview's progress, and its result once it has one."""
    run = services().preview_runner.get(key) or flask.abort(404, "That preview is gone; make the change again.")
    return _preview_of(run)
