"""What each node's cards or processors would draw and do under every limit, learnt from what they report.

A job that cannot fill the typical draw T(limit) levels off toward what it would take with no limit:

    draw = gain / √(1 / T² + saturation)

One reading fixes the gain or the saturation, and so the whole curve. The job's speed is

    speed = 1 − sensitivity × (1 − the typical speed on that share of its watts)

where the sensitivity is 1 until the job's reports of progress say more.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wattherd.control.messages import Hardware, Progress
from wattherd.control.nodes import NodeClass
from wattherd.control.power_limits import (
    IDLE_SHARE,
    SETTINGS,
    DeviceSpec,
    Kind,
    device_of,
    speed_share,
    swing_share,
    typical_draw_w,
)
from wattherd.series.localtime import Series

MAX_GAIN = 1.15
"""No card was measured to draw more than this many times its limit."""
SURPRISE, SMOOTHING = 0.04, 0.15
"""A reading that is further than this share from the model is taken whole. A nearer one counts with this weight."""
TELLING_LOAD = 0.2
"""A reading counts less where duty × load is below this, since it is then mostly the idle draw."""
SENSITIVITY_RANGE = (0.05, 2.0)
SENSITIVITY_DOUBT = 0.05
"""The typical curve counts as much as reports whose typical losses of speed differ by this share."""
PROGRESS_MEMORY = 0.98


@dataclass(slots=True)
class JobCurve:
    """Fits progress = rate × (run time − sensitivity × typically lost time) to one job's reports, by least squares."""

    last: Progress
    run_s: float = 0.0
    lost_s: float = 0.0
    """Since the last report: the time that the job ran, and the part of it that a typical job would have lost."""
    is_whole: bool = False
    """The span began at a report, and not at some time between two."""
    spans: float = 0.0
    weight_s: float = 0.0
    mean_loss: float = 0.0
    mean_rate: float = 0.0
    variance: float = 0.0
    covariance: float = 0.0

    def take(self, report: Progress) -> None:
        """Close the span that a new report ends."""
        if self.is_whole and self.run_s > 0 and report.done > self.last.done:
            loss_off = self.lost_s / self.run_s - self.mean_loss
            rate_off = (report.done - self.last.done) / self.run_s - self.mean_rate
            self.spans, self.weight_s = self.spans + 1, self.weight_s * PROGRESS_MEMORY + self.run_s
            share = self.run_s / self.weight_s
            self.mean_loss += share * loss_off
            self.mean_rate += share * rate_off
            self.variance = (1 - share) * (self.variance + share * loss_off**2)
            self.covariance = (1 - share) * (self.covariance + share * loss_off * rate_off)
        self.last, self.run_s, self.lost_s, self.is_whole = report, 0.0, 0.0, True

    @property
    def sensitivity(self) -> float:
        """Return how many times the typical loss of speed this job has."""
        if self.variance <= 0:
            return 1.0
        slope = self.covariance / self.variance
        full_rate = self.mean_rate - slope * self.mean_loss
        evidence = self.variance * (self.spans - 2)
        if full_rate <= 0 or evidence <= 0:
            return 1.0
        trust = evidence / (evidence + SENSITIVITY_DOUBT**2)
        return float(np.clip(1 + trust * (-slope / full_rate - 1), *SENSITIVITY_RANGE))


