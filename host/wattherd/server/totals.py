"""Adds the loop's samples to the running totals, and keeps them on disk."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wattherd.control.messages import Alarm
from wattherd.store.records import Sample
from wattherd.store.state_file import StateFile
from wattherd.store.totals import TOTALS_FILE, Totals
from wattherd.tariffs.service import TariffService

SAVE_SECONDS = 1.0


class TotalsCounter:
    """Prices the samples that wait, adds them to the totals, and saves those once a second."""

    def __init__(self, samples: deque[Sample], tariffs: TariffService, data: Path) -> None:
        self._samples, self._tariffs = samples, tariffs
        self._file = StateFile(data / TOTALS_FILE, "the totals of energy, work and money")
        self._totals = self._saved = self._file.load_model(Totals)

    def alarms(self) -> Sequence[Alarm]:
        return self._file.alarms()

    def tick(self) -> float:
        samples, market = [self._samples.popleft() for _ in range(len(self._samples))], self._tariffs.market
        if samples:
            times = np.array([sample.time + sample.seconds / 2 for sample in samples])
            prices, carbon = market.known("price", times).tolist(), market.known("carbon", times).tolist()
            for sample, price, grams in zip(samples, prices, carbon, strict=True):
                self._totals = self._totals.plus(sample, price, market.tariff.export_per_kwh, grams)
        if self._totals is not self._saved and self._file.save(self._totals.model_dump()):
            self._saved = self._totals
        return SAVE_SECONDS
