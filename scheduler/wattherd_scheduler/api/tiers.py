"""The tiers, which say whose nodes give way first when power is short."""

from typing import Literal

Tier = Literal["slowed-last", "normal", "slowed-first"]
TIER_RANKS: dict[Tier, int] = {"slowed-last": 1, "normal": 0, "slowed-first": -1}
"""Each tier's number in `Demand.tiers`."""
TOP_TIER: Tier = "slowed-last"
NORMAL_TIER: Tier = "normal"
