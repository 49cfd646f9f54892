"""A report as HTML: a part for the web page, and a page that stands alone."""

from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from wattherd import __version__
from wattherd.common.formatting import duration, money, power
from wattherd.report import charts, notes, tables
from wattherd.report.build import Report
from wattherd.report.costs import peak_limit
from wattherd.report.formatting import number, window_words
from wattherd.report.sweep import Sweep

_HERE = Path(__file__).parent
_SHEETS = [_HERE.parent / "web" / "static" / name for name in ("base.css", "report.css")]
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(power=power, duration=duration)


class Headline(NamedTuple):
    title: str
    figure: str
    note: str


def body(report: Report) -> Markup:
    sweep = report.sweep
    html = _TEMPLATES.get_template("body.html").render(
        report=report,
        kind=tables.kind(report),
        about_sweep=notes.on_sweep(sweep) if sweep else None,
        period=tables.period(report),
        window=window_words(peak_limit(report.site)),
        headlines=_headlines(report),
        chart=charts.power_chart(report.curves, report.site.settings.zone),
        findings=list(tables.findings(report)),
        comparison=tables.comparison(report),
        trials=tables.trials(report, sweep) if sweep else None,
        advice=tables.advice(sweep) if sweep else None,
        trade=_trade(report, sweep) if sweep else None,
        version=__version__,
    )
    return Markup(html)


def standalone(site_name: str, content: Markup) -> str:
    """Return a `body` as a file that needs no other."""
    style = Markup("".join(sheet.read_text(encoding="utf-8") for sheet in _SHEETS))
    return _TEMPLATES.get_template("page.html").render(name=site_name, style=style, body=content)


def _headlines(report: Report) -> list[Headline]:
    ours, other = report.ways["wattherd"], report.ways["always_on"]
    currency = report.site.tariff.currency if report.site.tariff else ""
    share = f"{ours.work / other.work:.0%} of always on" if other.work else "No work was waiting"
    found = [
        Headline("Peak with control", power(ours.peak_watts), f"The office alone: {power(report.office_peak_watts)}"),
        Headline("Peak without", power(other.peak_watts), "With every node always on"),
        Headline("Work, node-hours", number(ours.work), share),
    ]
    if ours.demand_cost_per_year is not None and other.demand_cost_per_year is not None:
        saved = money(other.demand_cost_per_year - ours.demand_cost_per_year, currency)
        return [*found, Headline("Demand charge saved", saved, "A year, beside always on")]
    if ours.cost_per_year is not None:
        yearly = (money(way.cost_per_year, currency) for way in (ours, other))
        return [*found, Headline("Cost a year", next(yearly), f"Always on: {next(yearly)}")]
    return [*found, Headline("Energy", f"{number(ours.kwh)} kWh", f"Always on: {number(other.kwh)} kWh")]


def _trade(report: Report, sweep: Sweep) -> charts.TradeChart:
    """Chart the work against the yearly cost, or against the peak where no cost is known."""
    priced = sweep.trials[0].figures.cost_per_year is not None
    currency = report.site.tariff.currency if report.site.tariff else ""
    points = [
        (
            (trial.figures.cost_per_year or 0.0) if priced else trial.figures.peak_watts,
            trial.figures.work,
            power(trial.limit_watts) if trial.recommended else "",
        )
        for trial in sweep.trials
    ]
    cost_title = f"Cost a year, {currency}" if currency else "Cost a year"
    title = cost_title if priced else "The building's peak"
    return charts.trade_chart(sorted(points), title, _short if priced else power, _short)


def _short(value: float) -> str:
    return next(
        (f"{value / size:g}{mark}" for size, mark in ((1e6, "M"), (1e3, "k")) if abs(value) >= size), f"{value:g}"
    )
