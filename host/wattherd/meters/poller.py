"""Reads each meter in a thread of its own, so that a slow one holds up nothing else."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable

from wattherd.errors import UserError
from wattherd.meters.drivers import open_meter
from wattherd.meters.interfaces import Meter, NoReading, Pending, Reading
from wattherd.site import Site, meters
from wattherd_firmware.meters.common import MAX_WATTS

log = logging.getLogger(__name__)


def take_reading(name: str, meter: Meter, clock: Callable[[], float]) -> Reading | None:
    """Return one reading, good or missing, whatever the driver does, or None if the meter has nothing new."""
    try:
        watts = meter.read()
    except NoReading as missing:
        return Reading(name, clock(), None, str(missing), pending=isinstance(missing, Pending))
    except Exception as error:
        log.exception("the driver of meter %s failed", name)
        return Reading(name, clock(), None, f"its driver failed with {type(error).__name__}; see the log")
    if watts is None:
        return None
    if not abs(watts) <= MAX_WATTS:
        return Reading(name, clock(), None, f"it reads {watts:g} W, which cannot be; check field and scale")
    return Reading(name, clock(), watts, energy_wh=meter.energy_wh, notes=getattr(meter, "notes", ()))


class Poller:
    """Reads every meter that no board reads, all on one beat, and calls `deliver` from the meter's thread.

    Making one opens the meters, and raises UserError if one cannot be opened. `clock` stamps the readings and plays
    replayed files. `period` is in real seconds, and by default the site's `sample_seconds`.
    """

    def __init__(
        self,
        site: Site,
        deliver: Callable[[Reading], object],
        clock: Callable[[], float] = time.time,
        period: float | None = None,
    ) -> None:
        self._deliver, self._clock = deliver, clock
        self._period = period or site.settings.sample_seconds
        self._stopped = threading.Event()
        with contextlib.ExitStack() as opened:
            polled = (spec for spec in site.meters if not spec.board)
            self._meters = {
                spec.name: opened.enter_context(contextlib.closing(open_meter(spec, site, clock))) for spec in polled
            }
            self._unstarted = opened.pop_all()

    def start(self) -> None:
        self._unstarted.pop_all()  # from now on each thread closes its meter
        began = time.monotonic()
        for name, meter in self._meters.items():
            threading.Thread(target=self._run, args=(name, meter, began), name=f"meter {name}", daemon=True).start()

    def close(self) -> None:
        """Stop polling, and return at once. A read under way is dropped, and each thread then closes its meter."""
        self._stopped.set()
        self._unstarted.close()

    def _run(self, name: str, meter: Meter, began: float) -> None:
        with contextlib.closing(meter):
            while not self._stopped.is_set():
                reading = take_reading(name, meter, self._clock)
                if reading and not self._stopped.is_set():
                    self._deliver(reading)
                run = time.monotonic() - began
                self._stopped.wait((math.floor(run / self._period) + 1) * self._period - run)


def probe_meter(spec: meters.Meter, site: Site, patience: float = 12.0) -> Reading:
    """Return one reading, or why there is none.

    A meter that sends or counts gets up to `patience` seconds, unless its driver finds it silent sooner. If the time
    runs out first, the reading is `pending`.
    """
    try:
        meter = open_meter(spec, site)
    except UserError as error:
        return Reading(spec.name, time.time(), None, str(error))
    began = time.monotonic()
    with contextlib.closing(meter):
        while True:
            reading = take_reading(spec.name, meter, time.time)
            if reading and not reading.pending:
                return reading
            if (waited := time.monotonic() - began) >= patience:
                silence = f"it sent nothing in {patience:g} s; check that it is on, and how often it sends"
                return reading or Reading(spec.name, time.time(), None, silence, pending=True)
            # The pause grows towards the host's own, so that a long wait does not flood a device with requests.
            time.sleep(min(max(0.25, waited / 20), site.settings.sample_seconds))
