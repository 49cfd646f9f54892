"""A device's draw, as a mean that the pauses of sleep injection do not upset."""

from __future__ import annotations

from collections import deque

from wattherd_scheduler.hardware.device import Device

WINDOW_SECONDS = 0.8


class DrawMeter:
    """Gives the mean over about a second: from the energy counter, or else from the readings of the draw."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._samples: deque[tuple[float, float | None, float | None]] = deque()
        """Each is a time, the counter and the draw."""

    def read(self, now: float) -> float | None:
        """Take a sample and return the mean, or None if the device tells none. Raise HardwareError if it is lost."""
        joules, samples = self._device.joules(), self._samples
        if samples and (joules or 0.0) < (samples[-1][1] or 0.0):  # the driver was loaded again
            samples.clear()
        while len(samples) > 1 and now - samples[1][0] >= WINDOW_SECONDS:
            samples.popleft()
        if samples and joules is not None and (before := samples[0][1]) is not None and now > samples[0][0]:
            samples.append((now, joules, None))
            return (joules - before) / (now - samples[0][0])
        samples.append((now, joules, self._device.watts()))
        readings = [watts for _, _, watts in samples if watts is not None]
        return sum(readings) / len(readings) if readings else None
