"""The routes that list, set and end overrides."""

from typing import Annotated, Literal, NamedTuple

import flask
from pydantic import BeforeValidator, Field

from wattherd.common.formatting import some
from wattherd.errors import UserError
from wattherd.model.compliance import warnings_for
from wattherd.model.overrides import MAX_DAYS, Override, OverrideKind
from wattherd.site import hostlist
from wattherd.site.units import parse_power
from wattherd.web.api.routing import RequestModel, api
from wattherd.web.auth.access import current_user
from wattherd.web.context import host

blueprint = flask.Blueprint("overrides_api", __name__)
Minutes = Annotated[float, Field(gt=0, le=MAX_DAYS * 1440)]
Power = Annotated[float, BeforeValidator(lambda given: parse_power(given) if isinstance(given, str) else given)]


class NewOverride(RequestModel):
    kind: OverrideKind
    watts: Power | None = Field(
        default=None, description='For a cap: the most that the cluster may draw. "2.5 kW" will do.'
    )
    nodes: str = Field(default="", description='For a hold: a host list, such as "pc[01-03]".')
    state: Literal["on", "off"] | None = Field(default=None, description="For a hold.")
    start: float | None = Field(default=None, description="Now, if left out.")
    end: float | None = Field(default=None, description="Give this or minutes.")
    minutes: Minutes | None = None
    note: str = ""


class NewHold(RequestModel):
    state: Literal["on", "off", "auto"]
    minutes: Minutes = 1440


class AddedOverride(NamedTuple):
    base: Override
    warnings: list[str]
    """Why it will not be met, or will break another rule."""


def _with_warnings(added: Override) -> AddedOverride:
    snapshot = host().snapshot()
    warnings = warnings_for(added, host().site, snapshot.status, snapshot.overrides)
    if snapshot.dry_run_fixed and not added.suspends_control:
        warnings.insert(0, "It has no effect, since the host was started with --dry-run.")
    return AddedOverride(added, warnings)


def _expand_nodes(text: str) -> tuple[str, ...]:
    try:
        return hostlist.expand(text) if text.strip() else ()
    except ValueError as error:
        raise UserError(f"the list of nodes {error}") from None


@api(blueprint, "GET /api/overrides", "viewer")
def overrides() -> tuple[Override, ...]:
    """List the overrides that are in force or planned."""
    return host().snapshot().overrides


@api(blueprint, "POST /api/overrides", "manager", status=201)
def add_override(body: NewOverride) -> AddedOverride:
    """Cap the cluster, hold nodes, pause control or switch to a dry run, until a given time."""
    start = max(body.start or 0, host().now())
    if (body.end is None) == (body.minutes is None):
        raise UserError("an override ends by itself; give either end or minutes")
    end = start + 60 * (body.minutes or 0) if body.end is None else body.end
    wanted = Override(
        body.kind, current_user().name, end, start, body.watts, _expand_nodes(body.nodes), body.state, body.note
    )
    return _with_warnings(host().add_override(wanted))


@api(blueprint, "DELETE /api/overrides/<int:number>", "manager")
def end_override(number: int) -> None:
    """End an override now, or cancel a planned one."""
    host().end_override(number, current_user().name)


@api(blueprint, "POST /api/nodes/<nodes>/hold", "manager")
def hold(nodes: str, body: NewHold) -> AddedOverride | None:
    """Hold a node or a host list on or off, in place of any hold that is in force. "auto" only ends the holds."""
    names, who, now = _expand_nodes(nodes), current_user().name, host().now()
    if unknown := [name for name in names if name not in host().site.nodes]:
        flask.abort(404, f"the site has no node {some(unknown)}; its nodes are {some(list(host().site.nodes))}")
    new = None
    if body.state != "auto":
        new = Override("hold", who, now + 60 * body.minutes, now, nodes=names, state=body.state)
    added = host().replace_holds(names, who, new)
    return _with_warnings(added) if added else None
