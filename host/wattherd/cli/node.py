"""The commands `wattherd node …`, which hold, measure and set up nodes."""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import click

from wattherd.cli import node_setup
from wattherd.cli.node_setup import named_nodes, node_names
from wattherd.cli.options import confirm, json_option, print_json, say, site_option, yes_option
from wattherd.client.http import DEFAULT_DATA, Client
from wattherd.common.formatting import count, duration, one_line, power, some
from wattherd.errors import UserError
from wattherd.nodes import calibrate as calibration
from wattherd.nodes.calibrate import NodeFigures
from wattherd.nodes.holds import await_state, hold, nodes_in, why_not_switching
from wattherd.nodes.specs import install as install_agent
from wattherd.site import Node, parse_site, read_site
from wattherd.site.edit import rewrite, set_keys

WAIT_SECONDS = 900.0
GOALS = {"on": "running", "off": "stopped"}


@click.group()
def node() -> None:
    """Add, hold, measure and remove nodes. NAME may be a list such as "pc[01-04]"."""


for command in (node_setup.add, node_setup.remove, node_setup.release, node_setup.take):
    node.add_command(command)


def _hold_command(state: Literal["on", "off"], help_text: str) -> None:
    @node.command(state, help=help_text)
    @click.argument("name")
    @click.option("--hours", type=float, default=24.0, show_default=True, help="When the hold ends by itself.")
    @click.option("--wait", is_flag=True, help=f"Return only when the node is {GOALS[state]}.")
    @json_option
    def command(name: str, hours: float, wait: bool, as_json: bool) -> None:
        if not 0 < hours <= 366 * 24:
            raise UserError("--hours must be above 0 and at most 8,784 (a year)")
        client, names = Client(), node_names(name)
        override = hold(client, name, state, hours * 60)
        status = client.get("/api/status")
        if wait and not why_not_switching(status):
            alarms = "".join(f"\n  {one_line(alarm['text'])}" for alarm in status["alarms"])
            click.echo(f"Waiting for {some(names)} to be {GOALS[state]}.{alarms}", err=True)
            status = await_state(client, names, GOALS[state], WAIT_SECONDS)
        said = f"Holding {some(names)} {state} for {duration(hours * 3600)}; wattherd node auto ends that."
        warnings = override.get("warnings", [])
        result = {"hold": state, "end": override["end"], "warnings": warnings}
        _show(status, names, "\n".join([said, *warnings]), result, as_json)


_hold_command("on", "Wake a node first and keep it on. It is still throttled to hold the limits.")
_hold_command("off", "Move a node's jobs away, stop it, and keep it off.")


@node.command()
@click.argument("name")
@json_option
def auto(name: str, as_json: bool) -> None:
    """End a hold, and leave the node to the controller."""
    client, names = Client(), node_names(name)
    hold(client, name, "auto", 1)
    said = f"The controller decides for {some(names)}."
    _show(client.get("/api/status"), names, said, {"hold": None, "end": None}, as_json)


def _show(status: dict[str, Any], names: tuple[str, ...], said: str, result: dict[str, Any], as_json: bool) -> None:
    nodes = nodes_in(status, names)
    if as_json:
        print_json({**result, "nodes": nodes})
        return
    click.echo(said)
    for each in nodes:
        state = {"up": "starting", "down": "stopping"}.get(each["heading"], each["state"])
        click.echo(f"  {each['name']} is {state}" + (f": {each['reason']}" if each["reason"] else ""))
    if cause := why_not_switching(status):
        click.echo(f"Nothing is switched while {cause}.")


