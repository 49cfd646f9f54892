"""The look-alike of squeue."""

import argparse
import os
import time
from collections.abc import Callable

from wattherd.client.http import Client
from wattherd.errors import UserError
from wattherd.shims import columns, entries
from wattherd.shims.columns import Field
from wattherd.shims.entries import MIN_JOB_AGE, STATES, Entry, duration, moment
from wattherd.shims.flags import Parser, job_ids, split, whose
from wattherd_scheduler.util.batch_names import CLUSTER

DEFAULT_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
LONG_FORMAT = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
START_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"


def _time_left(entry: Entry) -> str:
    limit = entry.options.get("time_limit")
    return duration(max(0, limit - entry.seconds)) if limit else "UNLIMITED"


def _where_or_why(entry: Entry) -> str:
    return f"({entry.reason})" if entry.reason != "None" else entry.node_list


FIELDS: list[Field[Entry]] = [
    Field("i", "JobArrayID", "JOBID", lambda e: e.id),
    Field("A", "JobID", "JOBID", lambda e: e.raw_id),
    Field("F", "ArrayJobID", "ARRAY_JOB_ID", lambda e: e.job),
    Field("K", "ArrayTaskID", "ARRAY_TASK_ID", lambda e: e.index or "N/A"),
    Field("j", "Name", "NAME", lambda e: e.task["name"]),
    Field("u", "UserName", "USER", lambda e: e.task["owner"]),
    Field("a", "Account", "ACCOUNT", lambda e: e.option("account", "(null)")),
    Field("P", "Partition", "PARTITION", lambda e: e.partition),
    Field("q", "QOS", "QOS", lambda e: e.option("qos", "(null)")),
    Field("k", "Comment", "COMMENT", lambda e: e.option("comment", "(null)")),
    Field("t", "StateCompact", "ST", lambda e: STATES[e.state][0]),
    Field("T", "State", "STATE", lambda e: e.state),
    Field("r", "Reason", "REASON", lambda e: e.reason),
    Field("R", "ReasonList", "NODELIST(REASON)", _where_or_why),
    Field("N", "NodeList", "NODELIST", lambda e: e.node_list),
    Field("B", "BatchHost", "EXEC_HOST", lambda e: e.node or "n/a"),
    Field("D", "NumNodes", "NODES", lambda e: e.node_count),
    Field("C", "NumCPUs", "CPUS", lambda e: e.cores),
    Field("c", "MinCPUs", "MIN_CPUS", lambda e: e.task["cores"]),
    Field("m", "MinMemory", "MIN_MEMORY", lambda e: e.memory),
    Field("b", "tres-per-node", "TRES_PER_NODE", lambda e: e.gres or "N/A"),
    Field("M", "TimeUsed", "TIME", lambda e: duration(e.seconds)),
    Field("l", "TimeLimit", "TIME_LIMIT", lambda e: e.time_limit()),
    Field("L", "TimeLeft", "TIME_LEFT", _time_left),
    Field("V", "SubmitTime", "SUBMIT_TIME", lambda e: moment(e.task["submitted"])),
    Field("S", "StartTime", "START_TIME", lambda e: moment(e.started or e.task.get("estimated_start"), "N/A")),
    Field("e", "EndTime", "END_TIME", lambda e: moment(e.task["ended"] or e.task.get("estimated_end"), "N/A")),
    Field("Y", "SchedNodes", "SCHEDNODES", lambda e: "(null)"),
    Field("E", "Dependency", "DEPENDENCY", lambda e: e.dependency),
    Field("Q", "PriorityLong", "PRIORITY", lambda e: e.task["priority"]),
    Field("p", "Priority", "PRIORITY", lambda e: e.task["priority"]),
    Field("y", "Nice", "NICE", lambda e: -e.task["priority"]),
    Field("Z", "WorkDir", "WORK_DIR", lambda e: e.option("folder", "(null)")),
    Field("o", "Command", "COMMAND", lambda e: " ".join(e.task["command"]) or "(null)"),
    Field("", "NumTasks", "TASKS", lambda e: e.ntasks or 1),
    Field("", "RestartCnt", "RESTART_COUNT", lambda e: e.task["restarts"]),
    Field("", "StdOut", "STDOUT", lambda e: e.stream("stdout")),
    Field("", "StdErr", "STDERR", lambda e: e.stream("stderr")),
    Field("", "tres-alloc", "TRES_ALLOC", lambda e: e.tres),
    Field("", "Cluster", "CLUSTER", lambda e: CLUSTER),
]
_SORT_KEYS: dict[str, Callable[[Entry], object]] = {
    "i": lambda e: (int(e.job), int(e.index) if e.index.isdigit() else -1),
    "t": lambda e: list(STATES).index(e.state),
    "T": lambda e: list(STATES).index(e.state),
    "M": lambda e: e.seconds,
}


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    if flags.start:
        flags.states, flags.sort = flags.states or ["PD"], flags.sort or "S"
        flags.format = flags.format or (None if flags.Format else START_FORMAT)
    given = flags.format or (LONG_FORMAT if flags.long else os.environ.get("SQUEUE_FORMAT"))
    names = flags.Format or (None if given else os.environ.get("SQUEUE_FORMAT2"))
    layout = columns.by_names(names, FIELDS) if names else columns.by_letters(given or DEFAULT_FORMAT, FIELDS)
    found = _sorted(entries.narrow(_fetch(flags), flags), flags.sort or "P,t")
    heading = [] if flags.noheader else [*([time.ctime()] if flags.long else []), layout.heading()]
    print("".join(f"{line}\n" for line in (*heading, *map(layout.line, found))), end="")
    return 0


def _parser() -> Parser:
    parser = Parser("squeue", "List jobs.")
    parser.add_argument("-j", "--jobs", nargs="?", const="", default="")
    parser.words("-u", "--user", "--users", dest="user")
    parser.switch("--me")
    parser.words("-n", "--name")
    parser.words("-t", "--states")
    entries.add_filters(parser)
    parser.switch("-r", "--array", help="list each waiting task of an array")
    parser.switch("-h", "--noheader")
    parser.switch("-l", "--long")
    parser.add_argument("-o", "--format")
    parser.add_argument("-O", "--Format")
    parser.add_argument("-S", "--sort")
    parser.switch("--start", help="list the pending jobs by their estimated starts")
    parser.switch("-a", "--all", "--local", "--noconvert", "--only-job-state", help="has no effect")
    return parser


def _fetch(flags: argparse.Namespace) -> list[Entry]:
    client, ids = Client(), job_ids([flags.jobs])
    query = {"ids": ids, "names": flags.name, "waiting": "apart" if flags.array else "together"}
    recent = {"ended_after": time.time() - MIN_JOB_AGE}
    found = entries.fetch(client, flags.states or ["PD", "R"], **query, **recent, **whose(flags.user, flags.me))
    if len(ids) == 1 and not found and not entries.fetch(client, [], ids=ids, **recent):
        raise UserError("slurm_load_jobs error: Invalid job id specified")
    return found


def _sorted(found: list[Entry], order: str) -> list[Entry]:
    for word in reversed(split(order)):
        letter = word.lstrip("+-")
        key = _SORT_KEYS.get(letter) or columns.by_letters(f"%{letter}", FIELDS).columns[0].field.value
        found.sort(key=key, reverse=word.startswith("-"))  # type: ignore[arg-type]
    return found
