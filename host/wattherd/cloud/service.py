"""The cloud pools in the live host, with their status and alarms. They have a thread of their own."""

import logging
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from wattherd.cloud.ec2 import Ec2, Ec2Requests
from wattherd.cloud.lifecycle import CloudOrders, Ec2Error, Lifecycle, PoolBudget
from wattherd.cloud.offers import Offer
from wattherd.cloud.planner import CloudPlanner
from wattherd.cloud.prices import PricePoller
from wattherd.cloud.ssh import InstanceMonitor, Keyring, MonitorReport
from wattherd.cloud.state import LIVE, CloudStore, Cost, Instance
from wattherd.common.formatting import count, money
from wattherd.control.messages import Alarm
from wattherd.model.cloud_status import CloudStatus, InstanceStatus, PoolStatus
from wattherd.model.interfaces import Commit
from wattherd.site import Site
from wattherd_scheduler.api.cloud import CloudEngine
from wattherd_scheduler.api.nodes import NodeSpec
from wattherd_scheduler.ssh import SshNode
from wattherd_scheduler.util.worker import Worker

ROUND_SECONDS, SAVE_SECONDS, STUCK_SECONDS = 1.0, 30.0, 120.0
FIRST_PRICES_SECONDS = 10.0
ALARM_HOLD_SECONDS = 60.0
"""A back-off's alarm stands this long after it ends, while the next try is under way."""
Event = Callable[[float], object]
log = logging.getLogger(__name__)


