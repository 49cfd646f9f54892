"""`wattherd load`, and the flags of every command that reads a meter export."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from wattherd.cli.options import json_option, print_json, together
from wattherd.common.formatting import count, duration, power
from wattherd.loads import LoadOptions, Recording, read_load
from wattherd.loads.context import CHOICES
from wattherd.series.localtime import iso_time

_HELP = {
    "unit": "The unit of the values.",
    "values": "Whether an energy is that of one interval, or a running counter.",
    "stamps": "Which end of its interval a time marks.",
    "dates": "The order of day, month and year.",
    "decimal": "The decimal mark.",
    "drawn": "The sign of what is drawn from the grid.",
}


def _timezone(context: click.Context, parameter: click.Parameter, name: str | None) -> ZoneInfo | None:
    with contextlib.suppress(KeyError, ValueError, OSError):
        return None if name is None else ZoneInfo(name)
    from wattherd.site.settings import known_timezone  # slow to import, and needed only for its advice

    try:
        return ZoneInfo(known_timezone(str(name)))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def load_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags for reading an export. The command gets `options`, and `zone`, which may be None."""

    @functools.wraps(command)
    def with_options(*arguments: Any, **named: Any) -> None:
        options = LoadOptions(**{field.name: named.pop(field.name) for field in dataclasses.fields(LoadOptions)})
        command(*arguments, options=options, **named)

    flags = [
        click.option(
            "--timezone", "zone", metavar="ZONE", callback=_timezone, help="The zone of times that state none."
        ),
        *(click.option(f"--{name}", type=_AnyCaseChoice(CHOICES[name]), help=text) for name, text in _HELP.items()),
        click.option("--column", "columns", multiple=True, help="A column to read, by name or number. Several add up."),
        click.option("--sheet", help="The sheet of a workbook, by name or number."),
        click.option("--scale", type=float, help="Multiplies the values, as by a current transformer's ratio."),
        click.option("--encoding", metavar="NAME", help="The encoding of a text file, such as cp1250."),
    ]
    return together(*flags)(with_options)


class _AnyCaseChoice(click.Choice[str]):
    """A choice that accepts kwh for kWh, and still shows kWh in the help."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        spelt = next((choice for choice in self.choices if choice.lower() == str(value).lower()), value)
        return super().convert(spelt, param, ctx)


def summary(recording: Recording) -> dict[str, Any]:
    return {
        "first": iso_time(recording.times[0], recording.zone),
        "last": iso_time(recording.end, recording.zone),
        "kwh": round(recording.kwh, 6),
        "exported_kwh": round(recording.exported_kwh, 6),
        "peak_watts": round(recording.peak_watts, 3),
        "intervals": len(recording.times),
        "step_seconds": round(recording.step_seconds, 3),
        "gaps": len(recording.gaps),
        "understood": recording.understood,
        "warnings": list(recording.warnings),
    }


def print_summary(recording: Recording) -> None:
    """Print what was read, to compare with a bill."""
    found, span = summary(recording), duration(recording.end - recording.times[0])
    fed = f", {recording.exported_kwh:,.1f} kWh fed back" if recording.exported_kwh else ""
    click.echo(f"Read as  {recording.understood}")
    click.echo(f"Period   {found['first']} to {found['last']} ({span}, {count(found['intervals'], 'interval')})")
    click.echo(f"Energy   {recording.kwh:,.1f} kWh drawn{fed}")
    click.echo(f"Peak     {power(recording.peak_watts)}, as the mean of one interval")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@load_options
@json_option
def load(file: Path, zone: ZoneInfo | None, options: LoadOptions, as_json: bool) -> None:
    """Read a meter export, and say what is in it.

    It may be CSV, a workbook, Green Button XML, NEM12 or JSON. The flags are needed only where a warning names one.

    \b
    Example:
      wattherd load export.csv --timezone Europe/Paris
    """
    recording = read_load(file, zone, options)
    if as_json:
        print_json(summary(recording))
    else:
        print_summary(recording)
    for warning in recording.warnings:
        click.echo(f"Warning: {warning}", err=True)
