"""The pure scheduler on a virtual clock, with agents that do exactly as they are told."""

import itertools
from dataclasses import replace

from wattherd_scheduler.api.jobs import NO_INDEX, JobRequest
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.core.demand import demand, why_waiting
from wattherd_scheduler.builtin.core.model import Job, Task
from wattherd_scheduler.builtin.core.scheduler import Scheduler
from wattherd_scheduler.protocol.messages import Ending


class Model:
    def __init__(self, nodes, true_speeds=None, up=True, **options):
        specs = [NodeSpec(name, None, **spec) for name, spec in nodes.items()]
        self.scheduler = Scheduler(specs, replace(EngineOptions(), **options))
        self.state = self.scheduler.state
        self.nodes = self.state.nodes
        self.true_speeds = {spec.name: spec.speed for spec in specs} | (true_speeds or {})
        self.now = 1000.0
        self.tasks, self.orders, self.starts = {}, [], []
        self._work, self._left, self._ran = {}, {}, {}
        self._numbers = itertools.count(1)
        for name in nodes if up else ():
            self.wake(name)

    def wake(self, name, holds=(), duty=1.0):
        self.scheduler.agent_connected(self.nodes[name], holds, self.now, self.now)
        self.set_duty(name, duty)

    def set_duty(self, name, duty):
        self.scheduler.set_duty({name: duty}, self.now)
        self.settle()

    def crash(self, name):
        self.scheduler.agent_disconnected(self.nodes[name], self.now)
        self.scheduler.agent_gone(self.nodes[name], self.now)
        self.settle()

    def submit(self, sizes=None, work=1.0, **fields):
        """A task takes `work` seconds for each unit of its size, at speed 1."""
        request = JobRequest(**{"owner": "ada", "command": ("x",), **fields})
        job = Job(next(self._numbers), request, bool(sizes or request.units), self.now)
        tasks = [Task(job, n, size) for n, size in enumerate(sizes or ())] if job.is_array else [Task(job, NO_INDEX)]
        job.counts = {"waiting": len(tasks)}
        self.tasks |= {task.id: task for task in tasks}
        self._work[job] = work
        self.state.add(job, tasks, {}, self.now)
        self.settle()
        return job

    def task(self, job):
        return self.tasks[str(job.number)]

    def end(self, task, *ending):
        self.scheduler.ended(task, Ending(*ending), self.now)
        self.settle()

    def settle(self):
        self.scheduler.settle(self.now)
        orders, self.state.orders = self.state.orders, []
        self.orders += orders
        for order in orders:
            task = self.state.tasks.get(order.task)
            if order.verb == "run" and task and order.node == task.node:
                self.tasks[task.id] = task
                self.starts.append((task.id, order.node))
                self._left[task], self._ran[task] = task.size * self._work[task.job], 0.0
            elif order.verb == "evict" and task and task.state == "running":
                self.end(task, "evicted")
        self.check()

    def run(self, seconds=1e7, until=None, tick=1.0):
        """Let time pass, and return how much did."""
        began = self.now
        while self.now < began + seconds and not (until and until.ended):
            working = [(task, node) for node in self.nodes.values() if node.takes_work for task in _on_cores(node)]
            rates = {task: self.true_speeds[node.name] * node.duty for task, node in working}
            step = min([tick, *(self._left[task] / rate for task, rate in rates.items())])
            self.now += step
            for task, node in working:
                self._left[task] -= step * rates[task]
                self._ran[task] += step * node.duty
                if self._left[task] < 1e-9:
                    self.scheduler.ended(task, Ending("exited", run_seconds=self._ran[task]), self.now)
            self.settle()
            self.scheduler.tick(self.now)
            self.settle()
        return self.now - began

    def demand(self):
        return demand(self.state)

    def why(self, job):
        return why_waiting(self.state, job, "the building is at its limit", self.now)

    def check(self):
        for node in self.nodes.values():
            assert node.used_cores == sum(each.cores for each in (*node.tasks.values(), *node.members.values()))
            assert node.used_memory_mb == sum(task.job.shape.memory_mb for task in node.all_tasks)
            assert not node.memory_mb or node.used_memory_mb <= node.memory_mb
            assert all(count <= node.spec.resources.get(name, 0) for name, count in node.used.items())
        for job in self.state.jobs.values():
            assert job.counts.get("running", 0) == len(job.running)
            assert job.counts["waiting"] == len(job.queue.tasks) + len(job.quarantined) + len(job.parked)


def _on_cores(node):
    cores = itertools.accumulate(task.cores for task in node.tasks.values())
    return [task for task, used in zip(node.tasks.values(), cores, strict=True) if used <= node.spec.cores]
