"""One seed's site, work and faults, played on a virtual clock."""

import logging
import os
import random
import tempfile
from pathlib import Path

from tests.whole import machine, rack, sites
from tests.whole.checks import Broken, Checks
from tests.whole.ec2 import Ec2
from tests.whole.edges import virtual
from tests.whole.faults import FAULTS
from tests.whole.host import Host, Killed
from tests.whole.network import Network
from tests.whole.people import ACTIONS, cancel_endless_job, draw_job, end_overrides, endless_job, set_limit
from wattherd.boards.keys import keys_for, node_settings
from wattherd.site import parse_site

STEP = 1.0
STORM_SECONDS, CALM_SECONDS = 490, 5400
CALM_OFFICE, OFFICE_LOADS = 200, (300, 700, 850, sites.OFFICE_MOST, sites.OFFICE_MOST)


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
    def __init__(self, seed, faults=None, actions=ACTIONS, **site):
        """What is given takes the place of what the seed would draw."""
        self.dice = dice = random.Random(seed)
        self.noise = random.Random(dice.random())
        """For all that depends on what the product does, so that a change to it leaves a seed's plot as it was."""
        self.now, self.jump, self.jumped = 1075.0, 1_800_000_000.0, 0.0
        self.plan = sites.Plan.draw(dice)._replace(**site)
        self.network, self.host, self.ec2 = Network(self), Host(self), Ec2(self)
        self.home = [machine.Machine(self, f"pc{n}", bytes((2, 0, 0, 0, 0, n))) for n in range(1, 5)]
        for each in self.home[2:]:
            each.has_card = self.plan.has_cards
        self.machines = {each.name: each for each in self.home}
        self.checks, self.story = Checks(self), Story(self)
        self.office, self._faults, self._asked = dice.choice(OFFICE_LOADS), [], []
        self._office_noise = dice.choice((0, 10))
        self._fault_seconds = dice.choice((40, 80, 200))
        self._actions = actions
        self._kinds = dice.sample(FAULTS, dice.randint(3, len(FAULTS))) if faults is None else faults
        """Each seed leaves some faults out, so that the others are not always drowned by them."""

    @property
    def wall(self):
        return self.now + self.jump

    @property
    def every_machine(self):
        return self.home + [instance.machine for instance in self.ec2.alive]

    def write_site(self):
        path, text = self.scratch / "site.toml", self.plan.text()
        path.write_text(text)
        self.site = parse_site(text, path)

    def set_office(self, watts):
        if watts > self.office and not self.plan.is_guaranteed:
            self.checks.excuses.surprise()
        self.office = watts
        self.story.tell(f"* the office draws {watts} W")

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
        self.story.tell(f"* {self.plan}")
        self.write_site()
        self.rack = rack.Rack(self, keys_for(self.data, [rack.NAME])[rack.NAME].secret)
        for each in self.home:  # as `node install` leaves it
            each.settings = {"system": {"board": node_settings(self.site, self.data, each.name)}}
        self.host.start()
        if self.dice.random() < 0.8:
            self.host.engine.submit_later([endless_job(self)])
        calm = self.now + STORM_SECONDS
        while self.now < calm:
            self._stir()
            self._step()
        self.set_office(CALM_OFFICE)
        while self.now < calm + CALM_SECONDS and (self.now % 10 or self._is_busy()):
            if self.plan.limit < max(sites.LIMITS) and self.host.is_in_control:
                set_limit(self, max(sites.LIMITS))  # a low limit may leave a gang no room at all
            if not self.now % 10 and self.host.is_in_control:
                cancel_endless_job(self)
                end_overrides(self)
            self._step()
        self.checks.hold_limit(STEP, STORM_SECONDS // sites.WINDOW_SECONDS)
        self.checks.finish()
        self.host.kill()

    def _is_busy(self):
        return self._faults or self._asked or self.checks.unfinished() or self.ec2.alive

    def _stir(self):
        dice = self.dice
        if dice.random() < STEP / 60:
            self.set_office(dice.choice(OFFICE_LOADS))
        if dice.random() < STEP / 40 and self.host.process:
            request = draw_job(self)
            units = list(range(request.units or len(request.items))) or [-1]
            self._asked.append((self.host.engine.submit_later([request]), units))
        if dice.random() < STEP / 240 and self.host.process and self._actions:
            dice.choice(self._actions)(self)
        if dice.random() < STEP / self._fault_seconds and self._kinds:
            fault = dice.choice(self._kinds)
            self.story.tell(f"* {fault.__name__}")
            self.checks.counts["faults"] += 1
            self._faults.append((self.now, fault(self)))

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
        office = self.office - self._office_noise * self.dice.random()
        total = office + sum(each.watts for each in self.home)
        self.checks.step(total, STEP)
        self.network.deliver()
        self.now += STEP
        self.rack.turn(total if self.plan.measures == "building" else office, STEP)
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
