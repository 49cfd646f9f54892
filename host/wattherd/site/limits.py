"""The [[limits]] and [[bands]] tables."""

from pydantic import Field

from wattherd.common.formatting import power
from wattherd.site.hours import DAY_MINUTES, Hours
from wattherd.site.table import MAX_WATTS, Faults, Name, Names, Table, Watts

MIN_SAVED_SHARE, MAX_SAVED_SHARE = 0.125, 0.36
"""The nodes may give up a share of a limit between these, to save for an office that can pass the limit by itself."""


def guaranteed_seconds(limit_w: float, span_s: float, floor_w: float, stop_j: float) -> float:
    """Return how long, at a window's end, is kept safe against a load that is over the limit by itself.

    `floor_w` is the office at its stated maximum with every node off, and `stop_j` is what the nodes use until they are
    off. The time t is half of the window, or as much as the seconds before it can save for:

        stop_j + (floor_w − limit_w) × t ≤ saved_w × (span_s − t)
        saved_w = MIN_SAVED_SHARE × limit_w + (floor_w − limit_w) / 2, and MAX_SAVED_SHARE × limit_w at most
    """
    saved_w = min(MIN_SAVED_SHARE * limit_w + (floor_w - limit_w) / 2, MAX_SAVED_SHARE * limit_w)
    return min(span_s / 2, max(0.0, saved_w * span_s - stop_j) / (floor_w - limit_w + saved_w))


class Limit(Hours):
    name: str | None = Field(default=None, max_length=100)
    watts: Watts
    window_minutes: float = Field(default=0.0, ge=0, le=DAY_MINUTES)
    rolling: bool = False
    follow_bill: bool = False
    meter: Name | None = None
    nodes: Names | None = None

    @property
    def title(self) -> str:
        """Return the limit's name in messages, such as "the 6 kW limit on 30-minute means"."""
        if self.name:
            return f'the limit "{self.name}"'
        means = f"{'rolling ' if self.rolling else ''}{self.window_minutes:g}-minute means"
        where = f" at {self.meter}" if self.meter else ""
        return f"the {power(self.watts)} limit on {means if self.window_minutes else 'every reading'}{where}"

    def faults(self) -> Faults:
        yield from super().faults()
        if self.rolling and not self.window_minutes:
            yield "rolling", "needs a window; add window_minutes = 15, or take rolling out"
        if self.follow_bill and (self.meter or not self.window_minutes):
            yield "follow_bill", "is for a limit with a window on the whole building; take it out"
        windows = DAY_MINUTES / (self.window_minutes or 1)
        if not self.rolling and abs(windows - round(windows)) > 1e-6:
            yield "window_minutes", "must divide the day evenly, as 15, 30 and 60 do; or add rolling = true"
        if self.nodes and not self.meter:
            yield "nodes", 'needs the meter that those nodes are behind; add meter = "…"'


class Band(Table):
    up_to_watts: float = Field(ge=-MAX_WATTS, le=MAX_WATTS)
    nodes: int = Field(ge=0)