class CloudService:
    """The `Driver` of the pools. Make it before the engine opens, so that the engine keeps its instances' tasks."""

    def __init__(self, site: Site, data: Path, engine: CloudEngine) -> None:
        self.site, self._engine = site, engine
        self.paused = False
        """While this is true, nothing is launched."""
        self.status: CloudStatus | None = None
        self.why: Mapping[str, str] = {}
        self._store = CloudStore(data)
        self.lifecycle = Lifecycle(self._store.load(time.time()), site.pools, site.settings.zone)
        self._planner = CloudPlanner(self.lifecycle, partial(secrets.token_hex, 16))
        self._keyring = Keyring(self._store.keys)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._ec2 = Ec2(self._store.site_id)
        self._requests = Ec2Requests(self._ec2, self.lifecycle, self._post)
        self._pollers: list[PricePoller] = []
        self._monitors: dict[str, InstanceMonitor] = {}
        self._specs: dict[str, NodeSpec] = {}
        self._alarms: Sequence[Alarm] = ()
        self._saved: tuple[object, float] = (None, 0.0)
        self._last_step = time.monotonic()
        self._worker = Worker("cloud", self.step, ROUND_SECONDS, on_error=self._on_error, on_stop=self._on_stop)
        self.lifecycle.resume(time.time())
        self._sync_nodes()

    def open(self) -> None:
        """Start to plan. Call this once the engine is open."""
        self._adopt(self.site, time.time())
        self._worker.start()

    def alarms(self) -> Sequence[Alarm]:
        return self._alarms

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        return lambda: self._post(partial(self._adopt, site))

    def close(self) -> None:
        """Stop planning. The instances go on until the next host comes or their leases run out."""
        self._worker.stop(3.0)

    def cost(self, job: str) -> Cost:
        return self.lifecycle.state.ledger.jobs.get(job) or Cost()

    def usd_by_job(self) -> dict[str, float]:
        """Return what each of the latest jobs has cost so far."""
        return {job: cost.usd for job, cost in self.lifecycle.state.ledger.jobs.copy().items()}

    def offers(self) -> Sequence[Offer] | None:
        """Return the offers for a new job, or None while some pool's are not known."""
        pollers = self._pollers
        if all(poller.tried.wait(FIRST_PRICES_SECONDS / len(pollers)) and poller.offers for poller in pollers):
            return [offer for poller in pollers for offer in poller.offers]
        return None

    def _adopt(self, site: Site, now: float) -> None:
        self.site, lifecycle = site, self.lifecycle
        lifecycle.reconfigure(site.pools, site.settings.zone)
        kept = {poller.pool.name: poller for poller in self._pollers if poller.pool in site.pools}
        for poller in self._pollers:
            if poller.pool.name not in kept:
                poller.close()
        folder = site.path.absolute().parent
        self._pollers = [kept.get(pool.name) or PricePoller(pool, folder, self._ec2) for pool in site.pools]

    def _post(self, event: Event) -> None:
        self._events.put(event)
        self._worker.wake()

    def _on_error(self, error: Exception) -> None:
        self._alarms = [Alarm("cloud", f"The cloud pools have an internal error ({error!r}); see the host's log.")]

    def _on_stop(self) -> None:
        for monitor in self._monitors.values():
            monitor.close()
        for poller in self._pollers:
            poller.close()

    def step(self) -> float:
        """Take in the events, plan, and carry out the orders. Return the seconds until the next round."""
        lifecycle, began = self.lifecycle, time.monotonic()
        while not self._events.empty():
            self._events.get()(time.time())
        if lifecycle.pools or lifecycle.state.instances or self.status:
            now, lifecycle.paused = time.time(), self.paused
            offers = [offer for poller in self._pollers for offer in poller.offers]
            orders = self._planner.plan(self._engine.cloud_jobs(), offers, self._engine.rented_up(), now)
            self._carry_out(orders, now)
            self._publish(now)
        time.sleep(4 * (time.monotonic() - began))  # a long queue must not take the control loop's processor
        self._last_step = time.monotonic()
        return min([ROUND_SECONDS, *(pool.poll_seconds for pool in lifecycle.pools.values())])

    def _carry_out(self, orders: CloudOrders, now: float) -> None:
        engine = self._engine
        self._sync_nodes()
        engine.steer(orders.placements)
        for instance, grace in orders.vacate:
            log.info("stop %s: %s", instance.name, instance.reason)
            done = partial(self._post, partial(self.lifecycle.vacated, instance.token))
            engine.vacate(instance.name, instance.reason, grace, done)
        for task in orders.save:
            engine.save(task)
        for task in orders.move:
            engine.move(task)
        is_saved = self._save_if_due(bool(orders.launch))
        for instance in orders.launch:
            self._launch(instance, is_saved, now)
        for place, id in orders.end:
            self._requests.end(place, id)
        self._requests.list_if_due(now)

    def _launch(self, instance: Instance, is_saved: bool, now: float) -> None:
        pool = self.lifecycle.pools[instance.offer.pool]
        try:
            if not is_saved:
                raise OSError("its records cannot be written")
            self._keyring.make(instance.launch.token)
            self._requests.launch(instance, pool, self._keyring.user_data(instance, pool))
        except OSError as error:
            why = f"the host launches nothing while its disk fails ({error})"
            self.lifecycle.launch_failed(instance.launch.token, Ec2Error("throttled", why), now)

    def _save_if_due(self, at_once: bool) -> bool:
        state = self.lifecycle.state
        shape = [(each.token, each.phase, each.address) for each in state.instances.values()]
        before, due = self._saved
        if at_once or shape != before or (shape and time.monotonic() >= due):
            if not self._store.save(state):
                return False
            self._saved = shape, time.monotonic() + SAVE_SECONDS
            self._keyring.keep_only([each.launch.token for each in state.instances.values()])
        return True

    def _sync_nodes(self) -> None:
        """Tell the engine of the instances that can be reached, and keep a monitor on each."""
        instances = self.lifecycle.state.instances.values()
        reached = {each.token: each for each in instances if each.address and each.phase != "ending"}
        if reached.keys() == self._specs.keys():
            return
        self._specs = {token: self._specs.get(token) or self._keyring.spec(each) for token, each in reached.items()}
        self._engine.rent(list(self._specs.values()))
        for token in self._monitors.keys() - reached.keys():
            self._monitors.pop(token).close()
        for token in reached.keys() - self._monitors.keys():
            node = self._specs[token].transport
            assert isinstance(node, SshNode)
            on_report = partial(self._on_report, token)
            self._monitors[token] = InstanceMonitor(reached[token], node, on_report, self._is_alive)

    def _is_alive(self) -> bool:
        return time.monotonic() < self._last_step + STUCK_SECONDS

    def _on_report(self, token: str, report: MonitorReport) -> None:
        def take(now: float) -> None:
            self.lifecycle.contact(token, report.error, report.renewed, now)
            if report.seconds_left is not None:
                self.lifecycle.revocation_notice(token, report.seconds_left, now)
            elif report.at_risk:
                self.lifecycle.rebalance_recommended(token, now)

        self._post(take)

    def _publish(self, now: float) -> None:
        lifecycle, errors = self.lifecycle, {poller.pool.name: poller.error for poller in self._pollers}
        self.why = self._planner.why
        self.status = cloud_status(lifecycle, errors, now) if lifecycle.pools or lifecycle.state.instances else None
        prices = [Alarm(f"prices:{name}", f"{name} lacks prices: {why}.") for name, why in errors.items() if why]
        pools = pool_alarms(lifecycle, self._planner.capped_jobs, now)
        found = [*pools, *prices, *self._requests.alarms(), *self._store.alarms()]
        self._alarms = list({alarm.key: alarm for alarm in found}.values())


