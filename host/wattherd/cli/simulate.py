"""`wattherd simulate`."""

from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from wattherd.cli.load import load_options
from wattherd.cli.options import json_option, site_option
from wattherd.cli.report import (
    FILE,
    check_output,
    choices_of,
    deliver,
    host_data_option,
    simulated,
    study_options,
    with_findings,
)
from wattherd.common.formatting import duration, money, power
from wattherd.loads import LoadOptions
from wattherd.report import tables
from wattherd.report.build import Report
from wattherd.report.formatting import number, scaled
from wattherd.site import read_site
from wattherd.tariffs.peaks import PeakRule


@click.command()
@site_option
@click.option("--load", "load_path", type=FILE, required=True, help="The office's load: any meter export.")
@click.option("--report", "output", type=FILE, help="Write one HTML page with the chart.")
@click.option("--sweep", is_flag=True, help="Also try other limits, and recommend one.")
@host_data_option
@study_options
@load_options
@json_option
def simulate(
    site_path: Path,
    load_path: Path,
    output: Path | None,
    sweep: bool,
    data: Path | None,
    zone: ZoneInfo | None,
    options: LoadOptions,
    as_json: bool,
    **study: Any,
) -> None:
    """Show what this site would have done on a recorded load.

    \b
    Example:
      wattherd simulate --site site.toml --load export.csv --report report.html
    """
    site = read_site(site_path)
    check_output(output, site_path, load_path, study["jobs_path"])
    choices = with_findings(choices_of(**study), site, data)._replace(sweep=sweep, compare=bool(output))
    report = simulated(site, load_path, zone, options, choices)
    deliver(report, _lines(report), output, as_json)


def _lines(report: Report) -> list[str]:
    summary, ours, tariff = report.summary, report.ways["wattherd"], report.site.tariff
    assert summary
    rows = {
        "Period": tables.period(report),
        "Peak": f"{power(summary.peak_watts)} with control, {power(summary.uncontrolled_peak_watts)} without,"
        f" {power(summary.office_peak_watts)} for the office alone (highest {PeakRule.of(report.site).words})",
        "Work": f"{number(summary.work)} node-hours: {summary.work_pct:.1f}% of the most that the limits allow,"
        f" {summary.always_on_work_pct:.1f}% of every node at full speed",
        "Nodes": f"{scaled(summary.cluster_kwh, 'kWh', 'MWh')}, {summary.starts_per_node_day:g} starts a node a day"
        + (f", {scaled(ours.co2_kg, 'kg', 't')} of CO2" if ours.co2_kg is not None else ""),
    }
    if ours.cost is not None:
        currency = tariff.currency if tariff else ""
        rows["Cost"] = (
            f"{money(ours.cost, currency)} on top of the office's, or {money(ours.cost_per_year, currency)} a year"
        )
    if waits := ours.waits:
        mean, most = (duration(hours * 3600) for hours in (waits.mean_wait_hours, waits.p95_wait_hours))
        late = "" if waits.late is None else f", {waits.late:,} late"
        rows["Jobs"] = (
            f"{waits.finished:,} of {waits.jobs:,} finished{late}; waits: {mean} on average, 95% within {most}"
        )
    return [*(f"{title:<8}{text}" for title, text in rows.items()), *tables.findings(report)]
