"""The real control process, with each of its loops turned by hand."""

import contextlib
import sqlite3

from tests.whole.network import HOST, End
from wattherd.common.clock import Clock
from wattherd.server.control_process import ControlProcess
from wattherd.server.loop import FIND_NODES_SECONDS


class Killed(BaseException):
    """As by kill -9: nothing of the product's catches it."""


class Host:
    def __init__(self, world):
        self.world, self.process = world, None
        self.disk_fails = False
        self.dies = None
        """ "before" or "after" the next write to the queue."""

    def start(self):
        world = self.world
        world.network.maker = HOST
        self.process = ControlProcess(world.site, world.data, Clock(), dry_run=False)
        self.drivers, self.loop = self.process.drivers, self.process.loop
        self.drivers.open()
        self.engine = self.drivers.engine.loop
        self._guard_disk(self.engine.store.database)
        world.checks.watch(self.drivers)
        self._calls, self._pipes, self._next_try = [], {}, {}
        self._awaited = self.loop.resume()
        self._first_turn, self._turned = world.now + FIND_NODES_SECONDS, None

    def kill(self):
        self.engine.store.database.close()
        for machine, _, theirs in self._pipes.values():
            if machine.end is theirs:
                machine.hang_up()
        self.world.ec2.monitors.clear()
        self.process = self.dies = None

    def later(self, call):
        self._calls.append((self.world.now + self.world.noise.choice((0, 0, 1, 4)), call))

    def turn(self):
        world, now = self.world, self.world.now
        due, self._calls = [call for call in self._calls if call[0] <= now], [c for c in self._calls if c[0] > now]
        for _, call in due:
            call()
        self._connect()
        self._carry()
        self.drivers.hub.step()
        self.engine.connections.step()
        self.engine.step()
        if self._turned is None and now < self._first_turn and not self.process.events.wait_for_nodes(self._awaited, 0):
            return
        events = self.process.events.take(now)
        if any(events) or self._turned is None or now >= self._turned + 2 or self.drivers.demand() != self._demand:
            self.turn_loop(events)
            self._carry()
        if not self.disk_fails:
            self.process.save_state()
        if world.site.pools and not now % 2:
            self.drivers.cloud.step()

    @property
    def is_in_control(self):
        return bool(self.process) and self._turned is not None

    def learnt_watts(self):
        """The idle, swing and transition watts of each node class, as the saved state has them."""
        classes = (self.loop.state.controller or {}).get("watts", {})
        return [watts for figures in classes.values() for _, watts, _ in figures]

    def turn_loop(self, events=None):
        self._turned, self._demand = self.world.now, self.drivers.demand()
        self.loop.step(events or self.process.events.take(self.world.now))

    def _guard_disk(self, database):
        writing = database.writing

        @contextlib.contextmanager
        def guarded():
            with writing() as db:
                yield db
                if self.disk_fails:
                    raise sqlite3.OperationalError("database or disk is full")
                if self.dies == "before":
                    raise Killed
            if self.dies == "after":
                raise Killed

        database.writing = guarded

    def _connect(self):
        """What each connection's thread does while it has no channel."""
        now = self.world.now
        for line in self.engine.connections.by_node.values():
            if line not in self._pipes and (line.is_woken or now >= self._next_try.get(line, now)):
                if line.begin_try():
                    self._dial(line)
                self._next_try[line] = now + line.retry_delay()

    def _dial(self, line):
        world, spec = self.world, line.spec
        machine = world.ec2.instances[spec.group].machine if spec.rented else world.machines[spec.name]
        if machine.state == "on" and world.network.joins(HOST, machine.name):
            ours, theirs = End(world.now), End(world.now)
            self._pipes[line] = (machine, ours, theirs)
            machine.connect(theirs, spec.name)
            line.greet(ours)

    def _carry(self):
        world, now = self.world, self.world.now
        for line, (machine, ours, theirs) in list(self._pipes.items()):
            joined = world.network.joins(HOST, machine.name)
            if joined and machine.end is theirs:
                for message in ours.carry(world.scratch):
                    theirs.heard = now
                    machine.hear(message)
                if messages := theirs.carry(self.engine.store.files.spool):
                    ours.heard = now
                    line.receive(ours, messages)
            if ours.closed or (joined and theirs.closed):
                if joined and machine.end is theirs:
                    machine.hang_up()
                del self._pipes[line]
                line.end(ours)
                self._next_try[line] = now + line.retry_delay()
