"""Everything that the control loop hears from and acts through, chosen by the site file."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from wattherd.boards.hub import BoardHub
from wattherd.cloud.jobs import CloudJobs
from wattherd.cloud.service import CloudService
from wattherd.common.clock import Clock
from wattherd.common.formatting import some
from wattherd.control.messages import Alarm, Orders, Status
from wattherd.control.profile import LoadProfile
from wattherd.errors import UserError
from wattherd.model.cloud_status import CloudStatus
from wattherd.model.describe import why_work_waits
from wattherd.model.interfaces import Commit, Driver, Switch
from wattherd.nodes import node_specs, open_switch
from wattherd.nodes.local import LocalSwitch
from wattherd.server.events import EventQueue
from wattherd.server.metering import Metering
from wattherd.server.null_engine import NullEngine
from wattherd.site import Site
from wattherd.tariffs.service import TariffService
from wattherd_scheduler.api.engine import Demand, Engine
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import Jobs
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.engine import BuiltinEngine
from wattherd_scheduler.slurm.engine import SlurmEngine

ENGINE_FOLDER = "jobs"


class Drivers:
    """With `hands_off`, the meters are read and no node is reached. Making one may raise UserError."""

    def __init__(self, site: Site, data: Path, clock: Clock, inbox: EventQueue, hands_off: bool) -> None:
        self.hands_off = hands_off
        self._data, self._clock, self._inbox = data, clock, inbox
        self._adopt(site)
        self.meters = Metering(site, clock, inbox)
        self._engine: Engine = NullEngine() if hands_off else open_engine(site, data, self._specs(site))
        self.hub = BoardHub(site, data, inbox)
        self._switches: Mapping[str | None, Switch] = {
            "local": LocalSwitch(site, data, inbox),
            "ssh": open_switch(site, inbox, give_back=self.expect),
        }
        self._tariffs = TariffService(site, data, clock, self._engine)
        self._all: Sequence[Driver] = (self.hub, *self._switches.values(), self._tariffs)
        self._cloud = CloudService(site, data, self._engine) if not hands_off else None
        self._all = (*self._all, self._cloud) if self._cloud else self._all
        self._vacating: dict[str, object] = {}
        self._due: dict[str, float] = {}

    def open(self) -> None:
        try:
            self._engine.open(self._inbox.node_state)
        except QueueError as error:
            self._engine = NullEngine()  # there is nothing for `close` to close
            raise UserError(str(error)) from None
        if self._cloud:
            self._cloud.open()
        self._tariffs.open()
        self.meters.start()

    def close(self) -> None:
        self.meters.close()
        self._engine.close()
        for part in self._all:
            part.close()

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        """Do all that may wait or fail for a changed site file. What is returned puts it into effect at once."""
        if site.settings.engine != self._site.settings.engine:
            raise UserError(f"{site.path}: engine has changed, which takes effect only when the host is restarted")
        specs = self._specs(site)
        meters = self.meters if self.meters.serves(site) else Metering(site, self._clock, self._inbox)
        if meters is not self.meters:
            rollback.callback(meters.close)
        commits = [part.prepare(site, rollback) for part in self._all]

        def commit() -> None:
            self._adopt(site)
            if meters is not self.meters:
                self.meters.close()
                self.meters = meters
                meters.start()
            self._engine.reconfigure(specs, _options(site))
            for each in commits:
                each()

        return commit

    def _adopt(self, site: Site) -> None:
        self._site = site
        self._on_boards = {name for board in site.boards for name in board.nodes}

    def _specs(self, site: Site) -> list[NodeSpec]:
        if self.hands_off:
            return []
        if bare := [name for name, node in site.nodes.items() if not node.group.driver]:
            cure = 'add driver = "ssh" or "local" to its [[nodes]] table, or serve with --dry-run'
            raise UserError(f"{site.path}: {some(bare)} cannot be reached with no driver; {cure}")
        return node_specs(site, self._data)

    @property
    def jobs(self) -> Jobs:
        return CloudJobs(self._engine.jobs, self._cloud) if self._cloud else self._engine.jobs

    def demand(self) -> Demand | None:
        return None if self.hands_off else self._engine.demand()

    def advised(self, orders: Orders, now: float, status: Status | None) -> Orders:
        advice = self._tariffs.advise(now, status)
        return orders._replace(
            caps=orders.caps + advice.caps,
            free_peak_watts=max(orders.free_peak_watts, advice.free_peak_watts),
            planned_caps=tuple(sorted(orders.planned_caps + advice.planned_caps)),
        )

    def use_profile(self, profile: LoadProfile) -> None:
        """Give the rules and the deadline planner the controller's load profile, when it is new or was filled."""
        self._tariffs.use_profile(profile)

    def alarms(self) -> Iterator[Alarm]:
        for part in self._all:
            yield from part.alarms()
        for key, message in self._engine.alarms().items():
            yield Alarm(key, message)

    def cloud_status(self) -> CloudStatus | None:
        return self._cloud.status if self._cloud else None

    def pause_cloud(self, paused: bool) -> None:
        if self._cloud:
            self._cloud.paused = paused

    def node_errors(self) -> Mapping[str, str]:
        """Return why each node that should have booted by now does not answer."""
        found = self._engine.node_errors()
        return {name: words for name, words in found.items() if self._clock.now() > self._due.get(name, 0.0)}

    def start(self, name: str) -> None:
        self._vacating.pop(name, None)
        group = self._site.nodes[name].group
        self._due.setdefault(name, self._clock.now() + group.boot_seconds)
        if name in self._on_boards:
            self.hub.wake(name)
        if name not in self._on_boards or group.driver == "local":  # no packet can start a process
            self._switches[group.driver].wake(name)
        self.expect(name)

    def expect(self, name: str) -> None:
        self._engine.expect(name)

    def stop(self, name: str, reason: str, grace_seconds: float) -> None:
        order = self._vacating[name] = object()
        self._due.pop(name, None)

        def switch_off() -> None:
            if self._vacating.get(name) is order and name in self._site.nodes:
                switch = self.hub if name in self._on_boards else self._switches[self._site.nodes[name].group.driver]
                switch.stop(name)

        self._engine.vacate(name, reason, grace_seconds, lambda: self._inbox.errand(switch_off))

    def set_duty(self, duty: Mapping[str, float], fallback: float) -> None:
        self._engine.set_duty(duty, fallback)

    def account(self, status: Status) -> None:
        watts = {node.name: node.watts for node in status.nodes if node.state == "running"}
        self._engine.account(watts, why_work_waits(self._site, status))
        self._engine.drain(status.surplus)


def open_engine(site: Site, data: Path, specs: Sequence[NodeSpec]) -> Engine:
    engine = SlurmEngine if site.settings.engine == "slurm" else BuiltinEngine
    return engine(data / ENGINE_FOLDER, specs, _options(site))


def _options(site: Site) -> EngineOptions:
    return replace(site.scheduler.options(site.settings.allow_root_jobs), slurm=site.slurm.options())
