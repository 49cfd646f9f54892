"""The machines behind one Slurm cluster: their power switches, and the watts that their jobs' real progress implies."""

import contextlib
import re
import struct
import time
from collections import Counter

from wattherd_scheduler.util.hostlist import expand

CORES, OFF, IDLE, FULL = 12, 5, 63, 246
"""An IBM x3400 M3, as SPECpower has it."""
BOOT_SECONDS, STOP_SECONDS = 300, 180
SCRIPT = "echo $SLURM_JOB_NODELIST $SLURM_JOB_CPUS_PER_NODE >{file}.nodes; exec {program} {seconds} {file}"


class Plant:
    """`switch(name)` says whether a node has been told to be on. Times are the day's seconds."""

    def __init__(self, cluster, switch, speed, program):
        self.cluster, self._switch, self._speed, self._program = cluster, switch, speed, program
        self.jobs, self.done, self.ended = [], {}, {}
        self.joules, self.starts = 0.0, 0
        self._now = 0.0
        self._told = {name: (bool(switch(name)), -1e9) for name in cluster.nodes}
        self._submitting = []

    def submit(self, job, pool):
        file = self.cluster.folder / f"job{len(self.jobs)}"
        script = SCRIPT.format(file=file, program=self._program, seconds=job.seconds / self._speed)
        self.jobs.append((job, file))
        options = [f"--ntasks={job.cores}", f"--time={job.seconds * 1.2 / self._speed // 60 + 1:.0f}"]
        options += ["--comment=checkpoint", "--output=/dev/null", "--wrap", script]
        self._submitting.append(pool.submit(self.cluster.sbatch, *options))

    def step(self, now):
        """Returns the joules since the last step."""
        seconds, self._now = now - self._now, now
        core_seconds, joules = self._progress(now), 0.0
        for name, (is_on, since) in self._told.items():
            if bool(self._switch(name)) != is_on:
                is_on, since = self._told[name] = (not is_on, now)
                self.starts += is_on
            is_changing = now - since < (BOOT_SECONDS if is_on else STOP_SECONDS)
            (self.cluster.power_on if is_on and not is_changing else self.cluster.power_off)(name)
            joules += seconds * (FULL if is_changing else IDLE if is_on else OFF)
            joules += (FULL - IDLE) * core_seconds[name] / CORES
        self.joules += joules
        return joules

    def core_hours(self):
        """Of work that stands: what a requeue has lost is not in it."""
        for submission in self._submitting:
            submission.result()
        return sum(min(job.seconds, self.done.get(file, 0.0)) * job.cores for job, file in self.jobs) / 3600

    def turnarounds(self):
        """Return the seconds from each job's submission to its end, or to now if it has not ended."""
        return [self.ended.get(file, self._now) - job.submitted for job, file in self.jobs]

    def _progress(self, now):
        core_seconds = Counter()
        for job, file in self.jobs:
            with contextlib.suppress(OSError, struct.error, ValueError):
                if file not in self.ended:
                    done = struct.unpack("d", file.read_bytes())[0] * self._speed
                    gained = done - self.done.get(file, 0.0)
                    for name, cores in _allocation(file) if gained > 0 else ():
                        core_seconds[name] += gained * cores
                    self.done[file] = done
                    if done >= job.seconds:
                        self.ended[file] = now
        return core_seconds


def _allocation(file):
    names, counts = file.with_suffix(".nodes").read_text().split()
    cores = [int(n) for n, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts) for _ in range(int(times or 1))]
    return zip(expand(names), cores, strict=True)


class PowerSaving:
    """The switch of Slurm's own power saving. Its two programs write their orders to a file."""

    def __init__(self, folder):
        self._orders, self._on, self._read = folder / "orders", {}, 0.0
        self._orders.touch()
        self.settings = ""
        for key, state in (("ResumeProgram", 1), ("SuspendProgram", 0)):
            (folder / key).write_text(f'#!/bin/sh\necho {state} "$1" >>{self._orders}\n')
            (folder / key).chmod(0o755)
            self.settings += f"{key}={folder / key}\n"

    def __call__(self, name):
        if time.monotonic() > self._read + 0.02:
            self._read = time.monotonic()
            orders = (line.split() for line in self._orders.read_text().splitlines())
            self._on = {node: state == "1" for state, names in orders for node in expand(names)}
        return self._on.get(name, False)
