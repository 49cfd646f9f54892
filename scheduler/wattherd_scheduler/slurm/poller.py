"""The thread that talks to Slurm: it takes a snapshot, sends the changes that are due, and records the jobs."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wattherd_scheduler.api.cloud import CloudJob, Placement
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec
from wattherd_scheduler.api.outlook import Outlook
from wattherd_scheduler.slurm import cloud, demand, health, reconcile, time_limits
from wattherd_scheduler.slurm.agents import ClusterInfo, job_duties
from wattherd_scheduler.slurm.commands import (
    ScontrolCall,
    SlurmClient,
    SlurmError,
    SlurmPermissionError,
    SlurmUnreachable,
)
from wattherd_scheduler.slurm.lifecycle import NodeLifecycle
from wattherd_scheduler.slurm.matcher import Matcher, startable
from wattherd_scheduler.slurm.settings import ClusterSettings, read_settings
from wattherd_scheduler.slurm.snapshot import ClusterSnapshot, take_snapshot
from wattherd_scheduler.slurm.stalls import StallWatch
from wattherd_scheduler.slurm.store import SlurmStore
from wattherd_scheduler.ssh import SshNode
from wattherd_scheduler.util.text import some
from wattherd_scheduler.util.worker import Worker

log = logging.getLogger(__name__)
RELEASED_FILE = "slurm-released"
"""While this file is in the engine's folder, the nodes are handed back to Slurm."""
_CONFIG_SECONDS = 600.0
_MIN_PAUSE_SHARE = 0.1
"""However much happens, the pause between polls is at least this share of `poll_seconds`."""
_MAX_REQUEUES = 2000


