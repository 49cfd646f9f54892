"""Jobs with a deadline, planned into the best hours. Only the plan's first slot is acted on; then it is made again."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from wattherd.series.localtime import Series, format_time
from wattherd.site import Site
from wattherd.site.tariffs import Signal
from wattherd.tariffs.horizon import Horizon, WakeOrder
from wattherd_scheduler.api.engine import ConcurrencyLimit, DeadlineJob

MARGIN_SECONDS = 600.0
MARGIN_SHARE = 0.05
"""A job is planned to end before its deadline by MARGIN_SECONDS, and by this share of the time that it needs."""
UNLIMITED = ConcurrencyLimit(None, "")


class CoreGrid:
    """The free cores, with a row for each slot, and a column for each tier on solar surplus and then on the grid."""

    def __init__(self, horizon: Horizon, aim: Signal, other_cores: float, running: bool) -> None:
        site, groups = horizon.market.site, WakeOrder.of(horizon.market.site)
        self.starts, self.ends = horizon.starts, horizon.ends
        solar = groups.shares(np.minimum(horizon.room, horizon.surplus - site.standby_watts))
        self.free = np.hstack([solar, groups.shares(horizon.room) - solar]) * np.tile(groups.cores, 2)
        self.free -= self.first(np.full(len(self.starts), other_cores))
        self._sure = np.maximum(0.0, groups.shares(horizon.sure_room) @ groups.cores - other_cores)
        """The cores of each slot on a busy day. It is below zero where more than those are taken."""
        figures = horizon.figures[aim]
        figures = np.where(np.isnan(figures), np.nanmean(figures), figures)
        slot_seconds = float(np.median(self.ends - self.starts))
        figures = smooth_start_costs(figures, np.abs(figures).mean() * _start_seconds(site) / slot_seconds, running)
        unsold = np.full(len(figures), horizon.market.tariff.export_per_kwh if aim == "price" else 0.0)
        costs = np.hstack([np.outer(figure, groups.watts / groups.cores) for figure in (unsold, figures)])
        # The controller wakes the groups in their order, even where a negative price favours the wasteful.
        self.costs = np.maximum.accumulate(np.where(self.free > 0, costs, -np.inf), axis=1)
        self._by_cost = np.argsort(self.costs.ravel(), kind="stable")

    def first(self, cores: Series) -> Series:
        """Return the cells that hold the first so many free cores of each slot."""
        taken: Series = np.clip(cores[:, None] - np.cumsum(self.free, axis=1) + self.free, 0, self.free)
        return taken

    def take(self, taken: Series) -> None:
        self.free -= taken
        self._sure -= taken.sum(axis=1)

    def _seconds(self, by: float) -> Series:
        return np.clip(by - self.starts, 0, self.ends - self.starts)

    def _reserve(self, job: DeadlineJob, by: float) -> Series:
        """Return the core-seconds that the job may leave for each slot and later ones, and finish on a busy day."""
        widest = job.tasks * job.task_cores
        if job.tasks > 1 and widest > self._sure.min():
            by -= job.task_seconds  # where tasks take turns, the last may begin when all the others have ended
        reserve: Series = np.cumsum((np.minimum(self._sure, widest) * self._seconds(by))[::-1])[::-1]
        reserve[0] = math.inf
        return reserve

    def spread(self, job: DeadlineJob, by: float) -> Series | None:
        """Return the cheapest cells that finish the job in time and leave no more than the reserve, or None."""
        offered, reserve = self.first(np.full(len(self.starts), job.tasks * job.task_cores)), self._reserve(job, by)
        gains = (offered * self._seconds(by)[:, None]).ravel()
        shares, left, open_slots = np.zeros(gains.size), job.seconds * job.task_cores, len(self.starts)
        for cell in self._by_cost[gains[self._by_cost] > 0].tolist():
            if (after := cell // offered.shape[1] + 1) <= open_slots:
                tightest = int(reserve[:after].argmin())
                amount = max(0.0, min(gains[cell], left, reserve[tightest]))
                open_slots = tightest if amount >= reserve[tightest] else open_slots
                reserve[:after] -= amount
                shares[cell], left = amount / gains[cell], left - amount
                if left <= 0:
                    return offered * shares.reshape(offered.shape)
        return None

    def soonest(self, job: DeadlineJob) -> Series:
        offered = self.first(np.full(len(self.starts), job.tasks * job.task_cores))
        gains = offered.sum(axis=1) * self._seconds(math.inf)
        left = job.seconds * job.task_cores - np.cumsum(gains) + gains
        taken: Series = offered * np.clip(left / np.where(gains > 0, gains, np.inf), 0, 1)[:, None]
        return taken

    def block(self, job: DeadlineJob, by: float) -> Series | None:
        """Return the cheapest unbroken stretch with room for a job that cannot pause, or None."""
        offered = self.first(np.full(len(self.starts), job.task_cores))
        edges, seconds = np.append(self.starts, self.ends[-1]), self.ends - self.starts

        def over_run(rates: Series) -> Series:
            sums = np.append(0.0, np.cumsum(rates * seconds))
            totals: Series = np.interp(self.starts + job.seconds, edges, sums) - sums[:-1]
            return totals

        costs = over_run((offered * np.where(offered > 0, self.costs, 0.0)).sum(axis=1))
        short = over_run((offered.sum(axis=1) < job.task_cores - 1e-6).astype(float))
        fits = (short < 1e-6) & (self.starts + job.seconds <= min(by, self.ends[-1]))
        fits &= self._reserve(job, by) >= job.seconds * job.task_cores
        if not fits.any():
            return None
        best = costs[fits].min()
        start = self.starts[fits & (costs <= best + 1e-9 * abs(best))][0]
        taken: Series = offered * ((self.starts >= start) & (self.starts < start + job.seconds))[:, None]
        return taken


def plan(jobs: Sequence[DeadlineJob], horizon: Horizon, other_cores: float = 0.0) -> dict[str, ConcurrencyLimit]:
    """Return how many tasks of each job may run now. Work with no deadline is taken to keep its `other_cores`."""
    aim = horizon.market.aim
    if aim is None or np.isnan(horizon.figures[aim]).all():
        return {job.id: UNLIMITED for job in jobs}
    cells = CoreGrid(horizon, aim, other_cores, any(job.running for job in jobs))
    now, zone = float(horizon.starts[0]), horizon.market.site.settings.zone
    limits = {}
    for job in sorted(jobs, key=lambda job: (not _committed(job, now), _latest_start(job))):
        by = job.deadline - _margin(job)
        place = cells.spread if job.pausable else cells.block
        taken = None if _committed(job, now) else place(job, by)
        cells.take(cells.soonest(job) if taken is None else taken)
        if taken is None:
            limits[job.id] = UNLIMITED
            continue
        cores = taken.sum(axis=1)
        tasks = math.ceil(cores[0] / job.task_cores - 1e-6)
        better, due = "cheaper" if aim == "price" else "cleaner", format_time(job.deadline, now, zone)
        first_start = format_time(horizon.starts[np.argmax(cores > 0)], now, zone)
        when = "the rest waits" if tasks else f"planned for {first_start}"
        why = f"{when}, as power is {better} then; due by {due}"
        limits[job.id] = UNLIMITED if tasks >= job.tasks else ConcurrencyLimit(tasks, why)
    return limits


def _start_seconds(site: Site) -> float:
    """Return the time at full power that a node's start and stop waste, on average."""
    idle = site.settings.idle_minutes * 60
    wasted = sum(
        len(g.names) * ((g.boot_seconds + g.stop_seconds) * g.full_watts + idle * g.idle_watts)
        for g in site.groups
        if not g.always_on
    )
    return wasted / max(1e-9, site.full_watts)


