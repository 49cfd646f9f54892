"""The host's listing of tasks, in Slurm's words."""

import argparse
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from wattherd.client.http import Client
from wattherd.errors import UserError
from wattherd.shims.flags import Parser, parsed
from wattherd_scheduler.util.batch_names import DEFAULT_PARTITION, DEPENDENCY_OPTIONS, NO_ARRAY, fill_pattern
from wattherd_scheduler.util.hostlist import compress, expand

MIN_JOB_AGE = 300
"""For so many seconds after its end, squeue can still list a job."""
STATES = {
    "PENDING": ("PD", "waiting"),
    "RUNNING": ("R", "running"),
    "COMPLETED": ("CD", "done"),
    "CANCELLED": ("CA", "cancelled"),
    "FAILED": ("F", "failed"),
    "TIMEOUT": ("TO", "failed"),
    "OUT_OF_MEMORY": ("OOM", "failed"),
    "NODE_FAIL": ("NF", "failed"),
}
"""Each state that a task can have here, with its code and wattherd's name. A moved task is PENDING or RUNNING."""
_OTHER_STATES = {
    *("SUSPENDED", "S", "COMPLETING", "CG", "CONFIGURING", "CF", "PREEMPTED", "PR", "BOOT_FAIL", "BF", "DEADLINE"),
    *("DL", "REQUEUED", "RQ", "RESIZING", "RS", "REVOKED", "RV", "SPECIAL_EXIT", "SE", "STOPPED", "ST"),
    *("REQUEUE_FED", "RF", "REQUEUE_HOLD", "RH", "RESV_DEL_HOLD", "RD", "SIGNALING", "SI", "STAGE_OUT", "SO"),
}
_BY_STATE = {"waiting": "PENDING", "running": "RUNNING", "done": "COMPLETED", "cancelled": "CANCELLED"}
_BY_CAUSE = {"time_limit": "TIMEOUT", "memory": "OUT_OF_MEMORY", "node": "NODE_FAIL"}
_WAITS = {"held": "JobHeldUser", "begin": "BeginTime", "dependency": "Dependency", "at_once": "JobArrayTaskLimit"}
_ENDS = {"FAILED": "NonZeroExitCode", "TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory", "NODE_FAIL": "NodeDown"}


