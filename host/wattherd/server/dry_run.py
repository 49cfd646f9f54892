"""A dry run: a second controller gives orders to imaginary nodes, and with --dry-run the engine does nothing."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

from wattherd.control import Controller
from wattherd.control.messages import Decision, NodeStatus, Observation, Status
from wattherd.site import Site
from wattherd_scheduler.api.cloud import CloudJob
from wattherd_scheduler.api.engine import DeadlineJob, Demand, Engine
from wattherd_scheduler.api.jobs import JobError, JobMail, JobView
from wattherd_scheduler.api.usage import Payer, Use
from wattherd_scheduler.protocol.hardware import HardwareReport


class DryRun:
    """Sees the real readings, changed by what its own nodes would draw, so that each decision has its effect."""

    def __init__(self, site: Site, controller: Controller, real: Status | None) -> None:
        self._site = site
        self._controller = Controller(site, controller.memory())
        self._shares = {meter.name: site.shares_seen_by(meter) for meter in site.meters}
        self._transitions: dict[str, tuple[float, str]] = {}
        """For each node that is switching, when it will be running or stopped."""
        self._status: Status | None = None
        for node in real.nodes if real else ():
            self._transitions[node.name] = (
                0.0,
                "running" if node.state == "running" or node.heading == "up" else "stopped",
            )
        self._transitions.update((name, (0.0, "running")) for name, node in site.nodes.items() if node.group.always_on)

    def decide(self, seen: Observation, real: Status) -> Decision:
        """Return what would be ordered, given the real observation and the real controller's status."""
        states = {name: state for name, (time, state) in self._transitions.items() if time <= seen.time}
        self._transitions = {name: each for name, each in self._transitions.items() if name not in states}
        extra_watts = {a.name: a.watts - b.watts for a, b in zip((self._status or real).nodes, real.nodes, strict=True)}
        watts = {
            meter: value + sum(share * extra_watts[name] for name, share in self._shares[meter].items())
            for meter, value in seen.watts.items()
        }
        demand = None if seen.demand is None or seen.demand.wants else seen.demand
        seen = seen._replace(gpu_watts={}, cpu_watts={}, progress={})  # these are of the real nodes
        decision = self._controller.decide(seen._replace(watts=watts, nodes=states, demand=demand, energy_wh={}))
        for name in decision.stop:
            self._transitions[name] = (seen.time + self._site.nodes[name].group.stop_seconds, "stopped")
        for name in decision.start:
            self._transitions.setdefault(name, (seen.time + self._site.nodes[name].group.boot_seconds, "running"))
        self._status = self._controller.status()
        return decision

    def annotate(self, real: Status) -> Status:
        """Return the real watts and states, with what would be done as the reasons."""
        would = self._status or real
        nodes = tuple(node._replace(reason=_would(twin)) for node, twin in zip(real.nodes, would.nodes, strict=True))
        return real._replace(budget_watts=would.budget_watts, reason=f"Dry run: {would.reason}", nodes=nodes)


def _would(node: NodeStatus) -> str:
    pending = "starting" if node.heading == "up" else "stopping"
    state = {"running": f"running at {node.duty:.0%}", "stopped": "off", "pending": pending}[node.state]
    return f"Dry run: it would be {state}. {node.reason}".strip()


class NullJobs:
    """Lists no jobs, and refuses every other request."""

    def find(self, *_: object, **__: object) -> list[JobView]:
        return []

    def mail_due(self) -> list[JobMail]:
        return []

    def counts(self) -> Mapping[str, int]:
        return {"waiting": 0, "running": 0}

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise JobError("the host was started with --dry-run, and runs no jobs; start it without that")

    submit = put_file = get = tasks = wait = collect = result = log = outputs = cancel = _refuse
    update = requeue = signal = terminal = listing = mail_sent = _refuse


class NullEngine(Engine):
    """Ignores every order. It never reports a node as vacated, so none is switched off."""

    def __init__(self) -> None:
        self.jobs = NullJobs()

    def _ignore(self, *_: object, **__: object) -> None:
        pass

    open = close = reconfigure = expect = vacate = drain = set_duty = account = limit_concurrency = _ignore
    set_limits = set_outlook = rent = steer = save = move = _ignore

    def demand(self) -> Demand:
        return Demand()

    def usage(self) -> Mapping[Payer, Use]:
        return {}

    def deadline_jobs(self) -> Sequence[DeadlineJob]:
        return ()

    def cloud_jobs(self) -> Sequence[CloudJob]:
        return ()

    def rented_up(self) -> frozenset[str]:
        return frozenset()

    def hardware(self) -> Mapping[str, HardwareReport]:
        return {}

    def node_errors(self) -> Mapping[str, str]:
        return {}

    def alarms(self) -> Mapping[str, str]:
        return {}
