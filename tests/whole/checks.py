"""What must hold, whatever happens."""

import collections
import contextlib
import sqlite3

from tests.whole import limits, machine, sites
from tests.whole.excuses import REACTION_SECONDS, Excuses
from tests.whole.network import HOST
from tests.whole.people import ENDLESS_OWNER

STRAY_SECONDS, CAP_STEPS = 300, 15
CAP_TOLERANCE = 1.15
"""A cap is held by the controller's model of the nodes, which may be so far off."""


class Broken(AssertionError):
    pass


def demand(condition, otherwise):
    if not condition:
        raise Broken(otherwise)


class Checks:
    def __init__(self, world):
        self.world, self.excuses = world, Excuses(world)
        self.accepted = {}
        """The units of work of each job that the host has said yes to."""
        self.overrides = []
        """Those that the host has said yes to, each with the time when it did."""
        self.moments, self.counts = [], collections.Counter()
        self._cut_until = collections.defaultdict(float)
        self._stray_seconds, self._unequal_seconds = collections.Counter(), collections.Counter()
        self._capped_watts = collections.defaultdict(lambda: collections.deque(maxlen=CAP_STEPS))
        self._results, self._no_room_to_stop_at = {}, 0.0

    def cut_off(self, name, seconds):
        """A node that was given up for lost may be stopped at once."""
        self._cut_until[name] = max(self._cut_until[name], self.world.now + seconds + 60)
        return seconds

    def watch(self, drivers):
        """No node is told to stop before it is vacated or its grace has run out."""
        graces, stop, switch_off = {}, drivers.stop, drivers.hub.stop

        def watched_stop(name, reason, grace_seconds):
            graces[name] = self.world.now + grace_seconds
            stop(name, reason, grace_seconds)

        def watched_switch_off(name):
            is_due = self.world.now >= graces[name] or self.world.now < max(self._cut_until[n] for n in (name, "host"))
            demand(is_due or not self.world.machines[name].running, f"{name} was stopped with tasks on it")
            switch_off(name)

        drivers.stop, drivers.hub.stop = watched_stop, watched_switch_off

    def step(self, watts, seconds):
        world, excuses = self.world, self.excuses
        excusable, has_host = excuses.step(seconds), not excuses.was_away(HOST, 0)
        nodes_watts = sum(each.watts for each in world.home)
        draw = world.now, world.jump, watts, nodes_watts
        self.moments.append(limits.Moment(*draw, world.plan.limit, excusable, 0.0, has_host))
        if not self._has_room_to_stop(watts):
            self._no_room_to_stop_at = world.now
        self._hold_overrides()
        self._hold_gangs(seconds)
        if world.plan.has_pool:
            self._find_strays(seconds)
        if not world.now % 30:
            self._keep_results()

    def hide(self, watts, seconds, late):
        """The meter has left out so many watts of the seconds that ended `late` steps ago."""
        end = len(self.moments) - late
        for n in range(max(0, end - seconds), end):
            self.moments[n] = self.moments[n]._replace(hidden=watts)

    def hold_limit(self, step, storm_windows):
        """Every window is held to the limit, but only the first so many, which had faults, are counted."""
        plan = self.world.plan
        tolerance = 0.0 if plan.is_guaranteed else limits.LEARNT_TOLERANCE
        for n, spans in enumerate(limits.windows(self.moments, plan.kind, step)):
            verdicts = [limits.judge(span, tolerance) for span in spans]
            for span, verdict in zip(spans, verdicts, strict=True):
                over = f"the span that ended at {span[-1].now:g} s was {verdict.over:.0f} W over the limit"
                demand(verdict.over < 0.5, over)
            if n < storm_windows:
                excused = sum(verdict.excused for verdict in verdicts) / (len(verdicts) or 1)
                self.counts["windows"] += 1
                self.counts["checked"] += bool(spans) and excused < limits.MOST_EXCUSED
                self.counts["unexcused"] += bool(spans) and excused < 1e-6

    def _has_room_to_stop(self, watts):
        """A limit that leaves any duty has. One that leaves none may be a spent window, or lack a reading."""
        plan, stop_watts = self.world.plan, machine.FULL_WATTS - machine.IDLE_WATTS
        has_watts = plan.kind == "breaker" and not self.world.rack.lie and watts + stop_watts <= plan.limit
        return has_watts or any(each.duty for each in self.world.home if each.state == "on")

    def _hold_overrides(self):
        """A stop draws full power, so that of a held node may wait until the limit has room for it."""
        world = self.world
        for since, override in self.overrides:
            if override.active(world.wall) and world.now > max(since, world.jumped) + REACTION_SECONDS:
                nodes = [each for each in world.home if self.excuses.can_command(each.name)]
                if override.kind == "cap":
                    self._hold_cap(override, nodes)
                has_had_room = world.now > self._no_room_to_stop_at + REACTION_SECONDS + world.plan.delay
                for each in nodes if has_had_room else ():
                    demand(each.state == "off" or each.name not in override.nodes, f"{each.name} is on, and held off")

    def _hold_cap(self, cap, nodes):
        """It is held in the mean, since a card is planned from what it last drew, and a stop takes full power."""
        draws = self._capped_watts[cap.id]
        draws.append(sum(machine.IDLE_WATTS if each.state == "halting" else each.watts for each in nodes))
        watts, most = sum(draws) / draws.maxlen, max(cap.watts, 4 * machine.OFF_WATTS)
        demand(watts <= CAP_TOLERANCE * most, f"the nodes draw {watts:.0f} W under a cap of {most:g} W")

    def _hold_gangs(self, seconds):
        """The nodes of a gang are in one zone, and at home they have one duty."""
        gangs = collections.defaultdict(list)
        for each in self.world.every_machine:
            for attempt in each.running:
                if attempt.width > 1 and each.end and not self.world.network.cut_off[each.name]:
                    gangs[attempt.key].append(each)
        for key, nodes in gangs.items():
            demand(len({each.zone for each in nodes}) == 1, f"the gang {key} is in several places")
            is_unequal = len({round(each.duty, 2) for each in nodes}) > 1 and not self.excuses.was_away(HOST)
            self._unequal_seconds[key] = (self._unequal_seconds[key] + seconds) * is_unequal
            demand(self._unequal_seconds[key] <= 3 * sites.SAMPLE_SECONDS, f"the gang {key} has several duties")

    def _find_strays(self, seconds):
        world = self.world
        if world.host.process and not world.ec2.trouble and not world.network.cut_off["host"]:
            known = {instance.token for instance in world.host.drivers.cloud.lifecycle.state.instances.values()}
            for instance in world.ec2.alive:
                self._stray_seconds[instance.id] += seconds * (instance.token not in known)
                demand(self._stray_seconds[instance.id] < STRAY_SECONDS, f"the instance {instance.id} has leaked")

    def _rows(self, query):
        with contextlib.closing(sqlite3.connect(self.world.data / "jobs/queue.sqlite")) as db:
            return db.execute(query).fetchall()

    def _keep_results(self):
        for job, number, data in self._rows("SELECT job, number, data FROM results"):
            demand(self._results.setdefault((job, number), data) == data, f"task {job}_{number} was counted twice")

    def unfinished(self):
        """With those that the host stored, and died before it could say so."""
        ended = {str(number): ended for number, ended in self._rows("SELECT number, ended FROM jobs")}
        return sorted(job for job in self.accepted.keys() | ended.keys() if ended.get(job) is None)

    def finish(self):
        self._keep_results()
        demand(not self.unfinished(), f"jobs {self.unfinished()} were accepted and lost")
        demand(not self.world.ec2.alive, "an instance has leaked: all work is done, and it is still there")
        for number, owner, state, why in self._rows("SELECT number, owner, state, why FROM jobs"):
            demand(
                state == ("cancelled" if owner == ENDLESS_OWNER else "done"), f"job {number} was lost: {state}, {why}"
            )
        done = collections.defaultdict(list)
        for (job, _), data in self._results.items():
            done[str(job)] += range(*map(int, data.split()[:2]))
        for job, units in self.accepted.items():
            demand(sorted(done[job]) == units, f"work of job {job} was lost or counted twice: {sorted(done[job])}")
