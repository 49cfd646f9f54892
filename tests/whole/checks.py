"""What must hold, whatever happens."""

import collections
import contextlib
import sqlite3

STRAY_SECONDS, BOARD_SECONDS = 300, 45
BOARD_TOLERANCE = 1.03
"""A board answers a jump after it has happened, so a window without the host may be this much over."""


class Broken(AssertionError):
    pass


def demand(condition, otherwise):
    if not condition:
        raise Broken(otherwise)


class Checks:
    def __init__(self, world):
        self.world, self.windows_held = world, 0
        self.accepted = {}
        """The units of work of each job that the host has said yes to."""
        self._excused_until = 0.0
        self._window, self._samples, self._is_owed, self._allowed = None, [], False, 0.0
        self._cut_until = collections.defaultdict(float)
        self._stray_seconds = collections.Counter()
        self._results, self._office = {}, (None, 0.0)

    def excuse(self, seconds, more=0):
        """No controller could hold the limit for so long from now. Returns `seconds`."""
        self._excused_until = max(self._excused_until, self.world.now + seconds + more)
        return seconds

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
        self._hold_limit(watts, seconds)
        self._hold_bands(watts)
        self._find_strays(seconds)
        if not self.world.now % 30:
            self._keep_results()

    def _hold_limit(self, watts, seconds):
        world, (limit,) = self.world, self.world.site.limits
        span = limit.window_minutes * 60
        if world.wall // span != self._window:
            if self._is_owed and len(self._samples) * seconds == span:
                mean = sum(self._samples) / len(self._samples)
                demand(mean <= self._allowed, f"a window's mean was {mean:.1f} W, over the limit of {limit.watts:g} W")
                self.windows_held += 1
            self._window, self._samples, self._is_owed, self._allowed = world.wall // span, [], True, limit.watts
        self._samples.append(watts)
        self._is_owed &= world.now > self._excused_until
        if not world.host.process:
            self._allowed = limit.watts * BOARD_TOLERANCE

    def _hold_bands(self, watts):
        """With no host, a board has brought the building under the limit soon after each change of the office."""
        world, (limit,) = self.world, self.world.site.limits
        if world.office != self._office[0] or world.host.process:
            self._office = (world.office, world.now)
        is_shedding = any(each.state == "halting" for each in world.home)
        if world.now > max(self._excused_until, self._office[1] + BOARD_SECONDS) and not is_shedding:
            demand(watts <= limit.watts, f"with no host the building stays at {watts:.0f} W, over the limit")

    def _find_strays(self, seconds):
        world = self.world
        if world.host.process and not world.ec2.trouble and not world.network.cut_off["host"]:
            known = {instance.token for instance in world.host.drivers.cloud._lifecycle.state.instances.values()}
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
        for number, state, why in self._rows("SELECT number, state, why FROM jobs"):
            demand(state == "done", f"job {number} was lost: {state}, {why}")
        done = collections.defaultdict(list)
        for (job, _), data in self._results.items():
            done[str(job)] += range(*map(int, data.split()[:2]))
        for job, units in self.accepted.items():
            demand(sorted(done[job]) == units, f"work of job {job} was lost or counted twice: {sorted(done[job])}")
