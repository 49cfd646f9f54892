"""The sites that a seed can draw."""

from typing import NamedTuple

from tests.whole import machine, rack

OFFICE_MOST = 1000
SAMPLE_SECONDS, WINDOW_SECONDS = 5, 120
BOOT_SECONDS, STOP_SECONDS = 15, 8
LONGEST_DELAY = 20
LIMITS = (1190, 1250, 1500)
SITE = """
[site]
sample_seconds = {sample}
idle_minutes = 1
{guarantee}

[scheduler]
max_crashes = 100

[[meters]]
name = "mains"
measures = "{plan.measures}"
driver = "modbus"
model = "sdm120"
board = "{rack.NAME}"
{timing}

[[limits]]
watts = {plan.limit}
{window}

[[boards]]
name = "{rack.NAME}"
nodes = "pc[1-4]"
port = {rack.PORT}
host_port = {rack.HOST_PORT}
"""
NODES = """
[[nodes]]
name = "pc[{first}-{last}]"
driver = "ssh"
mac = ["02:00:00:00:00:0{first}", "02:00:00:00:00:0{last}"]
stop_command = "true"
cores = {machine.CORES}
off_watts = {machine.OFF_WATTS}
idle_watts = {machine.IDLE_WATTS}
full_watts = {machine.FULL_WATTS}
boot_seconds = {boot}
stop_seconds = {stop}
max_starts_per_day = 100
"""
CARDS = f"gpus = 1\ngpu_min_watts = {machine.CARD_LIMITS[0]}\ngpu_max_watts = {machine.CARD_LIMITS[1]}\n"
POOL = """
[[pools]]
name = "cloud"
regions = "eu-west-1"
types = "c5.large"
max_usd_per_day = 100
max_usd_per_month = 1000
max_instances = 2
wait_seconds = 20
idle_seconds = 20
boot_seconds = 15
poll_seconds = 2
lease_seconds = 20000
stop_command = "true"
endpoint_url = "http://127.0.0.1:1"
metadata_url = "http://127.0.0.1:1"
"""


class Plan(NamedTuple):
    kind: str
    """The limit is on "aligned" windows, on "rolling" ones, or on every reading as for a "breaker"."""
    limit: int
    is_guaranteed: bool
    measures: str
    delay: int
    """The seconds by which the meter is late."""
    is_delay_stated: bool
    has_cards: bool
    has_pool: bool
    has_tiers: bool

    @classmethod
    def draw(cls, dice):
        kind, limit = dice.choice(("aligned", "aligned", "rolling", "breaker")), dice.choice(LIMITS)
        measures, delay = dice.choice(("building", "building", "office")), dice.choice((0, 0, 10, LONGEST_DELAY))
        # No step of the nodes can time a meter that does not see them, so the manual asks for its delay.
        is_stated = measures == "office" or dice.random() < 0.5
        extras = [dice.random() < 0.4 for _ in ("cards", "pool", "tiers")]
        return cls(kind, limit, dice.random() < 0.5, measures, delay, is_stated, *extras)

    def text(self):
        window = f"window_minutes = {WINDOW_SECONDS // 60}\nrolling = {str(self.kind == 'rolling').lower()}"
        site = SITE.format(
            plan=self,
            rack=rack,
            sample=SAMPLE_SECONDS,
            guarantee=f"office_max_watts = {OFFICE_MOST}" * self.is_guaranteed,
            timing=f"delay_seconds = {self.delay}" * self.is_delay_stated,
            window=window * (self.kind != "breaker"),
        )
        for first in (1, 3):
            site += NODES.format(first=first, last=first + 1, machine=machine, boot=BOOT_SECONDS, stop=STOP_SECONDS)
        return site + CARDS * self.has_cards + POOL * self.has_pool
