"""`wattherd init` and `wattherd check`."""

import os
import shlex
import sqlite3
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wattherd.cli.host import data_option
from wattherd.cli.node_setup import named_nodes
from wattherd.cli.options import confirm, json_option, print_json, say, site_option, yes_option
from wattherd.common.formatting import count, one_line
from wattherd.errors import UserError
from wattherd.setup.starter import starter_text
from wattherd.site import Site, SiteError, parse_site, read_site
from wattherd.site.settings import known_timezone
from wattherd.site.units import parse_power

if TYPE_CHECKING:
    from wattherd.check.cycle import Cycle


@click.command()
@site_option
@click.option("--limit", metavar="POWER", help='The most that the building may draw: "6 kW".  [default: 6 kW]')
@click.option(
    "--window",
    type=float,
    metavar="MINUTES",
    help="The limit is on means over so long, as on the bill. With 0 it is on every reading.  [default: 30]",
)
@click.option("--name", help="What the page calls the site.")
@click.option("--timezone", help='Such as "Europe/Paris".  [default: this machine\'s]')
@click.option("--from-slurm", "is_slurm", is_flag=True, help="Take the nodes from the running Slurm cluster.")
@json_option
def init(site_path: Path, is_slurm: bool, as_json: bool, **flags: Any) -> None:
    """Write a commented site file to start from.

    Example: wattherd init --limit "6 kW" --window 15
    """
    from wattherd.slurm.setup import from_slurm

    text = _starter(site_path, **flags)
    limit = parse_site(text, site_path).limits[0]
    text, lines = from_slurm(text) if is_slurm else (text, [])
    try:
        with site_path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UserError(f"{site_path} exists already and is left as it is; name another file with --site") from None
    except OSError as error:
        raise UserError(f"{site_path} cannot be written ({error.strerror}); name another file with --site") from None
    if as_json:
        print_json({"site": str(site_path), **({"slurm_conf": lines} if is_slurm else {})})
    else:
        site = "" if site_path == Path("site.toml") else f" --site {shlex.quote(str(site_path))}"
        steps = ["meter add ADDRESS", *([] if is_slurm else ["node add NAME"]), "check"]
        click.echo(f"Wrote {site_path}, with {limit.title}. Its meter is a stand-in. Next:")
        click.echo("\n".join(f"  wattherd {step}{site}" for step in steps))
        if lines:
            click.echo("\nPut these lines in slurm.conf, in place of any with the same key, and restart slurmctld:\n")
            click.echo("\n".join(lines))


def _starter(path: Path, limit: str | None, window: float | None, name: str | None, timezone: str | None) -> str:
    try:
        text = starter_text(name, timezone or _local_zone(), None if limit is None else parse_power(limit), window)
    except ValueError as error:
        raise UserError(f"--limit {error}") from None
    try:
        parse_site(text, path)
    except SiteError as error:
        fault = error.located[0] if error.located else None
        said = f"--{fault.location.key.removesuffix('_minutes')} {fault.text}" if fault else "--name must be plain text"
        raise UserError(said) from None
    return text


@click.command()
@site_option
@data_option
@click.option("--file-only", is_flag=True, help="Check the file, and try no meter, board or node.")
@click.option("--cycle", "cycled", metavar="NODE", help="Then take this node through a stop and a wake.")
@yes_option
@json_option
def check(site_path: Path, data: Path, file_only: bool, cycled: str | None, yes: bool, as_json: bool) -> None:
    """Find the faults in a site file, try each meter, board and node, and run a job as each owner.

    Without --cycle, nothing is woken or stopped. Exits with 2 for a fault in the file, and with 1 if a trial fails.
    """
    try:
        site = read_site(site_path)
    except SiteError as error:
        if as_json:
            print_json({"ok": False, "faults": error.faults, "warnings": [], "trials": []})
        raise
    # These take a second to load, for which a file with faults need not wait.
    from wattherd.check.advice import site_warnings
    from wattherd.check.probes import look_up_timings, probe_site

    findings, timings = look_up_timings(site, data)
    warnings = site_warnings(site, findings)
    cycle = _confirmed_cycle(site, data, cycled, yes) if cycled else None
    checks = [] if file_only else [*probe_site(site, data, say, _job_owners(data)), *timings]
    checks += [cycle.run(say)] if cycle else []
    failed = any(each.result == "failed" for each in checks)
    if as_json:
        print_json({"ok": not failed, "faults": [], "warnings": warnings, "trials": [c._asdict() for c in checks]})
    else:
        parts = {
            "meter": site.meters,
            "limit": site.limits,
            "band": site.bands,
            "node": site.nodes,
            "board": site.boards,
        }
        click.echo(f"{site_path} has no faults: {', '.join(count(len(of), noun) for noun, of in parts.items() if of)}.")
        for warning in warnings:
            click.echo(f"{click.style('warning', fg='yellow')}  {warning}.")
        for each in checks:
            colour = {"ok": "green", "failed": "red", "note": "yellow"}[each.result]
            click.echo(f"{click.style(each.result.ljust(7), fg=colour)}  {each.subject}: {one_line(each.text)}")
    sys.exit(1 if failed else 0)


def _confirmed_cycle(site: Site, data: Path, name: str, yes: bool) -> "Cycle":
    from wattherd.check.cycle import Cycle

    node, *more = named_nodes(name, site)
    if more:
        raise UserError(f"--cycle takes one node, such as {node.name}")
    cycle = Cycle(node, site, data)
    confirm(f"Switch {node.name} off and on again? If it does not wake, someone must press its button.", yes)
    return cycle


def _job_owners(data: Path) -> list[str]:
    """Return the page's users who are there to submit jobs. A manager need have no account on a node."""
    if not os.access(data / "accounts.db", os.R_OK | os.W_OK):
        return []
    from wattherd.web.auth.accounts import Accounts  # it brings in the whole web application

    try:
        return [user.name for user in Accounts(data).users() if user.role == "user"]
    except (UserError, sqlite3.Error) as error:
        say(f"No job is tried for the page's users, since they cannot be read: {error}")
        return []


def _local_zone() -> str:
    for name in (os.environ.get("TZ", ""), os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]):
        try:
            return known_timezone(name.lstrip(":"))
        except ValueError:
            continue
    return "UTC"
