"""The command `wattherd usage`."""

import textwrap
from collections.abc import Mapping
from typing import Any

import click

from wattherd.cli.options import json_option, print_json
from wattherd.client.http import Client
from wattherd.common.formatting import aligned
from wattherd.jobs.usage_table import figure_cells, figure_columns, name_cells, name_columns

NOTE_WIDTH = 100


@click.command()
@click.option(
    "--from", "from_month", metavar="MONTH", help="The first month, as 2026-01. By default, twelve are shown."
)
@click.option("--to", "to_month", metavar="MONTH", help="The last month. By default, the present one.")
@click.option("--by", metavar="LIST", multiple=True, help="What gets rows of its own.  [default: user,account,month]")
@click.option("-u", "--user", help="Only this user's jobs get rows.")
@click.option("-A", "--account", help="Only this account's jobs get rows.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a file for a spreadsheet.")
@json_option
def usage(by: tuple[str, ...], as_csv: bool, as_json: bool, **filters: str | None) -> None:
    """Show core-hours, GPU-hours, energy, money and CO2 by user, account and month.

    Managers see everyone's jobs, and others their own. The rows add up to the cluster's energy.

    Example: wattherd usage --account grant7 --from 2026-01 --to 2026-12 --csv > grant7.csv
    """
    if as_csv and as_json:
        raise click.UsageError("give either --csv or --json")
    query = {**filters, "by": ",".join(by) or None}
    if as_csv:
        click.echo(Client().raw("GET", "/api/usage.csv", query=query), nl=False)
    elif as_json:
        print_json(Client().get("/api/usage", query))
    else:
        click.echo(_as_text(Client().get("/api/usage", query)))


def _as_text(statement: Mapping[str, Any]) -> str:
    by, period = statement["by"], f"from {statement['first_day']} to {statement['last_day']}"
    if not statement["rows"]:
        return f"Nothing was counted {period}."
    headings = [*["month"] * ("month" in by), *name_columns(by)]
    figures = figure_columns(statement["rows"])
    table = [[heading.upper() for heading in (*headings, *figures)]]
    for row in statement["rows"]:
        names = [*[row["month"]] * ("month" in by), *name_cells(row, by)]
        cells = figure_cells(row, statement["currency"])
        table.append(names + [cells[heading] for heading in figures])
    notes = (textwrap.fill(note, NOTE_WIDTH) for note in statement["notes"])
    return "\n".join([f"Usage {period}", "", *aligned(table, left=len(headings)), "", *notes])
