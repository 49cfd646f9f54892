"""The ways to run a cluster that a report compares."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wattherd.control import Controller
from wattherd.control.messages import Cap, Orders
from wattherd.report.job_list import ListedJob
from wattherd.report.workload import JobListWorkload, Planner, Waits
from wattherd.series import localtime
from wattherd.series.localtime import Series
from wattherd.simulation import Load, Outcome, Summary, simulate, summarise
from wattherd.simulation.outcome import score_limit
from wattherd.simulation.run import with_export
from wattherd.site import Site
from wattherd.site.hours import Hours
from wattherd.store.windows import WindowMeans
from wattherd.tariffs.market import Market
from wattherd.tariffs.policy import TariffPolicy, has_rules
from wattherd.tariffs.usage import working_nodes
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob, Demand

Progress = Callable[[float], None]
OrdersAt = Callable[[float, float, Mapping[str, float]], Orders]
NIGHT = Hours.model_validate({"from": "20:00", "to": "06:00"})


class PlayedSpans(NamedTuple):
    """What was really played of a run that is estimated."""

    spans: tuple[Outcome, ...]
    work_error_pct: float
    """The standard error of the run's work."""

    @property
    def estimate(self) -> "Estimate":
        hours = sum(span.seconds for span in self.spans) / localtime.HOUR
        return Estimate(round(hours, 1), len(self.spans), round(self.work_error_pct, 2))


class Estimate(NamedTuple):
    """How much of a run was played, and how well the rest is known."""

    played_hours: float
    spans: int
    work_error_pct: float


class Run(NamedTuple):
    outcome: Outcome
    waits: Waits | None = None
    sample: PlayedSpans | None = None
    """The spans that an estimate rests on, or None where all of the outcome was played or measured."""
    windows: WindowMeans | None = None
    """The building's windows that the bill counts, where the history has them more exactly than the outcome's steps."""


def summary_of(run: Run) -> Summary:
    """Summarise a run. For one that is estimated, the windows that the nodes put over are only those of its sample."""
    summary, limits = summarise(run.outcome), run.outcome.site.building_limits
    if run.sample is None:
        return summary
    scores = []
    for limit, whole in zip(limits, summary.limits, strict=True):
        played = [score_limit(limit, span) for span in run.sample.spans]
        scores.append(
            whole._replace(
                peak_watts=max([whole.peak_watts, *(score.peak_watts for score in played if score.windows)]),
                windows=sum(score.windows for score in played),
                windows_over=sum(score.windows_over for score in played),
                office_windows_over=sum(score.office_windows_over for score in played),
                worst_excess_pct=max(score.worst_excess_pct for score in played),
                all_windows_over=sum(score.all_windows_over for score in played),
            )
        )
    return summary._replace(limits=tuple(scores))


class SimulatedPolicy:
    """The policy in a simulation, where it knows only what had been published by each moment."""

    def __init__(self, market: Market) -> None:
        self._policy, self._whole = TariffPolicy(market.site), market
        self._hour, self._market = -1.0, market
        self.use_profile = self._policy.use_profile

    def _known(self, now: float) -> Market:
        if now // localtime.HOUR != self._hour:
            self._hour, self._market = now // localtime.HOUR, self._whole.as_published(now)
        return self._market

    def orders(self, now: float, office: float, duty: Mapping[str, float], demand: Demand | None = None) -> Orders:
        self._policy.usage.record(now, office, working_nodes(duty, demand))
        return self._policy.orders(now, self._known(now))

    def concurrency_limits(self, now: float, jobs: Sequence[DeadlineJob]) -> Mapping[str, ConcurrencyLimit]:
        return self._policy.concurrency_limits(now, self._known(now), jobs)


def stages(total: int, progress: Progress | None) -> Callable[[], Progress]:
    """Return a function that gives, at each call, the progress callback for one more of `total` runs."""
    counter = itertools.count()

    def stage() -> Progress:
        done = next(counter)
        return lambda share: progress((done + share) / total) if progress else None

    return stage


