"""The real controller, played on a few hours from the middle of a long load."""

import math
from collections.abc import Mapping

import numpy as np

from wattherd.control import Controller
from wattherd.control.messages import Cap, Orders, PastLoad
from wattherd.report.scenarios import SimulatedPolicy
from wattherd.series.intervals import DAYS_BACK
from wattherd.series.localtime import DAY, HOUR, QUARTER, Series
from wattherd.simulation import Load, Outcome, simulate
from wattherd.simulation.run import with_export
from wattherd.site import Site
from wattherd.tariffs.market import Market

WARM_UP_DAYS = 3
"""Long enough for the controller to drop its first caution, and to learn the meter and the office's jumps."""
LEAD_IN_SECONDS = HOUR / 2
"""Played before a span and not counted, so that the nodes are up when it begins."""
RECENT_DAYS = 3
"""The controller keeps a reserve for the office's recent record, so it is shown the highest window of so many days."""
ALL_OFF = Orders(caps=(Cap(0.0, "the warm-up"),))


def whole_windows(site: Site, seconds: float) -> float:
    """Round a time up to a whole number of each limit's windows, and of minutes."""
    window = math.lcm(60, *(round(limit.window_minutes * 60) or 1 for limit in site.limits if not limit.rolling))
    longest = max((limit.window_minutes * 60 for limit in site.limits), default=0.0)
    return math.ceil(max(seconds, longest) / window) * window


class SpanPlayer:
    """Starts each span as a host restarts: with its saved state, and with the last four weeks from its history.

    The state comes from one warm-up on days with typical jumps. `office` is a run with the load in steps, and with the
    peaks that `follow_bill` rises to.
    """

    def __init__(self, market: Market, load: Load, office: Outcome) -> None:
        market = market._replace(site=with_export(market.site, load))
        self._market, self._office, self._start = market, office, office.start
        self._times, self._watts = np.asarray(load.times, dtype=float), np.asarray(load.watts, dtype=float)
        means = step_means(office.office, office.sample_seconds, QUARTER, int(office.seconds // QUARTER)).tolist()
        standby = market.site.standby_watts
        self._past = [PastLoad(office.start + n * QUARTER, QUARTER, watts, standby) for n, watts in enumerate(means)]
        self._warm_state = self._warm_up(office)
        self._states: dict[int, Mapping[str, object]] = {}
        """The warm state after one more window was watched, by that window's number."""

    def play(self, site: Site, start: float, end: float) -> Outcome:
        """Play from `start` to `end` under the site's limits."""
        sample, free_peaks, step_seconds = (
            site.settings.sample_seconds,
            self._office.free_peak,
            self._office.sample_seconds,
        )
        begin = max(self._start, start - whole_windows(site, LEAD_IN_SECONDS))
        site = site.with_settings(solar_max_watts=self._market.site.settings.solar_max_watts)
        controller, policy = Controller(site, self._state_at(begin)), SimulatedPolicy(self._market._replace(site=site))
        policy.use_profile(controller.load_profile())
        quarter = int((begin - self._start) // QUARTER)
        controller.backfill(self._past[max(0, quarter - DAYS_BACK * DAY // QUARTER) : quarter])

        def orders(now: float, office: float, duty: Mapping[str, float]) -> Orders:
            ordered = policy.orders(now, office, duty) if site.rules else Orders()
            if free_peaks is None:
                return ordered
            return ordered._replace(free_peak_watts=math.floor(free_peaks[int((now - self._start) // step_seconds)]))

        ruled = site.rules or free_peaks is not None
        outcome = simulate(site, self._cut(begin, end), orders=orders if ruled else None, controller=controller)
        lead = max(0, round((start - outcome.start) / sample))
        return outcome._replace(
            start=outcome.start + lead * sample,
            office=outcome.office[lead:],
            cluster=outcome.cluster[lead:],
            work_rate=outcome.work_rate[lead:],
            running=outcome.running[lead:],
            starts=round(np.diff(outcome.running, prepend=0.0)[lead:].clip(0).sum()),
            free_peak=None if outcome.free_peak is None else outcome.free_peak[lead:],
        )

    def _state_at(self, time: float) -> Mapping[str, object]:
        """Return the warm state after the controller has watched the load rise to its recent record."""
        site, office = self._market.site, self._office
        window = whole_windows(site, QUARTER)
        steps, now = round(window / office.sample_seconds), int((time - self._start) // window)
        first = max(1, now - int(RECENT_DAYS * DAY // window))
        if first >= now:
            return self._warm_state
        record = first + int(office.office[first * steps : now * steps].reshape(-1, steps).max(axis=1).argmax())
        if record not in self._states:
            controller, start = Controller(site, self._warm_state), self._start + (record - 1) * window
            simulate(site, self._cut(start, start + 2 * window), orders=lambda *_: ALL_OFF, controller=controller)
            self._states[record] = controller.memory()
        return self._states[record]

    def _warm_up(self, office: Outcome) -> Mapping[str, object]:
        """Play the days whose largest rise is the median, moved by whole weeks to before the load's start."""
        steps = round(WARM_UP_DAYS * DAY / office.sample_seconds)
        rises = np.diff(office.office, prepend=office.office[0])[: len(office.office) // steps * steps]
        order = np.argsort(rises.reshape(-1, steps).max(axis=1))
        start = self._start + int(order[len(order) // 2]) * WARM_UP_DAYS * DAY
        end = start + WARM_UP_DAYS * DAY
        shift = math.ceil((end + DAY - self._start) / (7 * DAY)) * 7 * DAY
        days, controller, free = self._cut(start, end), Controller(self._market.site), Orders()
        simulate(
            self._market.site,
            Load([time - shift for time in days.times], days.watts, end - shift),
            orders=lambda now, *_: ALL_OFF if now > end - shift - LEAD_IN_SECONDS else free,
            controller=controller,
        )
        return controller.memory()

    def _cut(self, start: float, end: float) -> Load:
        part = slice(int(np.searchsorted(self._times, start, "right")) - 1, int(np.searchsorted(self._times, end)))
        return Load(np.maximum(start, self._times[part]).tolist(), self._watts[part].tolist(), end)


def step_means(values: Series, sample_seconds: float, step_seconds: float, steps: int) -> Series:
    """Turn the means of samples into the means of steps of another length. The last value holds past the end."""
    sums = np.append(0.0, np.cumsum(np.append(values, values[-1]))) * sample_seconds
    edges = np.interp(step_seconds * np.arange(steps + 1), sample_seconds * np.arange(len(sums)), sums)
    means: Series = np.diff(edges) / step_seconds
    return means
