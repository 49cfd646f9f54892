"""A report as HTML: a part for the web page, and a page that stands alone."""

from pathlib import Path

import jinja2
from markupsafe import Markup

from wattherd import __version__
from wattherd.common.formatting import duration, power
from wattherd.report import advice, charts, notes, tables
from wattherd.report.build import Report, curves_of
from wattherd.report.costs import does_work
from wattherd.report.sweep import Recommendation, Sweep
from wattherd.tariffs.peaks import PeakRule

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
ACTIONS = Markup("<!-- actions -->")
"""The place in a `body` for the buttons that act on its recommendation."""


def body(report: Report) -> Markup:
    """Return the report. On an export with a sweep, the figures and the chart are those of the recommended limit."""
    site, recording, sweep, recommended = report.site, report.recording, report.sweep, report.recommended
    office_peak_watts, zone = report.office_peak_watts or 0.0, site.settings.zone
    read = answer = present = None
    if recording:
        read = {"headlines": advice.what_was_read(recording), "chart": charts.load_chart(recording)}
    if sweep and recommended:
        answer = {
            "instruction": advice.instruction(recommended),
            "words": tables.answer(report, sweep, recommended),
            "headlines": advice.headlines(site, recommended.figures, recommended.always_on, office_peak_watts),
            "chart": recording
            and charts.power_chart(curves_of(recommended.outcome, recommended.always_on_watts), zone),
            "trials": tables.trials(report, sweep, recommended),
            "trade": _trade(report, sweep, recommended),
            "method": notes.on_sweep(sweep, recommended),
        }
    if not (read and answer):
        present = {
            "headlines": advice.headlines(site, report.ways["wattherd"], report.ways["always_on"], office_peak_watts),
            "chart": charts.power_chart(report.curves, zone),
        }
    html = _TEMPLATES.get_template("body.html").render(
        report=report,
        kind=tables.kind(report),
        period=tables.period(report),
        rule=PeakRule.of(site),
        read=read,
        answer=answer,
        present=present,
        warnings=[each for each in report.warnings if not recording or each not in recording.warnings],
        findings=list(tables.findings(report)),
        comparison=tables.comparison(report),
        actions=ACTIONS,
        version=__version__,
    )
    return Markup(html)


def standalone(site_name: str, content: Markup) -> str:
    """Return a `body` as a file that needs no other."""
    style = Markup("".join(sheet.read_text(encoding="utf-8") for sheet in _SHEETS))
    return _TEMPLATES.get_template("page.html").render(name=site_name, style=style, body=content)


def _trade(report: Report, sweep: Sweep, recommended: Recommendation) -> charts.TradeChart:
    """Chart the work against the yearly cost, or against the peak where no cost is known.

    Limits under which no work is done are left out, since they would crowd the others into a corner.
    """
    priced, currency = recommended.figures.cost_per_year is not None, report.site.currency
    points = [
        charts.Dot(
            (trial.figures.cost_per_year or 0.0) if priced else trial.figures.peak_watts,
            trial.figures.work,
            power(trial.limit_watts),
            trial.recommended,
        )
        for trial in sweep.trials
        if trial.recommended or (does_work(trial.figures, recommended.always_on) and not trial.office_max_watts)
    ]
    cost_title = f"Cost a year, {currency}" if currency else "Cost a year"
    return charts.trade_chart(sorted(points), cost_title if priced else "The building's peak, W", _short, _short)


def _short(value: float) -> str:
    if abs(value) >= 1e6:
        return f"{value / 1e6:g}M"
    return f"{value / 1e3:g}k" if abs(value) >= 1e4 else f"{round(value, 9):,g}"