def simulate_site(
    market: Market, load: Load, jobs: Sequence[ListedJob] | None = None, progress: Progress | None = None
) -> Run:
    """Play a load on the market's site, under wattherd and with the site's rules."""
    planned = bool(jobs) and any(job.deadline for job in jobs or ())
    controller, policy = Controller(with_export(market.site, load)), SimulatedPolicy(market)
    policy.use_profile(controller.load_profile())
    replay = (
        None if jobs is None else JobListWorkload(market.site, jobs, policy.concurrency_limits if planned else None)
    )

    def orders(now: float, office: float, duty: Mapping[str, float]) -> Orders:
        return policy.orders(now, office, duty, replay.demand if replay else None)

    ruled = planned or has_rules(market.site)
    outcome = simulate(market.site, load, progress, orders if ruled else None, replay, controller=controller)
    return Run(outcome, replay.waits() if replay else None)


def play(
    site: Site,
    load: Load,
    jobs: Sequence[ListedJob] | None,
    progress: Progress | None = None,
    orders: OrdersAt | None = None,
    planner: Planner | None = None,
) -> Run:
    replay = None if jobs is None else JobListWorkload(site, jobs, planner)
    return Run(simulate(site, load, progress, orders, replay), replay.waits() if replay else None)


def times_of(outcome: Outcome) -> Series:
    return outcome.start + outcome.sample_seconds * np.arange(len(outcome.office), dtype=float)


def lowest_limit(outcome: Outcome) -> Series:
    """Return the lowest of the site's limits on the building that applies in each sample, or NaN."""
    shown, lowest = localtime.local(times_of(outcome), outcome.site.settings.zone), np.full(len(outcome.office), np.nan)
    for limit in outcome.site.building_limits:
        free_peak = outcome.free_peak if limit.follow_bill else None
        watts = limit.watts if free_peak is None else np.maximum(limit.watts, free_peak)
        lowest = np.where(localtime.covered(limit, shown), np.fmin(lowest, watts), lowest)
    return lowest


def replayed_baselines(
    like: Outcome, jobs: Sequence[ListedJob], night: Hours, progress: Callable[[], Progress]
) -> Iterator[tuple[str, Run]]:
    """Yield the three other ways to run the same jobs, with no limit and no rule."""
    site = dataclasses.replace(like.site.with_settings(office_max_watts=None), limits=(), bands=(), rules=())
    times = times_of(like)
    load = Load(times.tolist(), like.office.tolist(), like.start + like.seconds + 1e-3)
    on, off = Orders(holds=dict.fromkeys(site.nodes, "on")), Orders(caps=(Cap(0.0, "the timetable"),))
    dark = localtime.covered(night, localtime.local(times, site.settings.zone)).tolist()

    def timetable(now: float, *_: object) -> Orders:
        return on if dark[round((now - like.start) / like.sample_seconds)] else off

    yield "always_on", play(site, load, jobs, progress(), lambda *_: on)
    yield "idle_off", play(site, load, jobs, progress())
    yield "night", play(site, load, jobs, progress(), timetable)


def modelled_baselines(like: Outcome, offered: Series, measured: Series, night: Hours) -> Iterator[tuple[str, Run]]:
    """Yield the three other ways by arithmetic. `offered` is the share of the nodes that there is work for."""
    site = like.site
    speed = sum(len(group.names) * group.speed for group in site.groups)
    dark = localtime.covered(night, localtime.local(times_of(like), site.settings.zone)) * measured
    backlog = np.cumsum(offered * measured - dark)
    done = np.cumsum(dark) + np.minimum(0.0, np.minimum.accumulate(backlog))

    def run(on: Series, busy: Series) -> Run:
        watts = site.standby_watts * (measured - on) + idle_watts(site) * (on - busy) + site.full_watts * busy
        return Run(like._replace(cluster=watts, work_rate=speed * busy, running=on * len(site.nodes), starts=0))

    yield "always_on", run(measured, offered * measured)
    yield "idle_off", run(offered * measured, offered * measured)
    yield "night", run(dark, np.diff(done, prepend=0.0))


def idle_watts(site: Site) -> float:
    return sum(len(group.names) * group.idle_watts for group in site.groups)