class SlurmPoller:
    """Polls Slurm. Other threads replace and read its public attributes whole; `lock` guards the lifecycle."""

    store: SlurmStore

    def __init__(
        self,
        folder: Path,
        options: EngineOptions,
        lifecycle: NodeLifecycle,
        lock: threading.RLock,
        on_change: Callable[[], None],
    ) -> None:
        self.options, self.lifecycle = options, lifecycle
        self.specs: Mapping[str, NodeSpec] = {}
        self.watts: Mapping[str, float] = {}
        self.power_reason = self.alarm = ""
        self.placements: Mapping[str, Placement] = {}
        self.cluster = ClusterInfo()
        self.are_nodes_off = False
        self.pending = demand.PendingWork()
        self.duties: Mapping[int, float] = {}
        self.granted: Mapping[int, int] = {}
        """These jobs' time limits have been raised by so many minutes."""
        self.passed_over: Mapping[int, Sequence[str]] = {}
        """Slurm has not started these jobs on these idle nodes, which seemed to suit them."""
        self.cloud_jobs: Sequence[CloudJob] = ()
        self.outlook = Outlook()
        self._released, self._lock, self._on_change = folder / RELEASED_FILE, lock, on_change
        self._limits: dict[int, time_limits.TimeLimit] = {}
        self._our_nodes: Sequence[str] = ()
        self._homes: dict[int, cloud.Home] = {}
        self._addresses: dict[str, str] = {}
        self._settings, self._config_due = ClusterSettings(), 0.0
        self._stalls, self._health = StallWatch(), health.HealthChecks(self.poll_soon)
        self._worker = Worker("slurm", self.step)

    @property
    def slurm(self) -> SlurmClient:
        return SlurmClient(self.options.slurm)

    def start(self) -> None:
        """Load the saved state from `store`, and start polling."""
        store = self.store
        self.cluster = ClusterInfo(*store.load_state("cluster"))
        self._limits = {id: time_limits.TimeLimit(asked, given) for id, asked, given in store.load_state("credits")}
        self._homes = {id: cloud.Home(partitions, excluded) for id, partitions, excluded in store.load_state("homes")}
        self._our_nodes = store.load_state("ours")
        self.lifecycle.is_released = self._released.exists()
        self._worker.start()

    def poll_soon(self) -> None:
        self._worker.wake()

    def close(self) -> None:
        self._worker.stop(1.0)
        self._health.close()

    def step(self) -> float:
        """Poll once, wait out the pause that `poll_soon` may not shorten, and return the rest of the period."""
        began, period = time.monotonic(), self.options.slurm.poll_seconds
        try:
            self.alarm = " ".join(self.poll())
        except SlurmError as error:
            self.lifecycle.is_stale, self._config_due, self._addresses = True, 0.0, {}
            self.alarm = f"Slurm cannot be read: {error}. The limits are still held, and no node is woken."
        except Exception as error:
            log.exception("the poll of Slurm failed, and will be tried again")
            self.lifecycle.is_stale, self.alarm = True, f"Slurm cannot be read: {error!r}. The host's log has more."
        if self.lifecycle.is_stale:
            self._stalls.restart_clocks()
        self._on_change()
        spent = time.monotonic() - began
        shortest = period - spent if self.lifecycle.is_stale else 0.0
        time.sleep(min(period, max(period * _MIN_PAUSE_SHARE, spent, shortest)))
        return began + period - time.monotonic()

    def poll(self) -> list[str]:
        """Poll Slurm, and return the warnings for a person. Raise `SlurmError` if Slurm gives no answer."""
        lifecycle, slurm = self.lifecycle, self.slurm
        lifecycle.is_released = self._released.exists()
        if time.monotonic() >= self._config_due:
            conf = slurm.config()
            self.cluster = ClusterInfo(conf["ClusterName"], conf.get("SlurmdPidFile", ""), slurm.path_of("scontrol"))
            self._settings = read_settings(slurm)
            self._config_due = time.monotonic() + _CONFIG_SECONDS
        began = time.monotonic()
        snapshot = take_snapshot(slurm, self._our_nodes, self._settings)
        ours = [name for name, node in snapshot.nodes.items() if node.is_ours]
        now = time.monotonic()
        with self._lock:
            lifecycle.update(snapshot, began)
            lifecycle.tick(now)
            desired, requeues = lifecycle.desired_states(), lifecycle.requeues(now)
            asleep, self.duties = lifecycle.seconds_asleep(), job_duties(lifecycle)
        healthy = self._health.gate(self.options.slurm.health_command, snapshot, desired)
        updates = reconcile.updates(snapshot, healthy)
        # Slurm may erase a reason before any snapshot has shown it.
        self._our_nodes = sorted({*ours, *reconcile.drained_as_ours(updates)})
        # These follow the snapshot at once, so that an administrator has little time to change a node in between.
        warnings = self._send([*self._new_addresses(), *updates], for_nodes=True)
        if requeues:
            warnings = self._send([("requeue", ",".join(requeues[:_MAX_REQUEUES]))], poll_again=True) or warnings
        if any("power_down" in snapshot.nodes[name].flags for name in ours):
            self.poll_soon()  # Slurm is about to drop their drain
        self._match_pending(snapshot, asleep, now)
        self._limits, limit_calls = time_limits.adjust(snapshot, asleep, self.duties, self._limits)
        self.granted = {id: given - asked for id, (asked, given) in self._limits.items() if given > asked}
        self._homes, placement_calls = cloud.apply_placements(snapshot, self.placements, self._homes)
        warnings += self._record(snapshot, asleep)
        warnings += self._send([*limit_calls, *placement_calls])
        return warnings + self._node_warnings(snapshot, now) + self._stall_warnings(snapshot)

    def _match_pending(self, snapshot: ClusterSnapshot, asleep: Mapping[int, float], now: float) -> None:
        """Work out which nodes the pending jobs want, and how the cloud planner is to see its jobs."""
        with self._lock:
            specs, nodes, usable = self.specs, dict(self.lifecycle.nodes), demand.usable_nodes(self.lifecycle, now)
        open_names = [name for name in usable if nodes[name].is_up and snapshot.nodes[name].takes_jobs]
        self.are_nodes_off = len(open_names) < len(usable)
        cores = {name: specs[name].cores for name in usable}
        matcher = Matcher(snapshot, cores, open_names, self._stalls.barred_kinds(snapshot, now))
        speeds = {name: specs[name].speed * (1 if n.is_rented else n.duty) for name, n in nodes.items() if n.is_up}
        coming = {name for name in usable if nodes[name].is_expected}
        jobs = cloud.describe(self.lifecycle, matcher, self._homes, speeds, coming, asleep, self._limits)
        self.cloud_jobs = [self._add_earlier_runs(job) for job in jobs]
        returnable = cloud.returnable(snapshot, [name for name, node in nodes.items() if node.is_rented], self._homes)
        waiting = startable(snapshot)
        wants = matcher.wants([*waiting, *returnable], snapshot.taken)
        self._stalls.observe(snapshot, [job for job, _ in waiting], matcher, now)
        self.passed_over = self._stalls.passed_over()
        promised = {name: self.pending.promised.get(name, now) for name in matcher.promised()}
        self.pending = demand.PendingWork(wants, promised)
        self._on_change()

    def _add_earlier_runs(self, job: CloudJob) -> CloudJob:
        """Add the job's owner and earlier runs from the store. Slurm knows only its account and its present run."""
        query = "SELECT owner, sum(earlier_seconds), min(earlier_seconds) FROM jobs JOIN tasks USING (job)"
        owner, total, least = self.store.query(f"{query} WHERE job = ? AND tasks.ended IS NULL", int(job.id))[0]
        if owner and job.movable and job.seconds:
            job = job._replace(seconds=max(0.0, job.seconds - total), task_seconds=max(0.0, job.task_seconds - least))
        return job._replace(owner=owner or job.owner)

    def _new_addresses(self) -> list[ScontrolCall]:
        """Return the calls that tell Slurm the addresses of rented nodes, which change with each instance."""
        logins = ((spec.name, spec.transport) for spec in self.specs.values() if spec.rented)
        known, self._addresses = self._addresses, {n: t.login.address for n, t in logins if isinstance(t, SshNode)}
        fresh = self._addresses.items() - known.items()
        return [("update", f"NodeName={name}", f"NodeAddr={address}") for name, address in fresh]

    def _send(self, calls: Sequence[ScontrolCall], for_nodes: bool = False, poll_again: bool = False) -> list[str]:
        """Make the calls, and return at most one warning.

        Slurm refuses a whole call if one of its jobs has just ended. That is no cause for a warning: the next poll asks
        for what is left.
        """
        warnings = []
        for call in calls:
            if self._worker.stopped:
                break
            try:
                self.slurm.run("scontrol", *call)
            except SlurmUnreachable:
                raise
            except SlurmPermissionError as error:
                warnings = [f"Slurm refused a change: {error}. Run the host as root or as Slurm's administrator."]
            except SlurmError as error:
                command = " ".join(("scontrol", *call))[:200]
                log.debug("%s: %s", command, error)
                if for_nodes:
                    warnings = [f"Slurm refused `{command}`: {error}. `wattherd check` finds the cause."]
            else:
                if for_nodes or poll_again:
                    self.poll_soon()
        return warnings

    def _record(self, snapshot: ClusterSnapshot, asleep: Mapping[int, float]) -> list[str]:
        try:
            self.store.save_state("cluster", self.cluster)
            self.store.save_state("credits", [(id, each.asked, each.given) for id, each in self._limits.items()])
            self.store.save_state("homes", [(id, home.partitions, home.excluded) for id, home in self._homes.items()])
            self.store.save_state("ours", self._our_nodes)
            self.store.record(snapshot, asleep, self.watts, self.options.keep_days)
        except (sqlite3.Error, OSError) as error:
            return [f"The records of Slurm's jobs cannot be written ({error}); free some of the host's disk."]
        return []

    def _node_warnings(self, snapshot: ClusterSnapshot, now: float) -> list[str]:
        warnings = []
        if self.lifecycle.is_released:
            warnings.append("The nodes are handed back to Slurm, so no limit is held; `wattherd slurm take` ends that.")
        if unknown := [name for name, spec in self.specs.items() if name not in snapshot.nodes and not spec.rented]:
            warnings.append(f"Slurm has no node {some(unknown, 1)} in any partition; correct [[nodes]] or slurm.conf.")
        if failed := [name for name, node in self.lifecycle.nodes.copy().items() if now < node.retry_at]:
            warnings.append(f"The slurmd of {some(failed, 1)} does not register; check it. It is retried later.")
        if sick := [name for name, node in snapshot.nodes.items() if node.reason.startswith(health.REASON_PREFIX)]:
            said = snapshot.nodes[sick[0]].reason
            warnings.append(f"{some(sick, 1)} stays drained ({said}); mend it, then resume it with scontrol.")
        return warnings

    def _stall_warnings(self, snapshot: ClusterSnapshot) -> list[str]:
        passed_over = self.passed_over
        if not passed_over:
            return []
        first = snapshot.by_id[min(passed_over)]
        jobs = some([str(snapshot.by_id[id].number) for id in sorted(passed_over)], 1)
        nodes = some(passed_over[first.id], 1)
        return [
            f"Slurm did not start job {jobs} on {nodes}, which seemed to suit it and stood idle. "
            f"Other kinds of node are tried; `scontrol show job {first.number}` shows what it asks for."
        ]
