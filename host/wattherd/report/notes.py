"""What a report assumes, in sentences."""

from collections.abc import Iterator

from wattherd.common.formatting import count, duration, money, power
from wattherd.loads import Recording
from wattherd.report.costs import ONE_BILL_DAYS, CostModel
from wattherd.report.formatting import window_words
from wattherd.report.job_list import JobList
from wattherd.report.scenarios import Estimate
from wattherd.report.spans import WARM_UP_DAYS
from wattherd.report.sweep import Sweep
from wattherd.series.localtime import DAY, HOUR
from wattherd.site import Site
from wattherd.site.hours import Hours
from wattherd.site.tariffs import DemandCharge
from wattherd.tariffs.market import PUBLISHED_HOUR, Market


def load_warnings(site: Site, recording: Recording) -> Iterator[str]:
    yield from recording.warnings
    if recording.step_seconds > 1.5 * site.settings.sample_seconds:
        text = f"Coarse data hides short peaks: this load has one value every {duration(recording.step_seconds)}."
        text += " The real office jumps more, so expect somewhat less work and more risk than shown."
        if any(limit.window_minutes * 60 < 0.9 * recording.step_seconds for limit in site.building_limits):
            text += " A limit here is on a shorter time than that, so its real peaks are higher."
        yield text
    if len(site.building_limits) < len(site.limits):
        yield "In a simulation, limits on single phases or circuits see only their nodes, and no office load."


def sweep_warnings(sweep: Sweep, work: float) -> Iterator[str]:
    """Warn where the sweep's samples change the work. `work` is what the present limit gave on the site's own."""
    present = next((trial for trial in sweep.trials if trial.present), None)
    if present and work and abs(change := present.figures.work / work - 1) >= 0.02:
        yield (
            f"The sweep's samples of {duration(sweep.sample_seconds)} give the present limit {abs(change):.0%}"
            f" {'more' if change > 0 else 'less'} work than the site's do, so compare its rows only with each other."
        )


def on_estimate(estimate: Estimate, seconds: float) -> str:
    return (
        f"These figures are estimated. The real controller played {estimate.played_hours:,.0f} of the"
        f" {seconds / HOUR:,.0f} hours, in {count(estimate.spans, 'span')}: the likely peaks, and a sample of the rest."
        f" The other hours are calculated from the load and corrected by that sample. The work's standard error is"
        f" {estimate.work_error_pct:g}%, and an hour that was not played may hold a higher peak."
    )


def on_sweep(sweep: Sweep) -> str:
    samples = f"on samples of {duration(sweep.sample_seconds)}"
    estimates = [trial.estimate for trial in sweep.trials if trial.estimate]
    if not estimates:
        return f"Each limit of the sweep is a run of its own, {samples}."
    hours = [estimate.played_hours for estimate in estimates]
    span = " to ".join(dict.fromkeys(f"{each:,.0f}" for each in (min(hours), max(hours))))
    which = "Each limit" if len(estimates) == len(sweep.trials) else "Each limit but the present one"
    return (
        f"{which} is estimated from {span} hours that the real controller played, {samples}."
        f" The work's standard error is {max(estimate.work_error_pct for estimate in estimates):g}% at most."
    )


def on_simulation(site: Site, jobs: JobList | None, sampled: bool) -> Iterator[str]:
    began = (
        f"It first warmed up on {WARM_UP_DAYS} typical days" if sampled else "It began knowing nothing of the building"
    )
    yield (
        f"The real controller ran on samples of {duration(site.settings.sample_seconds)}, with"
        f" {count(len(site.nodes), 'node')} that draw what the site file says: {power(site.full_watts)} in all."
        f" {began}. No reading or wake was lost."
    )
    if jobs is None:
        yield "Work is always waiting, so no node is ever idle, and switching idle nodes off saves nothing."
    else:
        skipped = f" ({jobs.skipped:,} more had no run time or processors)" if jobs.skipped else ""
        yield (
            f"The work is from the {count(len(jobs.jobs), 'job')} of {jobs.name}{skipped}. A job takes the"
            " free cores of any nodes, runs as fast on each, and loses nothing when a node stops."
            " A job that is not finished counts with its wait so far."
        )
    if site.feeds and (site.rules or (jobs and jobs.jobs[0].deadline)):
        yield f"Rules and plans know each day's prices and carbon from {PUBLISHED_HOUR}:00 on the day before."


def on_baselines(night: Hours) -> str:
    hours = " to ".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (night.from_minute, night.to_minute))
    return f"The other three ways keep no limit. The night timetable has every node on from {hours}, and off by day."


def on_money(market: Market, costs: CostModel) -> Iterator[str]:
    tariff = market.tariff
    yield "Energy, money and CO₂ are what the cluster adds to the office's own. Work is in hours of a node of speed 1."
    if "price" in costs.unknown:
        parts = ["the feed's price"] if "price" in market.feeds else []
        if tariff.price_per_kwh is not None:
            parts += ["the time-of-use price" if tariff.periods else market.format_value("price", tariff.price_per_kwh)]
        sold = market.format_value("price", tariff.export_per_kwh)
        yield f"Energy costs {' plus '.join(parts)}. Solar surplus costs what it would have earned: {sold}."
    else:
        yield "No energy price is known; add price_per_kwh under [tariff], or a feed."
    yield (
        _demand(tariff.demand, tariff.currency) if tariff.demand else "No demand charge is known; add [tariff.demand]."
    )
    if "carbon" not in costs.unknown:
        yield "No carbon figure is known; add carbon_g_per_kwh under [tariff], or a feed."
    for signal, share in costs.unknown.items():
        if share > 0.005:
            yield f"The {signal} feed has nothing for {share:.0%} of the period. Its mean stands in there."
    if (tariff.demand or "price" in costs.unknown) and not 0.95 < costs.seconds / (365 * DAY) < 1.05:
        month = ", and its peak stands for every month's" if costs.seconds < ONE_BILL_DAYS * DAY else ""
        yield f"A year is this period of {duration(costs.seconds)} scaled{month}. Other seasons may differ."


def _demand(terms: DemandCharge, currency: str) -> str:
    rate = "by steps"
    if terms.per_kw_month is not None:
        rate = f"{money(terms.per_kw_month, currency)} a kW a month"
    elif terms.per_kw_year is not None:
        rate = f"{money(terms.per_kw_year, currency)} a kW a year"
    peak = f"highest {window_words(terms.window)}" + (f" on {terms.top_days} days" if terms.top_days > 1 else "")
    basis = {"month": f"each month's {peak}", "year": f"the year's {peak}", "mean": f"the mean of 12 months' {peak}"}
    ratchet = f", or {terms.ratchet:.0%} of that of the 11 months before if that is more" if terms.ratchet else ""
    return f"Demand is charged {rate} on {basis[terms.peak]}{ratchet}."
