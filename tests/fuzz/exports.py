"""Meter exports, in every layout that the tests know."""

import itertools
import math
from datetime import datetime

from tests.loads.building import SEASONS, building, read
from tests.loads.layouts import LAYOUTS
from wattherd.errors import UserError

# Few rows keep each input quick. These span the hour that the clocks repeat.
_ROWS = building(SEASONS["autumn"], days=2)
SAMPLES = [
    text if isinstance(text, bytes) else text.encode() for write in LAYOUTS.values() for text in [write(_ROWS[96:116])]
]


def check(data):
    try:
        recording = read(data)
    except UserError:
        return False
    edges = [*recording.times, recording.end]
    assert all(earlier < later for earlier, later in itertools.pairwise(edges))
    assert all(map(math.isfinite, (*recording.watts, recording.kwh, recording.exported_kwh, recording.peak_watts)))
    assert min(recording.kwh, recording.exported_kwh) >= 0 < recording.step_seconds
    for edge in (edges[0], edges[-1]):
        datetime.fromtimestamp(edge, recording.zone)
    " ".join([recording.understood, *recording.warnings]).encode()
    return True
