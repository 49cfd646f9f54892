"""The pools in the live host. They have a thread of their own, and each call to AWS has another."""

import logging
import queue
import secrets
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from wattherd.cloud import status
from wattherd.cloud.ec2 import Ec2, Ec2Requests
from wattherd.cloud.lifecycle import CloudOrders, Ec2Failure, Lifecycle
from wattherd.cloud.offers import Offer
from wattherd.cloud.planner import CloudPlanner
from wattherd.cloud.prices import PricePoller
from wattherd.cloud.ssh import InstanceMonitor, Keyring, MonitorReport
from wattherd.cloud.state import CloudStore, Cost, Instance
from wattherd.control.messages import Alarm
from wattherd.model.cloud_status import CloudStatus
from wattherd.model.interfaces import Commit
from wattherd.site import Site
from wattherd_scheduler.api.cloud import CloudEngine
from wattherd_scheduler.api.nodes import NodeSpec
from wattherd_scheduler.ssh import SshNode

ROUND_SECONDS, SAVE_SECONDS, STUCK_SECONDS = 1.0, 30.0, 120.0
FIRST_PRICES_SECONDS = 10.0
Event = Callable[[float], object]
log = logging.getLogger(__name__)


class CloudService:
    """A `Driver`. It must be made before the engine is opened, which then still knows the tasks on its instances."""

    def __init__(self, site: Site, data: Path, engine: CloudEngine) -> None:
        self.site, self._engine = site, engine
        self.paused = False
        """Nothing is launched."""
        self.status: CloudStatus | None = None
        self.why: Mapping[str, str] = {}
        self._shelf = CloudStore(data)
        self._keeper = Lifecycle(self._shelf.load(time.time()), site.pools, site.settings.zone)
        self._planner = CloudPlanner(self._keeper, partial(secrets.token_hex, 16))
        self._keyring = Keyring(self._shelf.keys)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._ec2 = Ec2(self._shelf.site_id)
        self._calls = Ec2Requests(self._ec2, self._keeper, self._events.put)
        self._watches: list[PricePoller] = []
        self._sentries: dict[str, InstanceMonitor] = {}
        self._specs: dict[str, NodeSpec] = {}
        self._alarms: Sequence[Alarm] = ()
        self._stored: tuple[object, float] = (None, 0.0)
        self._turned, self._closed = time.monotonic(), False
        self._thread = threading.Thread(target=self._run, name="cloud", daemon=True)
        self._keeper.resume(time.time())
        self._rent()

    def open(self) -> None:
        """The engine is open."""
        self._adopt(self.site, time.time())
        self._thread.start()

    def alarms(self) -> Sequence[Alarm]:
        return self._alarms

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        return lambda: self._events.put(partial(self._adopt, site))

    def close(self) -> None:
        """The instances go on until the next host comes, or their leases run out."""
        self._closed = True
        self._events.put(lambda now: None)
        if self._thread.is_alive():
            self._thread.join(3.0)

    def bill(self, job: str) -> Cost:
        return self._keeper.memory.ledger.jobs.get(job) or Cost()

    def offers(self) -> Sequence[Offer] | None:
        """For a new job. None while some pool's are not known."""
        watches = self._watches
        if all(watch.tried.wait(FIRST_PRICES_SECONDS / len(watches)) and watch.offers for watch in watches):
            return [offer for watch in watches for offer in watch.offers]
        return None

    def _adopt(self, site: Site, now: float) -> None:
        self.site, keeper = site, self._keeper
        keeper.reconfigure(site.pools, site.settings.zone)
        kept = {watch.pool.name: watch for watch in self._watches if watch.pool in site.pools}
        for watch in self._watches:
            if watch.pool.name not in kept:
                watch.stop.set()
        folder = site.path.absolute().parent
        self._watches = [kept.get(pool.name) or PricePoller(pool, folder, self._ec2) for pool in site.pools]

    def _run(self) -> None:
        while not self._closed:
            try:
                self._turn()
                self._turned = time.monotonic()
            except Exception as error:
                log.exception("the cloud pools failed, and go on")
                self._alarms = [Alarm("cloud", f"The cloud pools have a fault ({error!r}); see the host's log.")]
                time.sleep(ROUND_SECONDS)
        for sentry in self._sentries.values():
            sentry.close()
        for watch in self._watches:
            watch.stop.set()

    def _turn(self) -> None:
        keeper, began = self._keeper, time.monotonic()
        while not self._events.empty():
            self._events.get()(time.time())
        if keeper.pools or keeper.memory.instances or self.status:
            now, keeper.paused = time.time(), self.paused
            offers = [offer for watch in self._watches for offer in watch.offers]
            orders = self._planner.plan(self._engine.cloud_jobs(), offers, self._engine.rented_up(), now)
            self._carry_out(orders, now)
            self._show(now)
        spent = time.monotonic() - began
        time.sleep(4 * spent)  # a long queue must not take the control loop's processor
        try:
            pause = min([ROUND_SECONDS, *(pool.poll_seconds for pool in keeper.pools.values())])
            self._events.get(timeout=pause)(time.time())
        except queue.Empty:
            return

    def _carry_out(self, orders: CloudOrders, now: float) -> None:
        engine = self._engine
        self._rent()
        engine.steer(orders.courses)
        for instance, grace in orders.vacate:
            log.info("stop %s: %s", instance.name, instance.reason)
            done = partial(self._events.put, partial(self._keeper.vacated, instance.token))
            engine.vacate(instance.name, instance.reason, grace, done)
        for task in orders.save:
            engine.save(task)
        for task in orders.move:
            engine.move(task)
        is_stored = self._store(bool(orders.launch))
        for instance in orders.launch:
            self._launch(instance, is_stored, now)
        for place, id in orders.end:
            self._calls.end(place, id)
        self._calls.list_if_due(now)

    def _launch(self, instance: Instance, is_stored: bool, now: float) -> None:
        pool = self._keeper.pools[instance.offer.pool]
        try:
            if not is_stored:
                raise OSError("its records cannot be written")
            self._keyring.make(instance.token)
            self._calls.launch(instance, pool, self._keyring.user_data(instance, pool))
        except OSError as error:
            why = f"the host launches nothing while its disk fails ({error})"
            self._keeper.launch_failed(instance.token, Ec2Failure("throttled", why), now)

    def _store(self, at_once: bool) -> bool:
        memory = self._keeper.memory
        shape = [(each.token, each.phase, each.address) for each in memory.instances.values()]
        before, due = self._stored
        if at_once or shape != before or (shape and time.monotonic() >= due):
            if not self._shelf.save(memory):
                return False
            self._stored = shape, time.monotonic() + SAVE_SECONDS
            self._keyring.keep_only([each.token for each in memory.instances.values()])
        return True

    def _rent(self) -> None:
        """Tell the engine of the instances that can be reached, and keep a watch on each."""
        instances = self._keeper.memory.instances.values()
        reached = {each.token: each for each in instances if each.address and each.phase != "ending"}
        if reached.keys() == self._specs.keys():
            return
        self._specs = {token: self._specs.get(token) or self._keyring.spec(each) for token, each in reached.items()}
        self._engine.rent(list(self._specs.values()))
        for token in self._sentries.keys() - reached.keys():
            self._sentries.pop(token).close()
        for token in reached.keys() - self._sentries.keys():
            node = self._specs[token].transport
            assert isinstance(node, SshNode)
            self._sentries[token] = InstanceMonitor(reached[token], node, partial(self._hear, token), self._is_turning)

    def _is_turning(self) -> bool:
        return time.monotonic() < self._turned + STUCK_SECONDS

    def _hear(self, token: str, report: MonitorReport) -> None:
        def take(now: float) -> None:
            self._keeper.contact(token, report.trouble, report.renewed, now)
            if report.seconds_left is not None:
                self._keeper.notice(token, report.seconds_left, now)
            elif report.at_risk:
                self._keeper.advice(token, now)

        self._events.put(take)

    def _show(self, now: float) -> None:
        keeper, troubles = self._keeper, {watch.pool.name: watch.trouble for watch in self._watches}
        self.why = self._planner.why
        self.status = status.describe(keeper, troubles, now) if keeper.pools or keeper.memory.instances else None
        prices = [Alarm(f"prices:{name}", f"{name} lacks prices: {why}.") for name, why in troubles.items() if why]
        found = [*status.alarms(keeper, self.why, now), *prices, *self._calls.alarms(), *self._shelf.alarms()]
        self._alarms = list({alarm.key: alarm for alarm in found}.values())
