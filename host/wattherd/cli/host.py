"""The `serve`, `status` and `demo` commands."""

import contextlib
import signal
import sys
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from wattherd.cli.options import json_option, print_json, site_option
from wattherd.client.http import DEFAULT_DATA, DEFAULT_LISTEN, Client
from wattherd.common.formatting import count, duration, money, one_line, power

MAX_NODES_SHOWN = 50

data_option = click.option(
    "--data",
    type=click.Path(path_type=Path),
    default=DEFAULT_DATA,
    envvar="WATTHERD_DATA",
    show_default=True,
    help="The host's folder for history, jobs and keys.",
)


@click.command()
@site_option
@data_option
@click.option("--listen", default=DEFAULT_LISTEN, show_default=True, metavar="HOST:PORT", help="Where the page is.")
@click.option("--dry-run", is_flag=True, help="Decide and log, and touch nothing.")
@click.option("--verbose", is_flag=True, help="Also log every change of duty.")
def serve(site_path: Path, data: Path, listen: str, dry_run: bool, verbose: bool) -> None:
    """Run the host: control the nodes, run the jobs and serve the web page.

    Example: wattherd serve --site site.toml --data /var/lib/wattherd --listen 0.0.0.0:8080
    """
    from wattherd.server import serve as host
    from wattherd.site import read_site

    sys.exit(host.serve(host.Setup(read_site(site_path), data, listen, dry_run, verbose)))


@click.command()
@data_option
@click.option("--all", "every_node", is_flag=True, help=f"List every node, also past the first {MAX_NODES_SHOWN}.")
@json_option
def status(data: Path, every_node: bool, as_json: bool) -> None:
    """Show the watts, the limits, each node's state and duty, and why.

    Example: wattherd status --json
    """
    reply = Client(data=data).get("/api/status")
    if as_json:
        print_json(reply)
        return
    nodes = _nodes(reply["nodes"], None if every_node else MAX_NODES_SHOWN)
    for line in [*_overview(reply), "", *nodes, *(_cloud(reply["cloud"]) if reply["cloud"] else [])]:
        click.echo(one_line(line).rstrip())


def _overview(reply: dict[str, Any]) -> list[str]:
    lines = [f"{reply['site']}: {reply['summary']}"]
    if "verdict" in reply:
        lines.append(f"{reply['verdict']['text']}.")
    if reply["paused"]:
        lines.append("Control is paused: no limit is enforced.")
    lines += [f"! {alarm['text']}" for alarm in reply["alarms"]]
    if reply["dry_run"]:
        lines.append("Dry run: nothing is switched or throttled.")
    lines += [f"Override by {each['who']}: {each['title']} {each['period']}" for each in reply["overrides"]]
    if datetime.now(ZoneInfo(reply["timezone"])).utcoffset() != datetime.now().astimezone().utcoffset():
        lines.append(f"Times are on the site's clock, {reply['timezone']}, which differs from this computer's.")
    watts = {"Office": reply["office_watts"], "cluster": reply["cluster_watts"]}
    draws = [f"{name} {power(value)}" for name, value in watts.items() if value is not None]
    if allowance := reply.get("allowance"):
        draws.append(f"allowed {allowance[:1].lower()}{allowance[1:]}")
    lines += ["", ", ".join(draws)]
    lines.append(f"Why: {reply['reason']}")
    lines += [_limit(limit, reply["time"]) for limit in reply["limits"]]
    return lines + [f"Meter {each['name']}: {each['text']}" for each in reply.get("meter_findings", ())]


def _limit(limit: dict[str, Any], now: float) -> str:
    facts = [f"{power(limit['mean_watts'])} now"] if limit["mean_watts"] is not None else ["no reading"]
    if limit["window_minutes"] and limit["mean_watts"] is not None:
        mean = power(limit["mean_watts"])
        facts = [f"{limit['mean_title']} is {mean}" if limit.get("measured_since") else f"mean {mean} so far"]
    if limit["ends"] and limit["forecast_watts"] is not None:
        facts.append(f"will end at {power(limit['forecast_watts'])}")
    if limit.get("verdict"):
        facts.append(limit["verdict"])
    if not limit["active"]:
        facts = ["not in force" + (f" for another {duration(limit['begins'] - now)}" if limit.get("begins") else "")]
    return f"{limit['name'][:1].upper()}{limit['name'][1:]}: {', '.join(facts)}"


def _nodes(nodes: list[dict[str, Any]], max_nodes: int | None) -> list[str]:
    width = max(len("NODE"), *(len(node["name"]) for node in nodes[:max_nodes]))
    lines = [f"{'NODE':{width}}  STATE     DUTY     POWER  WHY"]
    for node in nodes[:max_nodes]:
        duty = f"{node['duty']:.0%}" if node["state"] == "running" else ""
        lines.append(
            f"{node['name']:{width}}  {_state(node):8}  {duty:>4}  {power(node['watts']):>8}  {node['reason']}"
        )
    if max_nodes and len(nodes) > max_nodes:
        lines.append(f"and {count(len(nodes) - max_nodes, 'more node')}; --all lists them")
    return lines


def _cloud(cloud: dict[str, Any]) -> list[str]:
    width = max((len(instance["name"]) for instance in cloud["instances"]), default=0)
    lines = ["", f"Cloud: {cloud['summary']}"]
    for each in cloud["instances"]:
        rented = f"{each['type']} {each['market']} in {each['zone']}, {money(each['usd_per_hour'])} an hour"
        lines.append(f"{each['name']:{width}}  {_state(each):8}  {rented}  {each['reason']}")
    return lines


def _state(node: dict[str, Any]) -> str:
    return {"up": "starting", "down": "stopping"}.get(node["heading"], str(node["state"]))


@click.command()
@click.option(
    "--seconds",
    type=click.IntRange(5, 3600),
    default=120,
    show_default=True,
    help="How long to play. With less than 120, the day is cut short.",
)
@click.option("--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="Where the page is. [default: a free port]")
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
@json_option
def demo(seconds: int, listen: str, no_browser: bool, as_json: bool) -> None:
    """Run a whole site on this machine: an office day in two minutes, with real jobs.

    Twelve local nodes compute π in the power that a generated office leaves. Nothing is switched but their processes.

    Example: wattherd demo
    """
    from rich.console import Console

    from wattherd.demo import play, view

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    watched = sys.stdout.isatty() and not as_json
    console = Console(stderr=as_json, markup=False, highlight=False, soft_wrap=not watched)
    console.print("An office day, 06:00 to 20:00. Twelve nodes compute π in what it leaves of 6 kW.")
    with play.day(seconds, listen) as day:
        if watched:
            if not no_browser:
                play.open_browser(day.link())
            day.show(console, day.link())
        else:
            console.print(f"The web page: {day.link()}")
            day.print_hours(console)
        result = day.finish()
        if as_json:
            print_json(result._asdict())
        else:
            console.print(f"\n{view.describe_result(result)}")
        if watched and sys.stdin.isatty():
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                input(f"\nThe page stays up at {day.url}. Press Enter to end the demo. ")