class DeviceModel:
    """Holds a row for each node. The row of a node with no device draws nothing, and has full speed at any setting."""

    def __init__(self, classes: Sequence[NodeClass]) -> None:
        self._class_of = {name: each for each in classes for name in each.names}
        self.row_of = {name: row for row, name in enumerate(self._class_of)}
        self.device_of: dict[str, DeviceSpec] = {}
        rows = len(self.row_of)
        self.settings_w = np.ones((rows, SETTINGS))
        self.swing_share = np.zeros(rows)
        """The share of each node's stated swing that is its device's."""
        self._count, self._idle_w, self._saturation = np.zeros(rows), np.zeros(rows), np.zeros(rows)
        self._gain, self._sensitivity = np.ones(rows), np.ones(rows)
        self._typical_w = np.ones((rows, SETTINGS))
        self._is_cpu = np.zeros(rows, dtype=bool)
        self._jobs: dict[str, JobCurve] = {}
        for name, each in self._class_of.items():
            if each.is_metered:
                self._set_device(name, device_of(each.spec))

    def take_hardware(self, found: Mapping[str, Hardware]) -> list[str]:
        """Take in what agents have found, and return the nodes for which that is news."""
        changed = []
        for name, hardware in found.items():
            each = self._class_of.get(name)
            if each and each.is_metered and (device := device_of(each.spec, hardware)) != self.device_of.get(name):
                self._set_device(name, device)
                changed.append(name)
        return changed

    def take_readings(self, kind: Kind, watts: Mapping[str, float], load: Series, limit_w: Series) -> bool:
        """Take in what single devices drew, and say whether any was a surprise.

        They were under these limits, and `load` was duty × the share of them in use.
        """
        pairs = [(self.row_of[name], w) for name, w in watts.items() if name in self.device_of and 0 <= w < 1e6]
        if not pairs:
            return False
        rows, seen_w = (np.array(column) for column in zip(*pairs, strict=True))
        is_mine = self._is_cpu[rows] == (kind == "cpu")
        rows, seen_w = rows[is_mine], seen_w[is_mine]
        idle_w, load = self._idle_w[rows], load[rows]
        typical_w = typical_draw_w(limit_w[rows], self.settings_w[rows, -1])
        busy_w = self._draw_w(typical_w, rows)
        error_w = seen_w - idle_w - load * np.maximum(0.0, busy_w - idle_w)
        is_surprise = abs(error_w) > SURPRISE * seen_w
        weight = np.where(is_surprise, 1.0, SMOOTHING)
        # A card that draws more than any idle one has work that the engine does not know of.
        resting_w = np.minimum(idle_w + weight * error_w, 2 * IDLE_SHARE * self.settings_w[rows, -1])
        self._idle_w[rows] = np.where(load == 0, resting_w, idle_w)
        busy_w = np.maximum(busy_w, idle_w) + weight * error_w / np.maximum(load, TELLING_LOAD) * (load > 0)
        busy_w = np.clip(busy_w, 1.0, MAX_GAIN * limit_w[rows])
        self._gain[rows] = np.maximum(1.0, busy_w / typical_w)
        self._saturation[rows] = np.maximum(0.0, busy_w**-2 - typical_w**-2)
        return bool(is_surprise.any())

    def take_progress(self, reports: Mapping[str, Progress], seconds: float, duty: Series, limit_w: Series) -> None:
        """Count the last `seconds` for each job that reports its progress, and learn from the reports that are new."""
        for name in self._jobs.keys() - reports.keys():
            del self._jobs[name]
            self._sensitivity[self.row_of[name]] = 1.0
        if not reports:
            return
        loss = 1 - self._typical_speed(typical_draw_w(limit_w, self.settings_w[:, -1])[:, None])[:, 0]
        for name, report in reports.items():
            if name not in self.device_of:
                continue
            row, job = self.row_of[name], self._jobs.get(name)
            if job is None or job.last.task != report.task:
                self._jobs[name], self._sensitivity[row] = JobCurve(report), 1.0
                continue
            job.run_s += seconds * duty[row]
            job.lost_s += seconds * duty[row] * loss[row]
            if report != job.last:
                job.take(report)
                self._sensitivity[row] = job.sensitivity

    def forget(self, rows: NDArray[np.bool_]) -> None:
        """Take these nodes' next jobs to be typical."""
        self._gain[rows], self._saturation[rows] = 1.0, 0.0

    def above_idle_w(self, limit_w: Series, at_worst: bool = False) -> Series:
        """Return what each node's busy devices draw above idle, for a table of limits with a row for each node.

        `at_worst` has the job fill its limit, as the next one may.
        """
        draw_w = self._draw_w(typical_draw_w(limit_w, self.settings_w[:, -1:]).T).T
        if at_worst:
            draw_w = np.maximum(draw_w, limit_w)
        return self._count[:, None] * np.maximum(0.0, draw_w - self._idle_w[:, None])

    def speeds(self) -> Series:
        """Return each node's share of full speed at each of its settings."""
        return np.maximum(1e-3, 1 - self._sensitivity[:, None] * (1 - self._typical_speed(self._typical_w)))

    def dump_state(self, name: str) -> list[float]:
        """Return what was learnt of one node's draw."""
        return [float(each[self.row_of[name]]) for each in (self._idle_w, self._gain, self._saturation)]

    def load_state(self, name: str, state: Sequence[float]) -> None:
        """Take back what `dump_state` gave."""
        row = self.row_of[name]
        self._idle_w[row], self._gain[row], self._saturation[row] = map(float, state)

    def _draw_w(self, typical_w: Series, rows: NDArray[np.intp] | slice = slice(None)) -> Series:
        draw_w: Series = self._gain[rows] * typical_w / np.sqrt(1 + self._saturation[rows] * typical_w**2)
        return draw_w

    def _typical_speed(self, typical_w: Series) -> Series:
        shares = (self._draw_w(typical_w.T) / self._draw_w(self._typical_w[:, -1])).T
        speeds = speed_share("gpu", shares)
        if self._is_cpu.any():
            speeds[self._is_cpu] = speed_share("cpu", shares[self._is_cpu])
        return speeds

    def _set_device(self, name: str, device: DeviceSpec | None) -> None:
        row, spec = self.row_of[name], self._class_of[name].spec
        if device is None:
            self.device_of.pop(name, None)
            self.settings_w[row] = self._typical_w[row] = 1.0
            self._count[row] = self.swing_share[row] = 0.0
            return
        self.device_of[name], highest_w = device, device.limits.max_watts
        self.settings_w[row] = device.settings_w()
        self._typical_w[row] = typical_draw_w(self.settings_w[row], highest_w)
        self._count[row], self._is_cpu[row] = device.limits.devices, device.kind == "cpu"
        self._idle_w[row] = self._idle_w[row] or IDLE_SHARE * highest_w
        self.swing_share[row] = swing_share(spec, device)
