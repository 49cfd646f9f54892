"""A week of recorded jobs in a recorded building: the work that stops lose, and how good the estimated ends are.

This is a simulation. The controller, the forecast and the scheduler's core are the real ones, on a virtual clock, and
the agents are models. JOBS is a log in the Standard Workload Format or Alibaba's CSV, and LOAD a building's load.

    python benchmarks/lost_work.py JOBS LOAD [--week N] [--without-forecast]
"""

import argparse
import csv
import math
import random
import statistics
from collections import deque
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wattherd.control import Controller, Observation
from wattherd.loads import read_load
from wattherd.simulation.plant import Plant
from wattherd.site import parse_site
from wattherd.tariffs.market import Market
from wattherd.tariffs.outlook import forecast_outlook
from wattherd.tariffs.usage import Usage
from wattherd_scheduler.api.engine import Demand
from wattherd_scheduler.api.estimates import estimate
from wattherd_scheduler.api.jobs import NO_INDEX, JobRequest
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.core.backlog import backlog
from wattherd_scheduler.builtin.core.demand import demand
from wattherd_scheduler.builtin.core.model import Job, Task
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.protocol.messages import Ending

SAMPLE, QUARTER, DAY, WEEK = 60, 900, 86400, 7 * 86400
CORES, FULL_W, GRACE, CHECKPOINT_SECONDS = 8, 300, 25.0, 600.0
UTILISATION = 0.5
"""The cluster is sized so that the week's jobs are this share of what it could do at full power."""
CLUSTER_SHARE = 0.5
"""The building is scaled so that the cluster's full power is this share of its peak, which is the limit."""
SAVE_SECONDS = (2.0, 2.0, 10.0, 60.0)
"""Each job that can checkpoint takes one of these to save. The logs do not say, and the last outlasts the grace."""
SITE = """
[site]
sample_seconds = {sample}
timezone = "{zone}"
[[meters]]
name = "mains"
measures = "building"
[[limits]]
watts = {limit}
window_minutes = 15
[[nodes]]
name = "n[1-{nodes}]"
cores = {cores}
off_watts = 5
idle_watts = 90
full_watts = {full}
boot_seconds = 120
stop_seconds = 25
"""


class Recorded(NamedTuple):
    submitted: float
    seconds: float
    cores: int
    owner: str
    time_limit: float | None


def read_jobs(path, week):
    """Return one week's jobs. A card counts as a core."""
    with path.open(newline="") as file:
        if path.suffix == ".swf":
            rows = [line.split() for line in file if line.strip() and not line.startswith(";")]
            jobs = [Recorded(float(r[1]), float(r[3]), int(r[4]), r[11], max(float(r[8]), float(r[3]))) for r in rows]
        else:
            jobs = [
                Recorded(float(r["submit_seconds"]), float(r["run_seconds"]), int(r["gpus"]), r["qos"], None)
                for r in csv.DictReader(file)
            ]
    first = min(job.submitted for job in jobs) + week * WEEK
    jobs = [job._replace(submitted=job.submitted - first) for job in jobs if job.seconds > 0 and job.cores > 0]
    return sorted(job for job in jobs if 0 <= job.submitted < WEEK)


