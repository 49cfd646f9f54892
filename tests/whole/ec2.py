"""A model of EC2 that runs short, loses its answers and takes instances back."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

from tests.whole.machine import CORES, Machine
from tests.whole.network import HOST
from wattherd.cloud.lifecycle import Ec2Error, ListedInstance
from wattherd.cloud.offers import InstanceType, Offer
from wattherd.cloud.ssh import MonitorReport
from wattherd.cloud.state import instance_token

KIND = InstanceType(CORES, 4096, "x86_64")


@dataclass
class Instance:
    id: str
    token: str
    machine: Machine
    lease_seconds: float
    renewed: float
    revoked_at: float = math.inf
    ended: bool = False


class Ec2:
    def __init__(self, world):
        self.world, self.trouble = world, 0.0
        self.instances, self.monitors = {}, {}

    @property
    def alive(self):
        return [instance for instance in self.instances.values() if not instance.ended]

    def launch(self, wanted, pool, user_data):
        self._may_fail("throttled", "unknown")
        launch = wanted.launch
        tokens = [instance_token(launch.token, index) for index in range(len(launch.names))]
        if launch.token not in self.instances:
            self._may_fail("capacity")
            for token in tokens:
                machine = Machine(self.world, f"i-{len(self.instances)}")
                machine.zone = launch.zone or "eu-west-1a"
                machine.wake()
                self.instances[token] = Instance(machine.name, token, machine, pool.lease_seconds, self.world.now)
        self._may_fail("unknown")
        return {token: self.instances[token].id for token in tokens}

    def terminate(self, place, id):
        self._may_fail("throttled", "unknown")
        for instance in self.alive:
            if instance.id == id:
                self._end(instance)
        self._may_fail("unknown")

    def listing(self, place):
        self._may_fail("throttled")
        return [
            ListedInstance(
                each.id,
                each.token,
                "192.0.2.9",
                "",
                each.ended,
                each.ended and each.revoked_at <= self.world.now,
                zone=each.machine.zone,
            )
            for each in self.instances.values()
        ]

    def price_poller(self, pool, *_):
        offers = [
            Offer(pool.name, "c5.large", "eu-west-1", zone, market, usd, 0.1, KIND, 1.0, 0.1 * bool(zone))
            for zone, market, usd in (
                ("eu-west-1a", "spot", 0.03),
                ("eu-west-1b", "spot", 0.04),
                ("", "on-demand", 0.1),
            )
        ]
        return SimpleNamespace(pool=pool, offers=offers, error="", close=lambda: None)

    def monitor(self, instance, node, tell, may_renew):
        self.monitors[instance.token] = tell
        return SimpleNamespace(close=lambda: self.monitors.pop(instance.token))

    def turn(self, seconds):
        now = self.world.now
        for instance in self.alive:
            instance.machine.turn(seconds)
            if now >= min(instance.revoked_at, instance.renewed + instance.lease_seconds):
                self._end(instance)
        for token, tell in self.monitors.items() if now % 2 < seconds else ():
            instance = self.instances[token]
            if instance.machine.state == "on" and self.world.network.joins(HOST, instance.id):
                instance.renewed = now
                tell(MonitorReport(True, instance.revoked_at - now if instance.revoked_at < math.inf else None))
            else:
                tell(MonitorReport(error="does not answer"))

    def _end(self, instance):
        instance.ended = True
        instance.machine.cut_power()

    def _may_fail(self, *kinds):
        if self.world.network.cut_off[HOST]:
            raise Ec2Error("unknown", "AWS cannot be reached")
        if self.world.noise.random() < self.trouble:
            raise Ec2Error(self.world.noise.choice(kinds), "AWS refused")