class Entry:
    """One task, or all the waiting tasks of an array. `task` has the fields of `JobView`."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        self.task, self.options, self.raw_id = row["task"], row["options"], row["raw_id"]
        self.job, _, index = self.task["id"].partition("_")
        self.index, self.id = row["numbers"] or index, self.task["id"]
        if row["numbers"]:
            self.index += f"%{self.options['at_once']}" if self.options.get("at_once") else ""
            self.id = f"{self.job}_[{self.index}]"
        self.state = _BY_STATE.get(self.task["state"]) or _BY_CAUSE.get(self.task["cause"], "FAILED")
        self.is_pending = self.state == "PENDING"
        self.node = "" if self.is_pending else self.task["node"] or ""
        self.nodes = [self.node, *self.task.get("peers", ())] if self.node else []
        self.node_list = compress(self.nodes)
        self.node_count = self.options.get("node_count", 1)
        self.cores = self.task["cores"] * self.node_count
        self.ntasks = self.options.get("total_ntasks") or self.options.get("ntasks", 0) * self.node_count
        self.started = None if self.is_pending else self.task["started"]
        self.seconds = 0 if self.is_pending else self.task["run_seconds"]

    def option(self, name: str, default: str = "") -> str:
        return str(self.options.get(name) or default)

    @property
    def partition(self) -> str:
        return self.option("partition", DEFAULT_PARTITION)

    @property
    def reason(self) -> str:
        return _WAITS.get(self.task["cause"], "Resources") if self.is_pending else _ENDS.get(self.state, "None")

    @property
    def exit_code(self) -> str:
        """Return the status and the signal, as sacct does."""
        code = self.task["exit_code"] or 0
        if self.state != "FAILED":
            return "0:125" if self.state == "OUT_OF_MEMORY" else "0:0"
        return f"0:{code - 128}" if self.task["cause"] == "signal" else f"{code}:0"

    @property
    def dependency(self) -> str:
        if self.task["cause"] != "dependency" or not self.is_pending:
            return "(null)"
        terms = [f"{kind}:{id}" for kind, option in DEPENDENCY_OPTIONS.items() for id in self.options.get(option, ())]
        return ",".join(f"{term}(unfulfilled)" for term in terms + ["singleton"] * self.options.get("singleton", 0))

    @property
    def memory(self) -> str:
        return _memory(self.options.get("memory_mb", 0))

    @property
    def gres(self) -> str:
        return ",".join(f"gres/{name}:{count}" for name, count in self.options.get("resources", {}).items())

    @property
    def tres(self) -> str:
        width, memory = self.node_count, _memory(self.options.get("memory_mb", 0) * self.node_count)
        resources = (f",gres/{name}={count * width}" for name, count in self.options.get("resources", {}).items())
        return f"cpu={self.cores},mem={memory},node={width}{''.join(resources)}"

    def time_limit(self, is_padded: bool = False) -> str:
        limit = self.options.get("time_limit")
        return duration(limit, is_padded) if limit else "UNLIMITED"

    def stream(self, name: str) -> str:
        """Return the path of "stdin", "stdout" or "stderr", or nothing if the job names none."""
        pattern = self.option(name, self.option("stdout") if name == "stderr" else "")
        index = int(self.index) if self.index.isdigit() else NO_ARRAY
        values = {"j": self.raw_id, "J": self.raw_id, "A": int(self.job), "a": index, "x": self.task["name"]}
        return pattern and os.path.join(self.option("folder"), fill_pattern(pattern, values))


def _memory(megabytes: int) -> str:
    return f"{megabytes >> 10}G" if megabytes and megabytes % 1024 == 0 else f"{megabytes}M" if megabytes else "0"


def fetch(client: Client, states: Sequence[str], **query: object) -> list[Entry]:
    """Return the tasks in these states of Slurm's, or in any. `query` has more fields of POST /api/jobs/queue."""
    wanted = _full_names(states)
    if states and not wanted:
        return []
    rows = client.post("/api/jobs/queue", {"states": sorted({STATES[name][1] for name in wanted}), **query})["rows"]
    return [entry for entry in map(Entry, rows) if not wanted or entry.state in wanted]


def add_filters(parser: Parser, partition: str = "-p", nodelist: str = "-w") -> None:
    """Add the flags that `narrow` reads. The commands differ in two of their letters."""
    parser.words("-A", "--account", "--accounts", dest="account")
    parser.words(partition, "--partition")
    parser.words("-q", "--qos")
    parser.add_argument(nodelist, "--nodelist")


def narrow(entries: list[Entry], flags: argparse.Namespace) -> list[Entry]:
    """Return the entries that have one of the accounts, partitions, QOSs and nodes that the flags name."""
    nodes = parsed("--nodelist", flags.nodelist, expand) if flags.nodelist else ()
    return [
        entry
        for entry in entries
        if (not flags.account or entry.option("account") in flags.account)
        and (not flags.partition or set(entry.partition.split(",")) & set(flags.partition))
        and (not flags.qos or entry.option("qos") in flags.qos)
        and (not nodes or any(node in nodes for node in entry.nodes))
    ]


def _full_names(states: Sequence[str]) -> set[str]:
    words = {word.upper() for word in states}
    if "ALL" in words:
        return set(STATES)
    if unknown := words - _OTHER_STATES - STATES.keys() - {code for code, _ in STATES.values()}:
        raise UserError(f"Invalid job state specified: {min(unknown)[:80]}; write one of {', '.join(STATES)}")
    return {name for name, (code, _) in STATES.items() if name in words or code in words}


def duration(seconds: float, is_padded: bool = False) -> str:
    """Return `1:02` as squeue does or, padded, `00:01:02` as sacct does."""
    minutes, second = divmod(int(seconds), 60)
    days, hour, minute = minutes // 1440, minutes // 60 % 24, minutes % 60
    if days or is_padded:
        return f"{f'{days}-' if days else ''}{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def moment(when: float | None, unknown: str = "Unknown") -> str:
    """Return a time as Slurm prints it, by SLURM_TIME_FORMAT if that is a pattern."""
    layout = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(layout if "%" in layout else "%Y-%m-%dT%H:%M:%S", time.localtime(when)) if when else unknown
