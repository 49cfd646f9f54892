"""The `learn` command."""

import contextlib
import os
import sys
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from wattherd.cli.host import data_option
from wattherd.cli.load import load_options, print_summary, summary
from wattherd.cli.options import json_option, print_json, site_option
from wattherd.common.formatting import count, duration, power
from wattherd.errors import UserError
from wattherd.loads import LoadOptions, read_load
from wattherd.loads.profile import PROFILE_FILE, move_to_present, quarter_means, weeks_out_of_season
from wattherd.series.localtime import HOUR, QUARTER
from wattherd.site import read_site
from wattherd.store import folder
from wattherd.store.state_file import ExportedProfile, write_state

SAME_SEASON_WEEKS = 6
MAX_STEP_SECONDS = 2 * HOUR


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@site_option
@data_option
@load_options
@json_option
def learn(file: Path, site_path: Path, data: Path, zone: ZoneInfo | None, options: LoadOptions, as_json: bool) -> None:
    """Start the host's load profile from a meter export.

    Run it on the host, before the first start or while the host runs. It fills only the times that the profile lacks.

    \b
    Example:
      wattherd learn export.csv --data /var/lib/wattherd
    """
    site_zone = read_site(site_path).settings.zone
    recording = read_load(file, zone or site_zone, options)
    if recording.step_seconds > MAX_STEP_SECONDS:
        step = duration(recording.step_seconds)
        raise UserError(f"{file} has one value for {step}, which hides the time of day; export hours or less")
    quarters = quarter_means(recording.times, recording.watts, recording.end, recording.gaps)
    moved = move_to_present(quarters, time.time(), site_zone)
    if moved is None:
        raise UserError(f"{file} has no quarter of an hour that is past; see how it is read with wattherd load")
    _leave_for_host(data, ExportedProfile(name=file.name, quarters=moved.quarters.rows()))

    means, warnings = moved.quarters.values, list(recording.warnings)
    first, last = (datetime.fromtimestamp(edge, site_zone).isoformat() for edge in (moved.start, moved.end))
    if (off := weeks_out_of_season(moved.weeks)) > SAME_SEASON_WEEKS:
        warnings.append(f"The weeks used are {off} from this time of year. An export of this season would fit better.")
    if as_json:
        used = {"first": first, "last": last, "quarters": len(means), "moved_weeks": moved.weeks}
        print_json({**summary(recording), "warnings": warnings, "used": used})
    else:
        print_summary(recording)
        span = duration(len(means) * QUARTER)
        click.echo(f"Used     {first} to {last} ({span}, mean {power(means.mean())}), as the load beside the nodes")
        if moved.weeks:
            click.echo(f"Moved    forward by {count(moved.weeks, 'week')}, with each weekday and time of day kept")
        click.echo(f"The host of {data} fills its load profile's gaps with it: at once if it runs, or at its start.")
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)


def _leave_for_host(data: Path, profile: ExportedProfile) -> None:
    """Write the file so that the folder's owner can read it, even when root runs the command."""
    try:
        data.mkdir(mode=folder.MODE, parents=True, exist_ok=True)
        write_state(data / PROFILE_FILE, profile.model_dump())
        if sys.platform != "win32" and os.geteuid() == 0:
            owner = data.stat()
            with contextlib.suppress(FileNotFoundError):  # a running host has taken it already
                os.chown(data / PROFILE_FILE, owner.st_uid, owner.st_gid, follow_symlinks=False)
    except OSError as error:
        cure = "run this as the data folder's owner, or name another with --data"
        raise UserError(f"{data / PROFILE_FILE} cannot be written ({error.strerror}); {cure}") from None
