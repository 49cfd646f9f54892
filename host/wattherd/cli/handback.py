"""What `wattherd node` and `wattherd slurm` both say when they hand the nodes back, or take them again."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from wattherd.cli.options import print_json
from wattherd.common.formatting import some


def print_released(headline: str, nodes: Mapping[str, Sequence[str]]) -> None:
    """Print a line for each heading that has any nodes."""
    click.echo("\n".join([headline, *(f"{heading}: {some(names)}" for heading, names in nodes.items() if names)]))


def print_taken(was_released: bool, data: Path, as_json: bool) -> None:
    if as_json:
        print_json({"was_released": was_released})
    else:
        click.echo("The host takes the nodes again." if was_released else f"The host of {data} has its nodes already.")
