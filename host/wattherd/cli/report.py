"""`wattherd report`, and the flags and output that it shares with `simulate`."""

import datetime
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click
from pydantic import ValidationError
from rich.console import Console
from rich.progress import Progress

from wattherd.cli.load import load_options
from wattherd.cli.options import json_option, print_json, site_option, together
from wattherd.client.http import DEFAULT_DATA
from wattherd.common.formatting import aligned
from wattherd.common.json_values import to_json_value
from wattherd.errors import UserError
from wattherd.loads import LoadOptions, read_load
from wattherd.report import advice, build, notes, page, tables
from wattherd.report.build import DEFAULT_DAYS, Report, ReportOptions
from wattherd.report.job_list import read_jobs
from wattherd.site import Site, read_site
from wattherd.site.hours import Hours
from wattherd.site.meters import MAX_TIMING_SECONDS
from wattherd.store.state_file import learnt_meters
from wattherd.tariffs.peaks import PeakRule

FILE = click.Path(path_type=Path, dir_okay=False)
DATE = click.DateTime(["%Y-%m-%d"])
host_data_option = click.option(
    "--data",
    type=click.Path(path_type=Path),
    envvar="WATTHERD_DATA",
    help="The host's data folder, with its history and what it has learnt of the meters.",
)


def _night(context: click.Context, parameter: click.Parameter, text: str) -> Hours:
    try:
        hours = Hours.model_validate(dict(zip(("from", "to"), re.split("[-–]", text), strict=True)))
        if not list(hours.faults()):
            return hours
    except (ValueError, ValidationError):
        pass
    raise click.BadParameter("write two times of day, such as 20:00-06:00")


