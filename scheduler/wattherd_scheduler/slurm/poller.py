"""The thread that talks to Slurm: it looks, tells Slurm what it must know, and keeps the jobs' records."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wattherd_scheduler.api.cloud import CloudJob, Placement
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.slurm import cloud, demand, orders, reconcile, time_limits
from wattherd_scheduler.slurm.commands import SlurmClient, SlurmError, SlurmUnreachable
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, take_snapshot
from wattherd_scheduler.slurm.store import SlurmStore
from wattherd_scheduler.slurm.wants import Matcher
from wattherd_scheduler.ssh import SshNode

log = logging.getLogger(__name__)
RELEASED = "slurm-released"
"""While this file is in the engine's folder, the nodes are Slurm's."""
_CONFIG_SECONDS = 600.0
_HURRIED_SHARE = 0.1
"""Of `poll_seconds`: the least pause between looks, however much happens."""
_MOST_REQUEUES = 2000


class SlurmPoller:
    ledger: SlurmStore

    def __init__(
        self,
        folder: Path,
        slurm: SlurmClient,
        keeper: NodeLifecycle,
        lock: threading.RLock,
        changed: Callable[[], None],
    ) -> None:
        self.slurm, self.keeper = slurm, keeper
        self.specs: Mapping[str, NodeSpec] = {}
        self.options = EngineOptions()
        self.are_nodes_off = False
        self.watts: Mapping[str, float] = {}
        self.power_reason = ""
        self.waiting = demand.Waiting()
        self.duties: Mapping[int, float] = {}
        self.cloud_jobs: Sequence[CloudJob] = ()
        self.courses: Mapping[str, Placement] = {}
        self.facts = orders.Facts()
        self.trouble = ""
        self._released, self._lock, self._changed = folder / RELEASED, lock, changed
        self._credits: dict[int, time_limits.TimeLimit] = {}
        self._ours: Sequence[str] = ()
        self._homes: dict[int, cloud.Home] = {}
        self._addresses: dict[str, str] = {}
        self._config_due = 0.0
        self._hurry = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="slurm", daemon=True)

    def open(self, ledger: SlurmStore) -> None:
        self.ledger = ledger
        self.facts = orders.Facts(*ledger.fact("cluster", ()))
        self._credits = {id: time_limits.TimeLimit(*minutes) for id, *minutes in ledger.fact("credits", ())}
        self._ours = ledger.fact("ours", ())
        self._homes = {id: cloud.Home(*home) for id, *home in ledger.fact("homes", ())}
        self.keeper.is_released = self._released.exists()
        self._thread.start()

    def hurry(self) -> None:
        self._hurry.set()

    def close(self) -> None:
        self._closed = True
        self._hurry.set()
        self._thread.join(1.0)

    def _run(self) -> None:
        while not self._closed:
            self._hurry.clear()
            began = time.monotonic()
            try:
                self.trouble = " ".join(self.round())
            except SlurmError as error:
                self.keeper.is_away, self._config_due, self._addresses = True, 0.0, {}
                self.trouble = f"Slurm cannot be read: {error}. The limits are still held, and no node is woken."
            except Exception as error:
                log.exception("the look at Slurm failed, and will be tried again")
                self.keeper.is_away, self.trouble = True, f"Slurm cannot be read: {error!r}. The host's log has more."
            self._changed()
            period = self.slurm.options.poll_seconds
            time.sleep(min(period, max(period * _HURRIED_SHARE, time.monotonic() - began)))
            if not self.keeper.is_away:
                self._hurry.wait(began + period - time.monotonic())
            else:
                time.sleep(max(0.0, began + period - time.monotonic()))

    def round(self) -> list[str]:
        """Returns what a person should know. Raises SlurmError if Slurm gives no answer."""
        keeper = self.keeper
        keeper.is_released = self._released.exists()
        if time.monotonic() >= self._config_due:
            config = self.slurm.config()
            scontrol = str(self.slurm.options.bin / "scontrol") if self.slurm.options.bin else "scontrol"
            self.facts = orders.Facts(config["ClusterName"], config.get("SlurmdPidFile", ""), scontrol)
            self._config_due = time.monotonic() + _CONFIG_SECONDS
        began = time.monotonic()
        picture = take_snapshot(self.slurm, self._ours)
        self._ours = [name for name, node in picture.nodes.items() if node.is_ours]
        now = time.monotonic()
        with self._lock:
            keeper.see(picture, began)
            keeper.advance(now)
            wishes, requeues = keeper.wishes(), keeper.requeues(now)
            asleep, self.duties = orders.asleep(keeper), orders.duties(keeper)
        # Straight after the look, so that an administrator's word has little time to come in between.
        calls = reconcile.updates(picture, wishes)
        calls += [("requeue", ",".join(requeues[:_MOST_REQUEUES]))] if requeues else []
        troubles = self._tell([*self._new_addresses(), *calls])
        if any("power_down" in picture.nodes[name].flags for name in self._ours):
            self.hurry()  # Slurm is about to drop their drain
        self._match(picture, asleep, now)
        self._credits, extensions = time_limits.settle(picture, asleep, self.duties, self._credits)
        granted = {id: given - asked for id, (asked, given) in self._credits.items() if given > asked}
        self.facts = self.facts._replace(granted=granted)
        self._homes, courses = cloud.steer(picture, self.courses, self._homes)
        troubles += self._record(picture, asleep)
        troubles += self._tell([*extensions, *courses], hurry=False)
        return troubles + self._notices(picture, now)

    def _match(self, picture: ClusterSnapshot, asleep: Mapping[int, float], now: float) -> None:
        with self._lock:
            specs, berths, usable = self.specs, dict(self.keeper.berths), demand.usable(self.keeper, now)
        open_names = [name for name in usable if berths[name].is_up and picture.nodes[name].takes_jobs]
        self.are_nodes_off = len(open_names) < len(usable)
        matcher = Matcher(picture, {name: specs[name].cores for name in usable}, open_names)
        speeds = {name: specs[name].speed * (b.is_rented or b.duty) for name, b in berths.items() if b.is_up}
        coming = {name for name in usable if berths[name].is_expected}
        jobs = cloud.describe(self.keeper, matcher, self._homes, speeds, coming, asleep, self._credits)
        self.cloud_jobs = [self._with_its_past(job) for job in jobs]
        homesick = cloud.homesick(picture, [name for name, berth in berths.items() if berth.is_rented], self._homes)
        self.waiting = demand.waiting(picture, matcher, self.waiting, now, homesick)
        self._changed()

    def _with_its_past(self, job: CloudJob) -> CloudJob:
        """Slurm knows only a job's account and its present run."""
        query = "SELECT owner, sum(earlier_seconds), min(earlier_seconds) FROM jobs JOIN tasks USING (job)"
        owner, total, least = self.ledger.query(f"{query} WHERE job = ? AND tasks.ended IS NULL", int(job.id))[0]
        if owner and job.movable and job.seconds:
            job = job._replace(seconds=max(0.0, job.seconds - total), task_seconds=max(0.0, job.task_seconds - least))
        return job._replace(owner=owner or job.owner)

    def _new_addresses(self) -> list[tuple[str, ...]]:
        """A rented node has another address each time."""
        logins = ((spec.name, spec.transport) for spec in self.specs.values() if spec.rented)
        known, self._addresses = self._addresses, {n: t.login.address for n, t in logins if isinstance(t, SshNode)}
        fresh = self._addresses.items() - known.items()
        return [("update", f"NodeName={name}", f"NodeAddr={address}") for name, address in fresh]

    def _tell(self, calls: Sequence[tuple[str, ...]], hurry: bool = True) -> list[str]:
        """Slurm refuses a whole call if one of its jobs has just ended; the next round asks for what is left."""
        troubles = []
        for call in calls:
            if self._closed:
                break
            try:
                self.slurm.run("scontrol", *call)
            except SlurmUnreachable:
                raise
            except SlurmError as error:
                log.debug("scontrol %s: %s", " ".join(call)[:200], error)
                if any(sign in str(error).lower() for sign in ("permission", "invalid user", "not permitted")):
                    troubles = [f"Slurm refused a change: {error}. Run the host as root or as Slurm's administrator."]
                elif call[1].startswith("NodeName"):
                    troubles = [f"Slurm refused {call[2]}: {error}. `wattherd check` finds the cause."]
            else:
                if hurry:
                    self.hurry()
        return troubles

    def _record(self, picture: ClusterSnapshot, asleep: Mapping[int, float]) -> list[str]:
        try:
            self.ledger.remember("cluster", self.facts[:3])
            self.ledger.remember("credits", [[id, *minutes] for id, minutes in self._credits.items()])
            self.ledger.remember("homes", [[id, *home] for id, home in self._homes.items()])
            self.ledger.remember("ours", sorted(self._ours))
            self.ledger.follow(picture, asleep, self.watts, self.options.keep_days)
        except (sqlite3.Error, OSError) as error:
            return [f"The records of Slurm's jobs cannot be written ({error}); free some of the host's disk."]
        return []

    def _notices(self, picture: ClusterSnapshot, now: float) -> list[str]:
        notices = []
        if self.keeper.is_released:
            notices.append("The nodes are handed back to Slurm, so no limit is held; `wattherd slurm take` ends that.")
        if unknown := [name for name, spec in self.specs.items() if name not in picture.nodes and not spec.rented]:
            notices.append(f"Slurm has no node {_some(unknown)} in any partition; correct [[nodes]] or slurm.conf.")
        if aside := [name for name, berth in self.keeper.berths.copy().items() if now < berth.aside_until]:
            notices.append(f"The slurmd of {_some(aside)} does not register; check it. The node is tried again later.")
        return notices


def _some(names: Sequence[str]) -> str:
    return names[0] + (f" (and {len(names) - 1:,} more)" if len(names) > 1 else "")
