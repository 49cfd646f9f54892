"""The site's running totals of energy, work, money and CO2, none of which ever goes down."""

import contextlib
import math
from pathlib import Path

from pydantic import BaseModel

from wattherd.errors import UserError
from wattherd.store.history import JOULES_PER_KWH
from wattherd.store.records import Sample
from wattherd.store.state_file import read_model

TOTALS_FILE = "totals.json"


class Totals(BaseModel, frozen=True):
    """The content of totals.json. The fields' names are the keys of the file."""

    cluster_joules: float = 0.0
    import_joules: float = 0.0
    export_joules: float = 0.0
    work_seconds: float = 0.0
    """The work done, in seconds of a node of speed 1."""
    cost: float = 0.0
    credit: float = 0.0
    """What the cluster's energy earned at negative prices. It is kept apart, so that `cost` never goes down."""
    unpriced_joules: float = 0.0
    """The cluster's energy for which no price was known."""
    co2_grams: float = 0.0
    unrated_joules: float = 0.0
    """The cluster's energy for which no figure of CO2 was known."""
    metered_seconds: float = 0.0
    unmetered_seconds: float = 0.0
    """The time between the samples, in which the host was stopped or the meters were silent."""
    metered_until: float = 0.0

    @property
    def is_priced(self) -> bool:
        """Say whether a price was ever known."""
        return self.unpriced_joules < self.cluster_joules

    def plus(self, sample: Sample, price: float, export_price: float, carbon: float) -> "Totals":
        """Add a sample, at these figures for a kWh. NaN stands for one that is not known.

        As in the report, the cluster pays for what it adds to the import, and forgoes the export of the rest.
        """
        cluster = max(0.0, sample.cluster) * sample.seconds
        office, building = sample.office * sample.seconds, (sample.office + sample.cluster) * sample.seconds
        bought = max(0.0, max(0.0, building) - max(0.0, office))
        money = 0.0 if math.isnan(price) else (bought * price + (cluster - bought) * export_price) / JOULES_PER_KWH
        steps = {
            "cluster_joules": cluster,
            "import_joules": building,
            "export_joules": -building,
            "work_seconds": sample.work * sample.seconds,
            "cost": money,
            "credit": -money,
            "unpriced_joules": cluster if math.isnan(price) else 0.0,
            "co2_grams": bought * carbon / JOULES_PER_KWH,
            "unrated_joules": cluster if math.isnan(carbon) else 0.0,
            "metered_seconds": sample.seconds,
            "unmetered_seconds": sample.time - self.metered_until if self.metered_until else 0.0,
            "metered_until": sample.time + sample.seconds - self.metered_until,
        }
        return self.model_copy(update={key: getattr(self, key) + step for key, step in steps.items() if step > 0})


def read_totals(data: Path) -> Totals | None:
    """Return the totals that are on disk, if any. Only those are ever shown, so not even a crash takes one back."""
    with contextlib.suppress(UserError):
        return read_model(data / TOTALS_FILE, Totals)
    return None
