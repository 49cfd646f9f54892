"""The answer to a report's first question, in words: what was read, which limit to set, and what that saves."""

from typing import NamedTuple

import numpy as np

from wattherd.common.formatting import duration, money, power
from wattherd.loads import Recording
from wattherd.report.costs import Figures, does_work, yearly_saving
from wattherd.report.formatting import moment, number
from wattherd.report.sweep import Recommendation
from wattherd.site import Site


class Headline(NamedTuple):
    """One of the figures with which a report begins."""

    title: str
    figure: str
    note: str


def what_was_read(recording: Recording) -> list[Headline]:
    """Return an export's own energy, peak and period, which can be held against a bill."""
    start, zone = recording.times[0], recording.zone
    fed = f"{recording.exported_kwh:,.1f} kWh fed back" if recording.exported_kwh else "Nothing fed back"
    peak_time = recording.times[int(np.argmax(recording.watts))]
    return [
        Headline("Energy drawn", f"{recording.kwh:,.1f} kWh", fed),
        Headline(
            "Highest interval",
            power(recording.peak_watts),
            f"The mean of {duration(recording.step_seconds)}, on {moment(peak_time, zone)}",
        ),
        Headline(
            "Period",
            duration(recording.end - start),
            f"{moment(start, zone)} to {moment(recording.end, zone)}, in {zone}",
        ),
    ]


def instruction(recommended: Recommendation) -> str:
    """Return such words as 'Set the limit "Contract" to 3.68 kW on 30-minute means'."""
    limit, replaced = recommended.limit, recommended.replaces
    which = f'the limit "{limit.name}"' if limit.name else "the limit"
    verb = "Add a limit of" if replaced is None else f"Keep {which} at" if limit == replaced else f"Set {which} to"
    means = f"{'rolling ' if limit.rolling else ''}{limit.window_minutes:g}-minute means"
    parts = [f"{verb} {power(limit.watts)} on {means if limit.window_minutes else 'every reading'}", limit.hours_words]
    return ", ".join(filter(None, parts))


def replacement(recommended: Recommendation) -> str:
    """Say which of the site's limits the recommended one takes the place of, if it is a change."""
    replaced = recommended.replaces
    if replaced is None or replaced == recommended.limit:
        return ""
    unnamed = replaced.model_copy(update={"name": None})
    hours = f", {replaced.hours_words}" if replaced.hours_words else ""
    return f"It takes the place of {unnamed.title}{hours}."


def saving_words(site: Site, ours: Figures, always_on: Figures) -> str:
    """Say what a run saves beside running every node all the time. The words follow "It" or a limit's name."""
    if not does_work(ours, always_on):
        return "leaves the nodes no work to speak of, so no saving is claimed."
    work = f"and the nodes still do {ours.work / always_on.work:.0%} of that work" if always_on.work else "at no cost"
    beside = f"beside running every node all the time, {work}."
    if (saved := yearly_saving(ours, always_on)) is not None:
        return f"saves {money(saved, site.currency)} a year in demand charges {beside}"
    avoided = power(max(0.0, always_on.peak_watts - ours.peak_watts))
    return f"takes {avoided} off the peak {beside} With the tariff's demand charge, the report says what that is worth."


def headlines(site: Site, ours: Figures, always_on: Figures, office_peak_watts: float) -> list[Headline]:
    """Return a run's saving, peak and work, each beside running every node all the time."""
    currency, saved = site.currency, yearly_saving(ours, always_on)
    if not does_work(ours, always_on):
        first = Headline("Demand charge saved", "None", "The nodes do no work")
    elif saved is not None:
        first = Headline("Demand charge saved", money(saved, currency), "A year, beside always on")
    elif ours.cost_per_year is not None:
        yearly = (money(way.cost_per_year, currency) for way in (ours, always_on))
        first = Headline("Cost a year", next(yearly), f"Always on: {next(yearly)}")
    else:
        first = Headline("Cluster's energy", f"{number(ours.kwh)} kWh", f"Always on: {number(always_on.kwh)} kWh")
    share = f"{ours.work / always_on.work:.0%} of always on" if always_on.work else "No work was waiting"
    return [
        first,
        Headline("Peak with control", power(ours.peak_watts), f"The office alone: {power(office_peak_watts)}"),
        Headline("Peak without", power(always_on.peak_watts), "With every node always on"),
        Headline("Work, node-hours", number(ours.work), share),
    ]
