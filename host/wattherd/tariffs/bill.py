"""The demand charge that a building's peaks add to its bill."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from wattherd.series import localtime
from wattherd.site import Site
from wattherd.site.tariffs import DemandCharge


def demand_terms(site: Site) -> DemandCharge:
    """Return the tariff's demand charge, or else a monthly peak on the main limit's window, at no charge."""
    if site.tariff and site.tariff.demand:
        return site.tariff.demand
    limit = site.main_limit
    if limit is None or limit.window_minutes < 1:
        return DemandCharge()
    return DemandCharge(window_minutes=limit.window_minutes, rolling=limit.rolling)


def months(terms: DemandCharge, days: localtime.Numbers) -> localtime.Numbers:
    """Return the bill that each day is on, numbered as the month in which it begins."""
    return localtime.months(days - (terms.first_day - 1))


def month_peak(terms: DemandCharge, day_peaks: Iterable[float]) -> float:
    highest = sorted(day_peaks, reverse=True)[: terms.top_days]
    return max(terms.minimum_watts, fmean(highest) if highest else 0.0)


def free_peak(terms: DemandCharge, day_peaks: Iterable[float]) -> float:
    """Return the highest window mean that adds to no bill, given the days of the month so far, or of the year.

    A ratchet's floor is not free: to use it is to renew it for eleven more months.
    """
    highest = sorted(day_peaks, reverse=True)[terms.top_days - 1 :]
    return max(highest[0] if highest else 0.0, terms.minimum_watts if terms.top_days == 1 else 0.0)


def billed_watts(terms: DemandCharge, peaks: Mapping[int, float]) -> dict[int, float]:
    """Return the watts that each month is charged for, from each month's peak. Months count from January 1970."""
    billed = {}
    for month, peak in peaks.items():
        earlier = (
            peaks.get(other, None if other > min(peaks) else terms.past_peak_watts)
            for other in range(month - 11, month)
        )
        before = [max(watts, terms.minimum_watts) for watts in earlier if watts is not None]
        if terms.peak == "year":
            billed[month] = max(watts for other, watts in peaks.items() if other // 12 == month // 12)
        elif terms.peak == "mean":
            billed[month] = fmean([*before, peak])
        else:
            billed[month] = max(peak, terms.ratchet * max(before, default=0.0))
    return billed


def monthly_charge(terms: DemandCharge, watts: float) -> float:
    if terms.steps:
        return next((step for step in terms.steps if watts <= step.up_to_watts), terms.steps[-1]).per_month
    return watts / 1000 * (terms.per_kw_month or (terms.per_kw_year or 0.0) / 12)
