"""Builds the meters, engine, switches, tariffs and cloud that a site file names, and starts and stops nodes."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from wattherd.boards.hub import BoardHub
from wattherd.cloud.jobs import CloudJobs
from wattherd.cloud.service import CloudService
from wattherd.common.clock import Clock
from wattherd.common.formatting import some
from wattherd.control.messages import Alarm, Orders, Status
from wattherd.errors import UserError
from wattherd.meters import Poller
from wattherd.model.describe import unavailable_nodes, why_work_waits
from wattherd.model.interfaces import Commit, Driver, Switch
from wattherd.nodes import node_specs, open_switch
from wattherd.nodes.local import LocalSwitch
from wattherd.nodes.released import handed_back, is_released
from wattherd.server.dry_run import NullEngine
from wattherd.server.events import EventQueue
from wattherd.server.governed import busy_step, with_governed_work
from wattherd.server.hardware import hardware_alarms
from wattherd.server.ups import UpsWatch
from wattherd.site import Site
from wattherd.tariffs.service import TariffService
from wattherd_scheduler.api.engine import Demand, Engine
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.api.jobs import Jobs
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.builtin.engine import BuiltinEngine
from wattherd_scheduler.slurm.engine import SlurmEngine
from wattherd_scheduler.util.worker import call_guarded

ENGINE_FOLDER = "jobs"
TARIFFS_FAILED = Alarm("rules", "The price and CO2 rules have failed, and only the limits hold; see the host's log.")
log = logging.getLogger(__name__)


class Drivers:
    """Everything that the control loop hears from and acts through. Making one may raise UserError.

    With `dry_run`, the meters are read and no node is reached.
    """

    def __init__(self, site: Site, data: Path, clock: Clock, events: EventQueue, dry_run: bool) -> None:
        self.dry_run = dry_run
        self.is_released = is_released(data)
        """Whether the nodes are handed back. The loop then decides as in a dry run, and lets every job run freely."""
        self._data, self._clock, self._events = data, clock, events
        self._set_site(site)
        self._poller = self._open_meters(site)
        self.engine: Engine = NullEngine() if dry_run else open_engine(site, data, self._node_specs(site))
        self.hub = BoardHub(site, data, events)
        self._switches: Mapping[str | None, Switch] = {
            "local": LocalSwitch(site, data, events),
            "ssh": open_switch(site, events, give_back=self.engine.expect),
        }
        self.tariffs = TariffService(site, data, clock, self.engine)
        self.cloud = None if dry_run else CloudService(site, data, self.engine)
        self.ups = UpsWatch(site)
        self._all: list[Driver] = [self.hub, *self._switches.values(), self.tariffs, self.ups]
        if self.cloud:
            self._all.append(self.cloud)
        self._stop_orders: dict[str, object] = {}
        self._boot_deadlines: dict[str, float] = {}
        self._tariffs_failed = False

    def open(self) -> None:
        """Open the engine, and then start all that needs it."""
        try:
            self.engine.open(self._events.news)
        except QueueError as error:
            self.engine = NullEngine()  # there is nothing for `close` to close
            raise UserError(str(error)) from None
        if self.cloud:
            self.cloud.open()
        self.tariffs.open()
        self._poller.start()

    def close(self) -> None:
        self._poller.close()
        self.engine.close()
        for driver in self._all:
            driver.close()

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        """Prepare a changed site in every driver, as `Driver.prepare` does in one."""
        old = self._site
        if site.settings.engine != old.settings.engine:
            raise UserError(f"{site.path}: engine has changed, which takes effect only when the host is restarted")
        specs, options = self._node_specs(site), _engine_options(site)
        commits = [lambda: self.engine.reconfigure(specs, options)]
        if (site.meters, site.settings.sample_seconds) != (old.meters, old.settings.sample_seconds):
            poller = rollback.enter_context(closing(self._open_meters(site)))
            commits.append(lambda: self._replace_poller(poller))
        commits += [driver.prepare(site, rollback) for driver in self._all]

        def commit() -> None:
            self._set_site(site)
            for each in commits:
                call_guarded(each)  # a bug in one must not leave the others on the old site

        return commit

    def _set_site(self, site: Site) -> None:
        self._site = site
        self._on_boards = {name for board in site.boards for name in board.nodes}
        self._governing = [name for name, node in site.nodes.items() if node.group.govern]

    def _open_meters(self, site: Site) -> Poller:
        period = self._clock.real(site.settings.sample_seconds)
        return Poller(site, self._events.polled_reading, self._clock.now, period)

    def _replace_poller(self, poller: Poller) -> None:
        self._poller.close()
        self._events.meter_errors.clear()
        self._poller = poller
        poller.start()

    def _node_specs(self, site: Site) -> list[NodeSpec]:
        if self.dry_run:
            return []
        if bare := [name for name, node in site.nodes.items() if not node.group.driver]:
            cure = 'add driver = "ssh" or "local" to its [[nodes]] table, or serve with --dry-run'
            raise UserError(f"{site.path}: {some(bare)} cannot be reached with no driver; {cure}")
        specs = node_specs(site, self._data)
        return [handed_back(spec) for spec in specs] if self.is_released else specs

    def set_released(self, is_released: bool) -> None:
        """Hand the nodes back, or take them again. A stop that still waits is called off."""
        self.is_released = is_released
        self._stop_orders.clear()
        self.engine.reconfigure(self._node_specs(self._site), _engine_options(self._site))

    def free_nodes(self, running: Collection[str]) -> None:
        """Let the running nodes' jobs run freely, with or without a host, and keep trying to reach the other nodes."""
        self.engine.set_duty(dict.fromkeys(running, 1.0), 1.0)
        for name, node in self._site.nodes.items():
            if node.group.driver == "ssh" and name not in running:
                self.engine.expect(name)

    @property
    def jobs(self) -> Jobs:
        return CloudJobs(self.engine.jobs, self.cloud) if self.cloud else self.engine.jobs

    def demand(self) -> Demand | None:
        """Return the demand of the engine and of governed work. In a dry run it is None, for work without end."""
        if self.dry_run:
            return None
        if not self._governing:
            return self.engine.demand()
        shares = {name: report.governed_busy for name, report in self.engine.hardware().items()}
        return with_governed_work(self.engine.demand(), {name: busy_step(shares.get(name)) for name in self._governing})

    def tariff_orders(self, now: float, status: Status | None) -> Orders:
        """Return what the price and CO2 rules order. If they fail, that is nothing, and an alarm stands."""
        try:
            orders = self.tariffs.advise(now, status)
        except Exception:
            if not self._tariffs_failed:
                log.exception("the price and CO2 rules failed")
            self._tariffs_failed = True
            return Orders()
        self._tariffs_failed = False
        return orders

    def alarms(self) -> Iterator[Alarm]:
        for driver in self._all:
            yield from driver.alarms()
        for key, message in self.engine.alarms().items():
            yield Alarm(key, message)
        yield from hardware_alarms(self.engine.hardware())
        if self._tariffs_failed:
            yield TARIFFS_FAILED

    def node_errors(self) -> Mapping[str, str]:
        """Return why each node that should have booted by now does not answer."""
        now, errors = self._clock.now(), self.engine.node_errors()
        return {name: error for name, error in errors.items() if now > self._boot_deadlines.get(name, 0.0)}

    def start(self, name: str) -> None:
        """Wake a node, and call off a stop that still waits for it to be vacated."""
        self._stop_orders.pop(name, None)
        group = self._site.nodes[name].group
        self._boot_deadlines.setdefault(name, self._clock.now() + group.boot_seconds)
        if name in self._on_boards:
            self.hub.wake(name)
        if name not in self._on_boards or group.driver == "local":  # no packet can start a process
            self._switches[group.driver].wake(name)
        self.engine.expect(name)

    def stop(self, name: str, reason: str, grace_seconds: float) -> None:
        """Have the engine vacate a node, and then switch it off unless a later order has come."""
        order = self._stop_orders[name] = object()
        self._boot_deadlines.pop(name, None)

        def switch_off() -> None:
            if self._stop_orders.get(name) is order and name in self._site.nodes:
                switch = self.hub if name in self._on_boards else self._switches[self._site.nodes[name].group.driver]
                switch.stop(name)

        self.engine.vacate(name, reason, grace_seconds, lambda: self._events.call_soon(switch_off))

    def follow(self, status: Status, dry_run: bool, paused: bool) -> None:
        """Tell the engine, the boards and the cloud how things stand after a decision."""
        watts = {node.name: node.watts for node in status.nodes if node.state == "running"}
        self.engine.account(watts, why_work_waits(self._site, status), unavailable_nodes(status))
        self.engine.drain(() if dry_run or paused else status.surplus)
        self.hub.follow(status, dry_run)
        for name in self.hub.take_found(status):
            self.engine.expect(name)
        if self.cloud:
            self.cloud.paused = dry_run or paused


def open_engine(site: Site, data: Path, specs: Sequence[NodeSpec]) -> Engine:
    engine = SlurmEngine if site.settings.engine == "slurm" else BuiltinEngine
    return engine(data / ENGINE_FOLDER, specs, _engine_options(site))


def _engine_options(site: Site) -> EngineOptions:
    return replace(site.scheduler.options(site.settings.allow_root_jobs), slurm=site.slurm.options())