def _min_run_seconds(job: DeadlineJob) -> float:
    return max(job.task_seconds, job.seconds / max(1, job.tasks))


def _margin(job: DeadlineJob) -> float:
    return MARGIN_SECONDS + MARGIN_SHARE * _min_run_seconds(job)


def _latest_start(job: DeadlineJob) -> float:
    return job.deadline - _margin(job) - _min_run_seconds(job)


def _committed(job: DeadlineJob, now: float) -> bool:
    """Return whether the job must run now: it cannot wait, has outrun its estimate, or has begun and cannot pause."""
    return _latest_start(job) <= now or job.seconds <= 0 or (job.running > 0 and not job.pausable)


def smooth_start_costs(figures: Series, start_cost: float, running: bool) -> Series:
    """Return figures whose lowest slots are the best to run in, when each unbroken stretch costs `start_cost` more.

    That is total-variation denoising: it fills in the dips and cuts off the bumps that are not worth a stop and a
    start. The method is Johnson's dynamic program (2013), which takes linear time.
    """
    edge = start_cost / 2
    if edge <= 0:
        return figures
    values = figures.tolist()
    values[0] += -edge if running else edge
    values[-1] += edge
    # The derivative of the least cost so far is piecewise linear. At each knot its slope and offset change.
    knots: deque[tuple[float, float, float]] = deque()
    bounds: list[tuple[float, float]] = []
    outer = 0.0
    for value in values:
        last = len(bounds) == len(values) - 1
        target, slope, offset = 0.0 if last else -edge, 1.0, -value - outer
        while knots and slope * knots[0][0] + offset < target:
            _, more_slope, more_offset = knots.popleft()
            slope, offset = slope + more_slope, offset + more_offset
        low = (target - offset) / slope
        first, slope, offset = (low, slope, offset + edge), 1.0, -value + outer
        while knots and slope * knots[-1][0] + offset > edge:
            _, more_slope, more_offset = knots.pop()
            slope, offset = slope - more_slope, offset - more_offset
        high = low if last else (edge - offset) / slope
        knots.appendleft(first)
        knots.append((high, -slope, edge - offset))
        bounds.append((low, high))
        outer = edge
    level, levels = 0.0, []
    for low, high in reversed(bounds):
        level = min(max(level, low), high)
        levels.append(level)
    return np.array(levels[::-1])
