"""A statement of usage as the cells of a table, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from wattherd.common.formatting import one_line

LABELS = {"jobs": "All jobs", "others": "Other jobs", "idle": "Idle", "cluster": "Cluster"}
_FIGURES = ("Core-hours", "GPU-hours", "kWh", "Cost", "CO2 kg")
_ESTIMATED_SHARE = 0.001


def name_cells(row: Mapping[str, Any], by: Sequence[str]) -> list[str]:
    """Return a cell for the user and one for the account, as far as the statement is grouped by them, or one label."""
    columns = name_columns(by)
    if row["kind"] != "jobs" or columns == [""]:
        return [LABELS[row["kind"]], *[""] * (len(columns) - 1)]
    return [one_line(row[column]) or "(none)" for column in columns]


def name_columns(by: Sequence[str]) -> list[str]:
    """Return the columns that name a row. With neither user nor account, there is one with no heading."""
    return [column for column in ("user", "account") if column in by] or [""]


def figure_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the headings of the figures. The cloud has one only where it was used."""
    return [*_FIGURES, *["Cloud"] * any(row["cloud_usd"] for row in rows)]


def figure_cells(row: Mapping[str, Any], currency: str) -> dict[str, str]:
    """Return the cells by their headings. What rests on an estimate begins with ~, and what is not known is a dash."""
    mark = "~" if row["estimated_kwh"] > _ESTIMATED_SHARE * row["kwh"] else ""
    hours = ["" if row["kind"] == "idle" else _number(row[key]) for key in ("core_hours", "gpu_hours")]
    cost = "–" if row["cost"] is None else f"{mark}{_number(row['cost'])} {currency}".strip()
    co2 = "–" if row["co2_kg"] is None else mark + _number(row["co2_kg"])
    cells = dict(zip(_FIGURES, [*hours, mark + _number(row["kwh"]), cost, co2], strict=True))
    return cells | {"Cloud": f"~${_number(row['cloud_usd'])}" if row["cloud_usd"] else ""}


def _number(value: float) -> str:
    """Return a figure with two decimals, or with as many more as it needs not to look like nothing."""
    if not round(value, 6):
        return "0"
    return f"{value:,.2f}" if abs(value) >= 0.01 else f"{value:.6f}".rstrip("0")