def read_building(path, peak_w):
    """Return the start, the time zone, and whole weeks of samples, scaled to this highest quarter of an hour."""
    recording = read_load(path)
    times, watts = np.asarray(recording.times), np.asarray(recording.watts)
    start = math.ceil(times[0] / QUARTER) * QUARTER
    samples = np.interp(
        start + SAMPLE * np.arange((times[-1] - start + DAY / 24) // WEEK * WEEK // SAMPLE), times, watts
    )
    return start, recording.zone, samples * peak_w / samples.reshape(-1, QUARTER // SAMPLE).mean(axis=1).max()


@dataclass
class Attempt:
    done: float
    """The task's run time so far, with what its checkpoint held."""
    ran: float = 0.0
    saved_at: float = 0.0
    save_ends: float | None = None
    leave_by: float | None = None


class Agents:
    """Runs the scheduler's tasks as agents would. A task works on while it saves, and the checkpoint is as new."""

    def __init__(self, scheduler):
        self.scheduler, self.state = scheduler, scheduler.state
        self.seconds, self.save_seconds, self.attempts = {}, {}, {}
        self.worked = self.useful = 0.0

    def obey(self, now):
        orders, self.state.orders = self.state.orders, []
        for order in orders:
            task = self.state.tasks.get(order.task)
            if order.verb == "run":
                self.attempts[task] = Attempt(task.saved_seconds)
            elif order.verb == "vacate":
                self.vacate(self.state.nodes[order.node], now)
            elif task in self.attempts and order.verb in ("save", "notice"):
                self.begin_save(task)
                self.attempts[task].leave_by = now + order.seconds if order.verb == "notice" else None
            elif task in self.attempts and order.verb == "evict":
                self.leave(task, order.seconds, now)

    def run(self, now):
        """Let a sample pass."""
        for task, attempt in list(self.attempts.items()):
            seconds = min(SAMPLE * self.state.nodes[task.node].duty, self.seconds[task.job] - attempt.done)
            attempt.done, attempt.ran = attempt.done + seconds, attempt.ran + seconds
            self.worked += seconds * task.cores
            if attempt.done >= self.seconds[task.job] - 1e-6:
                self.useful += attempt.done * task.cores
                self.end(task, Ending("exited", run_seconds=attempt.ran), now)
            elif attempt.save_ends is not None and attempt.ran >= attempt.save_ends:
                self.save(task, now)
                if attempt.leave_by:
                    self.end(task, Ending("evicted", run_seconds=attempt.ran, saved=True), now)
            elif attempt.leave_by and now >= attempt.leave_by:
                self.end(task, Ending("evicted", run_seconds=attempt.ran), now)
            elif task.job.request.checkpoint and attempt.ran - attempt.saved_at >= CHECKPOINT_SECONDS:
                self.begin_save(task)

    def begin_save(self, task):
        attempt = self.attempts[task]
        attempt.save_ends = attempt.save_ends or attempt.ran + self.save_seconds[task.job]

    def save(self, task, now):
        attempt = self.attempts[task]
        attempt.saved_at, attempt.save_ends = attempt.ran, None
        self.scheduler.saved(task, "checkpoint.folder", attempt.done, now, self.save_seconds[task.job])

    def vacate(self, node, now):
        for task in list(node.tasks.values()):
            self.leave(task, GRACE - 3, now)
        self.scheduler.vacated(node, (), now)

    def leave(self, task, grace, now):
        if is_saved := task.job.request.checkpoint and self.save_seconds[task.job] <= grace:
            self.save(task, now)
        self.end(task, Ending("evicted", run_seconds=self.attempts[task].ran, saved=is_saved), now)

    def end(self, task, ending, now):
        del self.attempts[task]
        self.scheduler.ended(task, ending, now)


class Replay:
    """The building's first week is history, the jobs come in the second, and the load repeats until they have ended."""

    def __init__(self, recorded, load, has_forecast):
        self.recorded, self.has_forecast = deque(recorded), has_forecast
        nodes = math.ceil(sum(job.seconds * job.cores for job in recorded) / WEEK / CORES / UTILISATION)
        self.limit = nodes * FULL_W / CLUSTER_SHARE
        first, zone, self.office = read_building(load, self.limit - 5 * nodes)
        zone = f"Etc/GMT{-round(datetime.fromtimestamp(first, zone).utcoffset().total_seconds() / 3600):+}"
        text = SITE.format(sample=SAMPLE, zone=zone, limit=self.limit, nodes=nodes, cores=CORES, full=FULL_W)
        self.site, self.start = parse_site(text), first + WEEK
        self.controller, self.plant = Controller(self.site), Plant(self.site)
        for n, watts in enumerate((self.office[: WEEK // SAMPLE] + self.plant.watts).tolist()):
            self.controller.decide(Observation(first + n * SAMPLE, {"mains": watts}, {}, Demand()))
        specs = [NodeSpec(name, None, CORES, grace_seconds=GRACE) for name in self.site.nodes]
        self.scheduler = Scheduler(specs, EngineOptions())
        self.state, self.agents = self.scheduler.state, Agents(self.scheduler)
        self.jobs, self.estimated_ends, self.building, self.dice = [], {}, [], random.Random(1)

    def run(self):
        readings = {}
        for n in range(5 * WEEK // SAMPLE):
            now, office = self.start + n * SAMPLE, float(self.office[(n + WEEK // SAMPLE) % len(self.office)])
            self.agents.run(now)
            if self.has_forecast and n % (3600 // SAMPLE) == 0:
                self.forecast(office, now)
            known = len(self.jobs)
            while self.recorded and self.start + self.recorded[0].submitted <= now:
                self.submit(self.recorded.popleft(), now)
            if not (self.recorded or self.state.jobs):
                return
            self.control(readings, now)
            if self.has_forecast and len(self.jobs) > known:
                self.note_estimates(self.jobs[known:], now)
            self.building.append(office + self.plant.watts)
            readings = self.plant.readings(office)
            self.plant.advance()

    def forecast(self, office, now):
        usage, profile = Usage(office, 0.0, 0.0), self.controller.load_profile()
        self.scheduler.saving.set_outlook(forecast_outlook(Market(self.site, {}), usage, profile, (), now), now)

    def note_estimates(self, jobs, now):
        """Note the estimated ends that the owners see just after they have submitted these jobs."""
        ends = estimate(backlog(self.state, now)).ends
        self.estimated_ends |= {job: ends[str(job.number)] for job in jobs if str(job.number) in ends}

    def submit(self, recorded, now):
        """Submit a job. One that is wider than a node becomes an array. Every third cannot checkpoint."""
        number, width = len(self.jobs) + 1, math.ceil(recorded.cores / CORES)
        needs = {"cores": math.ceil(recorded.cores / width), "time_limit": recorded.time_limit}
        job = Job(number, JobRequest(recorded.owner, ("job",), checkpoint=number % 3 > 0, **needs), width > 1, now)
        job.counts = {"waiting": width}
        self.agents.seconds[job], self.agents.save_seconds[job] = recorded.seconds, self.dice.choice(SAVE_SECONDS)
        self.state.add(job, [Task(job, n if width > 1 else NO_INDEX) for n in range(width)], {}, now)
        self.jobs.append(job)

    def control(self, readings, now):
        scheduler, nodes = self.scheduler, self.state.nodes
        for name in (name for name, news in self.plant.news.items() if news == "running"):
            scheduler.agent_connected(nodes[name], (), now, now)
        scheduler.tick(now)
        self.settle(now)
        wanted = demand(self.state)
        decision = self.controller.decide(Observation(now, readings, self.plant.news, wanted))
        self.plant.obey(decision)
        for name in decision.stop:
            scheduler.vacate(nodes[name], decision.reasons[name], GRACE, now)
        for name in decision.start:
            scheduler.expect(nodes[name], now)
        scheduler.set_duty(decision.duty, now)
        scheduler.saving.drain(self.controller.status().surplus if wanted.needs_notice else (), now)
        self.settle(now)
        self.plant.occupy({name: node.busy for name, node in nodes.items()})

    def settle(self, now):
        self.agents.obey(now)
        self.scheduler.settle(now)
        self.agents.obey(now)
        self.state.changed_jobs.clear()
        self.state.changed_tasks.clear()

    def figures(self):
        ended, agents = [job for job in self.jobs if job.ended], self.agents
        kept = agents.useful + sum(agents.attempts[task].done * task.cores for task in agents.attempts)
        quarters = np.resize(self.building, (len(self.building) * SAMPLE // QUARTER, QUARTER // SAMPLE)).mean(axis=1)
        waits = [job.ended - job.submitted for job in ended]
        yield "Nodes", len(self.site.nodes)
        yield "Jobs that ended", f"{len(ended):,} of {len(self.jobs):,}"
        yield "Work lost to stops", f"{max(0.0, 1 - kept / agents.worked):.2%}"
        yield "Submission to end: median, mean", f"{minutes(statistics.median(waits))}, {minutes(np.mean(waits))}"
        yield "Days until the last job ended", f"{len(self.building) * SAMPLE / DAY:.1f}"
        yield "Highest quarter of an hour, of the limit", f"{quarters.max() / self.limit:.1%}"
        if errors := {job: abs(end - job.ended) for job, end in self.estimated_ends.items() if job.ended}:
            shares = [error / (job.ended - job.submitted) for job, error in errors.items()]
            yield "Jobs with an estimated end at submission", f"{len(errors):,}"
            yield "Its median error", f"{minutes(statistics.median(errors.values()))}, {statistics.median(shares):.0%}"
            yield "Its error for nine jobs in ten", minutes(np.percentile(list(errors.values()), 90))
        if naive := [abs(j.submitted + j.request.time_limit - j.ended) for j in ended if j.request.time_limit]:
            yield "Median error of submission plus time limit", minutes(statistics.median(naive))


def minutes(seconds):
    return f"{seconds / 60:,.0f} min"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("load", type=Path)
    parser.add_argument("--week", type=int, default=0, help="which week of the log, counted from 0")
    parser.add_argument("--without-forecast", action="store_true", help="give the scheduler no outlook")
    options = parser.parse_args()
    if not (recorded := read_jobs(options.jobs, options.week)):
        parser.error(f"{options.jobs} has no job in week {options.week}")
    replay = Replay(recorded, options.load, not options.without_forecast)
    replay.run()
    for name, value in replay.figures():
        print(f"{name}: {value}")


if __name__ == "__main__":
    main()
