"""Draws the demo in a terminal."""

import math
import textwrap
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from wattherd.common.formatting import count, power
from wattherd.demo.work import PiJob
from wattherd.store.records import Point

OFFICE, CLUSTER, LIMIT = "blue", "green", "red"
MARGIN = 8
LINES_BESIDE_CHART = 14


class DemoResult(NamedTuple):
    """What the day came to. The fields are the keys of `demo --json`."""

    limit_watts: float | None
    peak_watts: float
    uncontrolled_peak_watts: float
    work_pct: float
    tasks: int
    darts: int
    pi: float | None
    pi_error: float | None


def clock(seconds: float) -> str:
    return time.strftime("%H:%M", time.gmtime(seconds))


def chart_columns(width: int) -> int:
    """Return as many columns as fit, such that the day's half hours begin on them or they on half hours."""
    return max((columns for columns in (28, 56, 84, 112, 168) if columns <= width - MARGIN), default=14)


def chart(points: Sequence[Point | None], span: tuple[float, float], limit: float, height: int) -> Text:
    """Draw the office with the cluster stacked on it. Their letters differ too, for a terminal without colour."""
    step = limit / (height - 1)
    text = Text(no_wrap=True, overflow="crop")
    for row in reversed(range(height)):
        at_limit, middle = row == height - 1, (row + 0.5) * step
        label = {0: "0", height - 1: power(limit)}.get(row, "")
        text.append(f"{label:>{MARGIN - 1}} ", LIMIT if at_limit else "dim")
        for point in points:
            if point and middle <= point.office:
                text.append("█", OFFICE)
            elif point and middle <= point.office + point.cluster:
                text.append("▒", CLUSTER)
            else:
                text.append("▁" if at_limit else " ", LIMIT)
        text.append("\n")
    legend = Text.assemble(("█", OFFICE), " office  ", ("▒", CLUSTER), " cluster  ", ("▁", LIMIT), " limit")
    legend.align("center", max(0, len(points) - 10))
    return text.append(" " * MARGIN + clock(span[0]), "dim").append(legend).append(clock(span[1]), "dim")


def _node(node: dict[str, Any]) -> list[RenderableType]:
    if node["state"] == "running":
        filled = round(node["duty"] * 6)
        state = Text.assemble(("■" * filled, CLUSTER), ("·" * (6 - filled), "dim"), f" {node['duty']:4.0%}")
    else:
        words = {"up": "starting", "down": "stopping"}.get(node["heading"])
        state = Text(f"{words or 'off':11}", "yellow" if words else "dim")
    return [Text(node["name"]), state]


def nodes(every: Sequence[dict[str, Any]], across: int) -> Table:
    table = Table.grid(padding=(0, 2))
    rows = math.ceil(len(every) / across)
    for row in range(rows):
        table.add_row(*(cell for node in every[row::rows] for cell in _node(node)))
    return table


def screen(status: dict[str, Any], picture: Text, job: PiJob, link: str, width: int) -> RenderableType:
    estimate = f"π ≈ {job.pi:.5f} after {count(job.darts, 'dart')}" if job.pi else "No darts have landed yet"
    alarms = [f"! {alarm['text']}" for alarm in status["alarms"]]
    why = Text(alarms[0], "yellow") if alarms else Text(f"Why: {status['reason']}", "dim")
    headline = Text.assemble((f"{clock(status['time'])}  ", "bold"), status["summary"])
    headline.truncate(width, overflow="ellipsis")
    lines = textwrap.wrap(why.plain, width, max_lines=2, placeholder="…")
    why.plain = "\n".join([*lines, ""][:2])  # always two lines, so that the chart stays in its place
    page = Text.assemble("The web page: ", (link, "underline"))
    return Group(headline, why, picture, "", nodes(status["nodes"], 3 if width >= 70 else 2), "", estimate, page)


def describe_result(result: DemoResult) -> str:
    rows = {
        "Limit": f"{power(result.limit_watts)} on half-hour means" if result.limit_watts else "none",
        "Peak without control": power(result.uncontrolled_peak_watts),
        "Peak with control": power(result.peak_watts),
        "Work done": f"{result.work_pct:.0f}% of what the nodes could do with no limit",
        "Darts thrown": f"{result.darts:,} in {count(result.tasks, 'task')}",
        "π": f"{result.pi:.5f} ± {result.pi_error:.5f}" if result.pi else "no task has ended",
    }
    return "\n".join(f"{name:22}{value}" for name, value in rows.items())
