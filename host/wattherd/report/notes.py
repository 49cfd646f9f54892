"""What a report assumes, in sentences."""

from collections.abc import Iterator

from wattherd.common.formatting import count, duration, money, power
from wattherd.loads import Recording
from wattherd.report.costs import ONE_BILL_DAYS, CostModel
from wattherd.report.job_list import JobList
from wattherd.report.scenarios import Estimate
from wattherd.report.spans import WARM_UP_DAYS
from wattherd.report.sweep import Recommendation, Sweep
from wattherd.series.localtime import DAY, HOUR
from wattherd.site import Site
from wattherd.site.hours import Hours, clock_text
from wattherd.site.tariffs import Tariff
from wattherd.tariffs.market import PUBLISHED_HOUR, Market
from wattherd.tariffs.peaks import PeakRule


def load_warnings(site: Site, recording: Recording) -> Iterator[str]:
    yield from recording.warnings
    if recording.step_seconds > 1.5 * site.settings.sample_seconds:
        text = f"Coarse data hides short peaks: this load has one value every {duration(recording.step_seconds)}."
        text += " The real office jumps more, so expect somewhat less work and more risk than shown."
        if site.tariff and site.tariff.demand and site.tariff.demand.window_minutes * 60 < 0.9 * recording.step_seconds:
            text += " The bill is on a shorter time than that, so its real peaks are higher, and so is the right limit."
        elif any(limit.window_minutes * 60 < 0.9 * recording.step_seconds for limit in site.building_limits):
            text += " A limit here is on a shorter time than that, so its real peaks are higher."
        yield text
    if len(site.building_limits) < len(site.limits):
        yield "In a simulation, limits on single phases or circuits see only their nodes, and no office load."


def no_billed_window(rule: PeakRule) -> str:
    return (
        f"The bill counts only windows that begin {rule.hours_words}, and this period has none. So it has no peak, and"
        " no limit can be recommended from it."
    )


def sweep_warnings(sweep: Sweep, recommended: Recommendation) -> Iterator[str]:
    """Warn where the sweep's longer samples change the work."""
    rough, work = recommended.rough_work, recommended.figures.work
    if rough is not None and work and abs(change := rough / work - 1) >= 0.02:
        yield (
            f"The sweep's quicker runs gave the recommended limit {abs(change):.0%} {'more' if change > 0 else 'less'}"
            " work than its full run did, so the other limits' figures may be as far off."
        )


def on_estimate(estimate: Estimate, seconds: float) -> str:
    return (
        f"These figures are estimated. The real controller played {estimate.played_hours:,.0f} of the"
        f" {seconds / HOUR:,.0f} hours, in {count(estimate.spans, 'span')}: the likely peaks, and a sample of the rest."
        f" The other hours are calculated from the load and corrected by that sample. The work's standard error is"
        f" {estimate.work_error_pct:g}%, and an hour that was not played may hold a higher peak."
    )


def on_sweep(sweep: Sweep, recommended: Recommendation) -> str:
    which = "Each limit"
    if recommended.rough_work is not None:
        exact = (
            "recommended and the present limit are"
            if any(t.present and not t.recommended for t in sweep.trials)
            else "recommended limit is"
        )
        which = f"The {exact} played whole, in the site's own samples. Each other limit"
    samples = f"on samples of {duration(sweep.sample_seconds)}"
    estimates = [trial.estimate for trial in sweep.trials if trial.estimate]
    if not estimates:
        return f"{which} is a run of its own, {samples}."
    hours = [estimate.played_hours for estimate in estimates]
    span = " to ".join(dict.fromkeys(f"{each:,.0f}" for each in (min(hours), max(hours))))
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
    hours = " to ".join(map(clock_text, (night.from_minute, night.to_minute)))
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
        yield "No energy price is known, since the tariff has none and there is no feed."
    yield (
        _demand(PeakRule.of(market.site), tariff.currency)
        if tariff.demand
        else "No demand charge is known, since the tariff has none."
    )
    if "carbon" not in costs.unknown:
        yield "No carbon figure is known, since the tariff has none and there is no feed."
    for signal, share in costs.unknown.items():
        if share > 0.005:
            yield f"The {signal} feed has nothing for {share:.0%} of the period. Its mean stands in there."
    if (tariff.demand or "price" in costs.unknown) and not 0.95 < costs.seconds / (365 * DAY) < 1.05:
        month = ", and its peak stands for every month's" if costs.seconds < ONE_BILL_DAYS * DAY else ""
        yield f"A year is this period of {duration(costs.seconds)} scaled{month}. Other seasons may differ."


def on_tariff(site: Site) -> str:
    """Say what the site's tariff is, in a sentence on energy and one on demand."""
    tariff, energy = site.tariff or Tariff(), "No energy price is known."
    if tariff.periods or any(feed.signal == "price" for feed in site.feeds):
        energy = "The price of energy changes with the time."
    elif tariff.price_per_kwh is not None:
        energy = f"A kWh costs {tariff.price_per_kwh:g} {tariff.currency}".strip() + "."
    return f"{energy} {_demand(PeakRule.of(site), tariff.currency) if tariff.demand else 'No demand charge is known.'}"


def _demand(rule: PeakRule, currency: str) -> str:
    terms, rate = rule.terms, "by steps"
    if terms.per_kw_month is not None:
        rate = f"{money(terms.per_kw_month, currency)} a kW a month"
    elif terms.per_kw_year is not None:
        rate = f"{money(terms.per_kw_year, currency)} a kW a year"
    peak = f"highest {rule.words}" + (f" on {terms.top_days} days" if terms.top_days > 1 else "")
    basis = {"month": f"each month's {peak}", "year": f"the year's {peak}", "mean": f"the mean of 12 months' {peak}"}
    ratchet = f", or {terms.ratchet:.0%} of that of the 11 months before if that is more" if terms.ratchet else ""
    begins = f" A bill begins on day {terms.first_day} of the month." if terms.first_day > 1 else ""
    return f"Demand is charged {rate} on {basis[terms.peak]}{ratchet}.{begins}"