def cloud_status(lifecycle: Lifecycle, price_errors: Mapping[str, str], now: float) -> CloudStatus:
    """Return the status of all pools and instances. `price_errors` says, by pool, why its prices are missing."""
    pools = tuple(
        _pool_status(budget, price_errors.get(name) or _blocked_reason(lifecycle, budget, now))
        for name, budget in lifecycle.budgets(now).items()
    )
    instances = tuple(map(_instance_status, lifecycle.state.instances.values()))
    rate = sum(instance.usd_per_hour for instance in instances)
    today, month = sum(pool.today_usd for pool in pools), sum(pool.month_usd for pool in pools)
    saved = sum(pool.month_saved_usd for pool in pools)
    running = f"{count(len(instances), 'cloud instance')} at {money(rate)} an hour"
    summary = f"{running if instances else 'No cloud instance'}; {money(today)} today, {money(month)} this month"
    if saved:
        summary += f", which saved {money(saved)} against on-demand"
    return CloudStatus(summary, rate, today, month, saved, pools, instances)


def pool_alarms(lifecycle: Lifecycle, capped_jobs: Mapping[str, int], now: float) -> Iterator[Alarm]:
    for prefix, backoff in lifecycle.state.bars.items():
        if backoff.needs_person and now < backoff.until + ALARM_HOLD_SECONDS:
            scope = "/".join(prefix.split("/")[:2])
            yield Alarm(f"cloud:{scope}", f"The cloud cannot be used as planned: {backoff.why}.")
    for instance in lifecycle.state.instances.values():
        if instance.phase == "running" and instance.trouble:
            yield Alarm(f"node:{instance.name}", f"{instance.name} {instance.trouble}.")
    for name, budget in lifecycle.budgets(now).items():
        if held := capped_jobs.get(name):
            yield Alarm(f"cloud-cap:{name}", f"{budget.cap_message}, and holds back {count(held, 'job')}.")


def _blocked_reason(lifecycle: Lifecycle, budget: PoolBudget, now: float) -> str:
    if budget.left_usd <= 0:
        return budget.cap_message
    mine = [each for key, each in lifecycle.state.bars.items() if key.partition("/")[0] in ("", budget.pool.name)]
    return next((backoff.why for backoff in mine if backoff.needs_person and backoff.until > now), "")


def _pool_status(budget: PoolBudget, reason: str) -> PoolStatus:
    pool = budget.pool
    return PoolStatus(
        name=pool.name,
        max_usd_per_day=pool.max_usd_per_day,
        max_usd_per_month=pool.max_usd_per_month,
        max_instances=pool.max_instances,
        today_usd=budget.today.usd,
        month_usd=budget.month.usd,
        month_saved_usd=budget.month.saved_usd,
        reason=reason,
    )


def _instance_status(instance: Instance) -> InstanceStatus:
    offer, jobs, is_running = instance.offer, tuple(instance.jobs), instance.phase == "running"
    purpose = f"for job {', '.join(jobs[:5])}"
    if instance.trouble:
        purpose += f"; it {instance.trouble}"
    elif instance.at_risk:
        purpose += "; EC2 may soon take it back"
    return InstanceStatus(
        name=instance.name,
        pool=offer.pool,
        state="running" if is_running else "pending",
        heading=None if is_running else "up" if instance.phase in LIVE else "down",
        id=instance.id,
        type=offer.type,
        zone=offer.zone or offer.region,
        market=offer.market,
        usd_per_hour=offer.usd_per_hour,
        cost_usd=instance.usd,
        jobs=jobs,
        reason=instance.reason or purpose,
    )
