"""The `wattherd slurm` commands."""

import sys
from pathlib import Path

import click

from wattherd.cli.handback import print_released, print_taken
from wattherd.cli.host import data_option
from wattherd.cli.options import json_option, print_json, site_option


@click.group()
def slurm() -> None:
    """Hand the nodes back to Slurm, or take them again."""


@slurm.command()
@site_option
@data_option
@json_option
def release(site_path: Path, data: Path, as_json: bool) -> None:
    """Wake every node, resume it in Slurm, and end all throttling. No limit is held from then on.

    Run it on the host's machine, whether or not the host is running. Exits with 1 if a node does not come up.

    Example: wattherd slurm release --site site.toml --data /var/lib/wattherd
    """
    from wattherd.site import read_site
    from wattherd.slurm import handback

    outcome = handback.release(read_site(site_path), data)
    if as_json:
        print_json(outcome._asdict())
    else:
        nodes = {
            "Woken": outcome.woken,
            "Left as an administrator has them": outcome.left,
            "Still drained, since they did not come up; switch them on and run this again": outcome.missing,
        }
        print_released("The nodes are Slurm's, and no limit is held. `wattherd slurm take` ends that.", nodes)
    sys.exit(1 if outcome.missing else 0)


@slurm.command()
@data_option
@json_option
def take(data: Path, as_json: bool) -> None:
    """Have the host switch and throttle the nodes again, after `release`.

    Example: wattherd slurm take --data /var/lib/wattherd
    """
    from wattherd.slurm import handback

    print_taken(handback.take(data), data, as_json)
