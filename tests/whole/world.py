"""One seed's site, work and faults, played on a virtual clock."""

import logging
import os
import random
import tempfile
from pathlib import Path

from tests.whole import machine, rack
from tests.whole.checks import Broken, Checks
from tests.whole.ec2 import Ec2
from tests.whole.edges import virtual
from tests.whole.faults import FAULTS
from tests.whole.host import Host, Killed
from tests.whole.network import Network
from wattherd.boards.keys import keys_for, node_settings
from wattherd.site import parse_site
from wattherd_scheduler.api.jobs import Item, JobRequest

STEP = 0.5
STORM_SECONDS, CALM_SECONDS = 600, 5400
OFFICE_MOST = 1000
SITE = f"""
[site]
sample_seconds = 5
office_max_watts = {OFFICE_MOST}
idle_minutes = 1

[scheduler]
max_crashes = 100

[[meters]]
name = "mains"
measures = "{{measures}}"
driver = "modbus"
model = "sdm120"
board = "{rack.NAME}"

[[limits]]
watts = {{limit}}
window_minutes = 2

[[nodes]]
name = "pc[1-4]"
driver = "ssh"
mac = ["02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:03", "02:00:00:00:00:04"]
stop_command = "true"
cores = {machine.CORES}
off_watts = {machine.OFF_WATTS}
idle_watts = {machine.IDLE_WATTS}
full_watts = {machine.FULL_WATTS}
boot_seconds = 15
stop_seconds = 8
max_starts_per_day = 100

[[boards]]
name = "{rack.NAME}"
nodes = "pc[1-4]"
port = {rack.PORT}
host_port = {rack.HOST_PORT}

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


class Story(logging.Handler):
    """All that was logged, on the virtual clock. The product logs an error only for a fault of its own."""

    def __init__(self, world):
        super().__init__()
        self.world, self.lines, self.errors = world, [], []

    def emit(self, record):
        self.tell(self.format(record))
        if record.exc_info:
            self.errors.append(self.lines[-1])

    def tell(self, text):
        self.lines.append(f"{self.world.now:7.1f}  {text}")


class World:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.noise = random.Random(dice.random())
        """For all that depends on what the product does, so that a change to it leaves a seed's plot as it was."""
        self.now, self.jump = 1000.0, 1_800_000_000.0
        self.measures = dice.choice(("building", "office"))
        self.site = parse_site(SITE.format(measures=self.measures, limit=OFFICE_MOST + dice.choice((170, 250, 500))))
        self.network, self.host, self.ec2 = Network(self), Host(self), Ec2(self)
        self.home = [machine.Machine(self, f"pc{n}", bytes((2, 0, 0, 0, 0, n))) for n in range(1, 5)]
        self.machines = {each.name: each for each in self.home}
        self.checks, self.story = Checks(self), Story(self)
        self.office, self._faults, self._asked = 300.0, [], []
        self._fault_seconds = dice.choice((40, 80, 200))
        self._kinds = dice.sample(FAULTS, dice.randint(3, len(FAULTS)))
        """Each seed leaves some faults out, so that the others are not always drowned by them."""

    @property
    def wall(self):
        return self.now + self.jump

    def play(self):
        """Raises Broken. `story` then has what led to it."""
        loggers = [logging.getLogger(name) for name in ("wattherd", "wattherd_scheduler")]
        before = [(logger.handlers, logger.level, logger.propagate) for logger in loggers]
        with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
            self.data, self.scratch = Path(folder, "data"), Path(folder)
            self.data.mkdir()
            try:
                for logger in loggers:
                    logger.handlers, logger.propagate = [self.story], False
                    logger.setLevel(logging.INFO)
                with virtual(self):
                    self._play()
            finally:
                for logger, (logger.handlers, level, logger.propagate) in zip(loggers, before, strict=True):
                    logger.setLevel(level)
        return self

    def _play(self):
        self.rack = rack.Rack(self, keys_for(self.data, [rack.NAME])[rack.NAME].secret)
        for each in self.home:  # as `node install` leaves it
            each.settings = {"system": {"board": node_settings(self.site, self.data, each.name)}}
        self.host.start()
        calm = self.now + STORM_SECONDS
        while self.now < calm:
            self._stir()
            self._step()
        self.office = 300.0
        while self.now < calm + CALM_SECONDS and (self.now % 10 or self._is_busy()):
            self._step()
        self.checks.finish()
        self.host.kill()

    def _is_busy(self):
        return self._faults or self._asked or self.checks.unfinished() or self.ec2.alive

    def _stir(self):
        dice = self.dice
        if dice.random() < STEP / 60:
            self.office = dice.choice((200, 500, 800, OFFICE_MOST, OFFICE_MOST))
            self.story.tell(f"* the office draws {self.office} W")
        if dice.random() < STEP / 20 and self.host.process:
            self._submit()
        if dice.random() < STEP / self._fault_seconds:
            fault = dice.choice(self._kinds)
            self.story.tell(f"* {fault.__name__}")
            self._faults.append((self.now, fault(self)))

    def _submit(self):
        dice, count = self.dice, self.dice.randint(2, 8)
        shape = dice.choice(({}, {"items": tuple(map(Item, range(count)))}, {"units": 4 * count}))
        seconds = 3 if "units" in shape else dice.choice((2, 10, 40))
        earlier = list(self.checks.accepted)[-1:] if dice.random() < 0.2 else []
        options = {"checkpoint": dice.random() < 0.6, "cloud": dice.random() < 0.5, "after_ok": tuple(earlier)}
        request = JobRequest(dice.choice(("ada", "bo")), ("work", str(seconds)), **shape, **options)
        units = list(range(request.units or len(request.items))) or [-1]
        self._asked.append((self.host.submit(request), units))

    def _step(self):
        due, self._faults = [f for f in self._faults if f[0] <= self.now], [f for f in self._faults if f[0] > self.now]
        for _, fault in due:
            if (seconds := next(fault, None)) is not None:
                self._faults.append((self.now + seconds, fault))
            else:
                self.story.tell(f"* {fault.__name__} is over")
        self.network.deliver()
        self._turn_host()
        self.network.deliver()
        for each in self.home:
            each.turn(STEP)
        self.ec2.turn(STEP)
        total = self.office + sum(each.watts for each in self.home)
        self.checks.step(total, STEP)
        self.network.deliver()
        self.now += STEP
        self.rack.turn(total if self.measures == "building" else self.office, STEP)
        if self.story.errors:
            raise Broken(f"the product failed: {self.story.errors[0]}")

    def _turn_host(self):
        try:
            if self.host.process:
                self.host.turn()
        except Killed:
            self.host.kill()
        for answer, units in self._asked:
            if answer.done() and not answer.exception():
                self.checks.accepted[answer.result()[0]] = units
        self._asked = []
