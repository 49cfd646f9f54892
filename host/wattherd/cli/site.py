"""`wattherd init` and `wattherd check`."""

import os
import sys
from importlib import resources
from pathlib import Path

import click

from wattherd.check.advice import site_warnings
from wattherd.check.probes import look_up_timings, probe_site
from wattherd.cli.host import data_option
from wattherd.cli.options import json_option, print_json, site_option
from wattherd.common.formatting import count, one_line
from wattherd.errors import UserError
from wattherd.site import SiteError, read_site
from wattherd.site.settings import known_timezone
from wattherd.slurm.setup import from_slurm


@click.command()
@site_option
@click.option("--from-slurm", "is_slurm", is_flag=True, help="Take the nodes from the running Slurm cluster.")
@json_option
def init(site_path: Path, is_slurm: bool, as_json: bool) -> None:
    """Write a commented site file to start from."""
    example = resources.files("wattherd.site").joinpath("example.toml").read_text(encoding="utf-8")
    example, lines = from_slurm(example) if is_slurm else (example, [])
    line = f'timezone = "{_local_zone()}"'
    try:
        with site_path.open("x", encoding="utf-8") as file:
            file.write(example.replace('timezone = "UTC"'.ljust(30), line.ljust(30)))
    except FileExistsError:
        raise UserError(f"{site_path} exists already and is left as it is; name another file with --site") from None
    except OSError as error:
        raise UserError(f"{site_path} cannot be written ({error.strerror}); name another file with --site") from None
    if as_json:
        print_json({"site": str(site_path), **({"slurm_conf": lines} if is_slurm else {})})
    else:
        click.echo(
            f"Wrote {site_path}. Put in your meter, limit and nodes, then run: wattherd check --site {site_path}"
        )
        if lines:
            click.echo("\nPut these lines in slurm.conf, in place of any with the same key, and restart slurmctld:\n")
            click.echo("\n".join(lines))


@click.command()
@site_option
@data_option
@click.option("--file-only", is_flag=True, help="Check the file, and try no meter, board or node.")
@json_option
def check(site_path: Path, data: Path, file_only: bool, as_json: bool) -> None:
    """Find the faults in a site file, and try each meter, board and node.

    Nothing is woken or stopped. Exits with 2 for a fault in the file, and with 1 if a meter, board or node fails.
    """
    try:
        site = read_site(site_path)
    except SiteError as error:
        if as_json:
            print_json({"ok": False, "faults": error.faults, "warnings": [], "trials": []})
        raise
    findings, timings = look_up_timings(site, data)
    warnings = site_warnings(site, findings)
    checks = [] if file_only else [*probe_site(site, data, lambda text: click.echo(text, err=True)), *timings]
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


def _local_zone() -> str:
    for name in (os.environ.get("TZ", ""), os.path.realpath("/etc/localtime").partition("zoneinfo/")[2]):
        try:
            return known_timezone(name.lstrip(":"))
        except ValueError:
            continue
    return "UTC"