def _timing_option(flag: str, key: str, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    most = MAX_TIMING_SECONDS[key]

    def check(context: click.Context, parameter: click.Parameter, seconds: float | None) -> float | None:
        if seconds is not None and not 0 <= seconds <= most:
            raise click.BadParameter(f"write seconds from 0 to {most}")
        return seconds

    return click.option(flag, key, type=float, metavar="SECONDS", callback=check, help=text)


def study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags that `choices_of` takes."""
    flags = [
        click.option("--jobs", "jobs_path", type=FILE, help="A job list in SWF. Without one, work is always waiting."),
        click.option(
            "--cores-per-processor",
            type=click.IntRange(1, 10**6),
            default=1,
            help="Cores for each processor in the list.",
        ),
        click.option("--slack-hours", type=float, help="Plan the list's jobs, each with so many hours to spare."),
        click.option("--night", default="20:00-06:00", show_default=True, callback=_night, help="The night timetable."),
        click.option("--whole", is_flag=True, help="Play every hour in the site's own samples, and estimate nothing."),
        _timing_option("--meter-delay", "delay_seconds", "Play a meter whose values come so late."),
        _timing_option("--meter-refresh", "refresh_seconds", "Play a meter that has a new value only so often."),
        _timing_option("--meter-average", "average_seconds", "Play a meter that gives the mean of so long."),
    ]
    return together(*flags)(command)


def choices_of(
    jobs_path: Path | None,
    cores_per_processor: int,
    slack_hours: float | None,
    night: Hours,
    whole: bool,
    **timing: float | None,
) -> ReportOptions:
    choices = ReportOptions(
        night=night, whole=whole, meter_timing={key: value for key, value in timing.items() if value is not None}
    )
    if jobs_path is None:
        if slack_hours is not None or cores_per_processor != 1:
            raise UserError("--slack-hours and --cores-per-processor are for a job list; name one with --jobs")
        return choices
    if slack_hours is not None and not 0 <= slack_hours <= 8760:
        raise UserError("--slack-hours must be from 0 to 8,760")
    slack_seconds = None if slack_hours is None else slack_hours * 3600
    return choices._replace(jobs=read_jobs(jobs_path, cores_per_processor, slack_seconds))


def with_findings(choices: ReportOptions, site: Site, data: Path | None) -> ReportOptions:
    """Add what the host has learnt of its meters. State that cannot be read gives a warning, and the run goes on."""
    try:
        return choices._replace(meter_findings=learnt_meters(site, data or Path(DEFAULT_DATA)))
    except UserError as error:
        click.echo(f"Warning: What the host has learnt of its meters is not used: {_plain(str(error))}.", err=True)
        return choices


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Simulating", total=1.0)
        yield lambda share: bar.update(task, completed=share)


def simulated(site: Site, path: Path, zone: ZoneInfo | None, options: LoadOptions, choices: ReportOptions) -> Report:
    recording = read_load(path, zone or site.settings.zone, options)
    with progress_bar() as progress:
        return build.simulated(site, recording, path.name, choices, build.user_cache(), progress)


def check_output(path: Path | None, *inputs: Path | None) -> None:
    """Check what can be checked before the long part begins."""
    if path and not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UserError(f"{path}: cannot be written; name a file in a folder that exists and is yours")
    if path and path.exists() and any(other and other.exists() and other.samefile(path) for other in inputs):
        raise UserError(f"{path}: is an input too; name another file for the report, such as report.html")


def deliver(report: Report, lines: list[str], path: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(to_json_value(tables.report_reply(report)))
    else:
        lines = [*_lead(report), *lines]
        for line in lines:
            click.echo(_plain(line))
    for warning in report.warnings:
        click.echo(f"Warning: {_plain(warning)}", err=True)
    if path:
        try:
            path.write_text(
                page.standalone(report.site.settings.name, page.body(report)), encoding="utf-8", errors="replace"
            )
        except OSError as error:
            raise UserError(f"{path}: cannot be written ({error.strerror}); name another file") from None
        click.echo(f"The report is in {path}.", err=as_json)


def _lead(report: Report) -> Iterator[str]:
    """Yield the first lines: what was read, then the limit to set with its saving, and the limits that were tried."""
    if report.recording:
        yield f"Read from {report.source}"
        rows = advice.what_was_read(report.recording)
        width = max(len(row.figure) for row in rows)
        yield from (f"  {row.title:<18}{row.figure:<{width}}   {row.note}" for row in rows)
        yield ""
    if (sweep := report.sweep) and (recommended := report.recommended):
        yield from (f"{advice.instruction(recommended)}.", tables.answer(report, sweep, recommended), "")
        yield from (*_table_lines(tables.trials(report, sweep, recommended)), notes.on_sweep(sweep, recommended), "")


def _plain(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text).replace("₂", "2")


def _table_lines(table: tables.TextTable) -> list[str]:
    return aligned([table.heads, *table.rows], left=1)


@click.command()
@site_option
@click.option("--load", "load_path", type=FILE, help="A meter export to simulate. Without one, the period is real.")
@host_data_option
@click.option(
    "--from", "first", type=DATE, metavar="DATE", help=f"The first day. [default: {DEFAULT_DAYS} days in all]"
)
@click.option("--to", "last", type=DATE, metavar="DATE", help="The last day, as 2026-03-31. [default: today]")
@click.option("--sweep/--no-sweep", default=None, help="Try other limits, and recommend one. [default: with --load]")
@click.option("-o", "--output", type=FILE, help="Write the report as one HTML page.")
@study_options
@load_options
@json_option
def report(
    site_path: Path,
    load_path: Path | None,
    data: Path | None,
    first: datetime.datetime | None,
    last: datetime.datetime | None,
    sweep: bool | None,
    output: Path | None,
    zone: ZoneInfo | None,
    options: LoadOptions,
    as_json: bool,
    **study: Any,
) -> None:
    """Show which limit to set and what it saves, with the peak, energy, money, CO2 and work.

    \b
    Examples:
      wattherd report --load export.csv -o report.html
      wattherd report --data data --from 2026-03-01 --to 2026-03-31
    """
    site = read_site(site_path)
    check_output(output, site_path, load_path, study["jobs_path"])
    choices = choices_of(**study)._replace(sweep=bool(load_path) if sweep is None else sweep, hurry=True)
    if load_path and (first or last):
        raise UserError("--from and --to are for a real period, and an export is played whole; leave them out")
    if load_path or choices.sweep:
        choices = with_findings(choices, site, data)
    elif choices.meter_timing:
        raise UserError("the --meter flags are for a simulation, and a real period is measured; add --load or --sweep")
    if load_path:
        result = simulated(site, load_path, zone, options, choices)
    elif choices.jobs or not data:
        raise UserError("name an export with --load, or for a real period the host's folder with --data and no --jobs")
    else:
        span = build.period_of_days(
            site, first and first.date(), last and last.date(), datetime.datetime.now().timestamp()
        )
        with progress_bar() as progress:
            result = build.recorded(site, data, *span, choices, progress)
    lines = [f"{site.settings.name}, {tables.kind(result)}, {tables.period(result)}"]
    if not (load_path and result.sweep):
        lines.append(f"Control {advice.saving_words(site, result.ways['wattherd'], result.ways['always_on'])}")
    if hours := PeakRule.of(site).hours_words:
        lines.append(f"As on the bill, a peak counts only {hours}.")
    lines += ["", *_table_lines(tables.comparison(result)), "", *tables.findings(result)]
    lines += ["Assumptions:", *(f"- {sentence}" for sentence in result.assumptions)]
    deliver(result, lines, output, as_json)