@node.command()
@click.argument("name")
@site_option
@click.option("--seconds", type=float, default=60.0, show_default=True, help="How long each state is measured.")
@click.option("--load", default=calibration.LOAD, show_default=True, help="Run on every core for the full load.")
@click.option("--write", is_flag=True, help="Put the figures into the site file without asking.")
@yes_option
@json_option
def calibrate(name: str, site_path: Path, seconds: float, load: str, write: bool, yes: bool, as_json: bool) -> None:
    """Measure nodes' watts and their boot and stop times from the meter, one node after another.

    The host must be running. Each node is switched off, on and off again, within the limits. A table of the site file
    gets the median of its nodes. Exits with 1 if only some of the nodes could be measured.
    """
    if not 0 < seconds <= 3600:
        raise UserError("--seconds must be above 0 and at most 3,600")
    site = read_site(site_path)
    subjects, client = named_nodes(name, site), Client()
    runs = [calibration.Calibration(client, each, site, seconds, say) for each in subjects]
    if len(runs) > 1:
        least = duration(sum(run.least_seconds for run in runs))
        confirm(f"Switch {count(len(runs), 'node')} off and on, one by one? It takes at least {least}.", yes or write)
    found: dict[str, NodeFigures] = {}
    errors: dict[str, str] = {}
    for subject, run in zip(subjects, runs, strict=True):
        try:
            found[subject.name] = run.run(load)
        except UserError as error:
            if len(runs) == 1:
                raise
            errors[subject.name] = str(error)
            say(f"{subject.name} was not measured: {error}")
            continue
        if not as_json:
            _print_figures(subject, found[subject.name])
    if found and not as_json and not write and sys.stdin.isatty():
        alike = count(len({each for name in found for each in site.nodes[name].group.names}), "node")
        write = click.confirm(f"Write these into {site_path}, for {alike}?")
    if found and write:
        rewrite(site_path, lambda text: _with_figures(text, site_path, found))
    if as_json:
        results = [{"name": name, **figures._asdict(), "written": write} for name, figures in found.items()]
        results += [{"name": name, "error": error, "written": False} for name, error in errors.items()]
        print_json(results if len(runs) > 1 else results[0])
    elif found:
        click.echo(f"Wrote them into {site_path}." if write else f"Copy them into [[nodes]] in {site_path}.")
    sys.exit(1 if errors else 0)


def _print_figures(subject: Node, found: NodeFigures) -> None:
    click.echo(f"\n# {subject.name}, measured to within {power(max(found.doubt_watts, 0.1))}")
    for key, value in found.keys.items():
        click.echo(f"{f'{key} = {value:g}':<24}# now {getattr(subject.group, key):g}")
    if found.off_watts is None:
        click.echo(f"# The meter sees more than this node, so off_watts is taken as {subject.group.off_watts:g}.")
    click.echo()


def _with_figures(text: str, path: Path, found: dict[str, NodeFigures]) -> str:
    """Give each table the medians of its measured nodes. The file may have been edited during the measurement."""
    site = parse_site(text, path)
    named_nodes(",".join(found), site)
    for index, group in enumerate(site.groups):
        own = [found[name].keys for name in group.names if name in found]
        values = {key: [each[key] for each in own if key in each] for figures in own for key in figures}
        text = set_keys(text, "nodes", index, {key: round(statistics.median(of), 1) for key, of in values.items()})
    return text


@node.command()
@click.argument("name")
@site_option
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    default=DEFAULT_DATA,
    envvar="WATTHERD_DATA",
    show_default=True,
    help="The host's data folder, which has the keys of boards' nodes.",
)
@json_option
def install(name: str, site_path: Path, data: Path, as_json: bool) -> None:
    """Set a node's agent up as a systemd service, over SSH, so that it starts at boot."""
    site = read_site(site_path)
    nodes = named_nodes(name, site)

    def attempt(each: Node) -> dict[str, str | None]:
        try:
            return {"name": each.name, "unit": install_agent(each, site, data), "error": None}
        except UserError as error:
            return {"name": each.name, "unit": None, "error": str(error)}

    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(attempt, nodes))
    if as_json:
        print_json(results)
    else:
        for result in filter(lambda result: result["unit"], results):
            click.echo(f"{result['name']} runs the agent from {result['unit']}")
    if errors := [result["error"] for result in results if result["error"]]:
        raise UserError("\n       ".join(errors))
