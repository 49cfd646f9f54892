"""The look-alike of scontrol, for what a job's owner does with it."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from wattherd.client.http import Client
from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.shims import entries
from wattherd.shims.entries import MIN_JOB_AGE, Entry, duration, moment
from wattherd.shims.flags import SLURM_VERSION, Parser, job_ids, parsed
from wattherd.shims.sinfo import SinfoNode, fetch_nodes
from wattherd_scheduler.util.batch_names import CLUSTER, DEFAULT_PARTITION
from wattherd_scheduler.util.hostlist import compress, expand

Record = Sequence[str]
"""The lines that show one job, node or partition."""
_POWER = {"": "", "~": "+POWERED_DOWN", "#": "+POWERING_UP", "%": "+POWERING_DOWN"}
_VERBS = "show job|node|partition|config|hostnames|hostlist, hold, release, requeue, requeuehold, update and ping"


def main(arguments: list[str]) -> int:
    parser = Parser("scontrol", f"Show and steer jobs. The commands are {_VERBS}.")
    parser.add_argument("operands", nargs="*", metavar="COMMAND")
    parser.switch("-o", "--oneliner")
    parser.switch("-a", "--all", "-d", "--details", "-Q", "--quiet", "--local", help="has no effect")
    flags = parser.read(arguments)
    verb, *words = flags.operands or [""]
    match verb.lower(), words:
        case "show", [what, *names]:
            _show(what, names, flags.oneliner)
        case ((("hold" | "uhold" | "release") as verb), [_, *_]):
            _update(_ids(words), {"hold": verb != "release"})
        case ((("requeue" | "requeuehold") as verb), [_, *_]):
            _requeue(_ids(words), hold=verb == "requeuehold")
        case "update", [_, *_]:
            _update(*_changes(words))
        case "ping", []:
            (client := Client()).get("/api/jobs", {"mine": "true", "limit": 1})
            print(f"Slurmctld(primary) at {client.url} is UP")
        case _:
            raise UserError(f"wattherd's scontrol has no command {' '.join(flags.operands)[:80]!r}; it has {_VERBS}")
    return 0


def _ids(words: Sequence[str]) -> list[str]:
    return job_ids([word.rpartition("=")[2] if word.lower().startswith("job") else word for word in words])


def _show(what: str, names: Sequence[str], is_one_line: bool) -> None:
    what, _, name = what.partition("=")
    what, names = what.lower().removesuffix("s"), [name] if name else names
    if what in ("hostname", "hostlist"):
        hosts = parsed("the host list", ",".join(names) or os.environ.get("SLURM_JOB_NODELIST", ""), expand)
        print("\n".join(hosts) if what == "hostname" else compress(hosts))
    elif what == "config":
        settings = {"ClusterName": CLUSTER, "JobRequeue": 1, "KillWait": "30 sec", "MaxArraySize": 1_000_000}
        settings |= {"MinJobAge": f"{MIN_JOB_AGE} sec", "SLURM_VERSION": SLURM_VERSION}
        print("\n".join(f"{key:<23} = {value}" for key, value in settings.items()))
    else:
        for record in _records(what, names):
            lines = map(one_line, record)
            print(" ".join(lines) if is_one_line else "\n   ".join(lines) + "\n")


def _records(what: str, names: Sequence[str]) -> Iterator[Record]:
    if what in ("job", "jobid"):
        recent = None if names else time.time() - MIN_JOB_AGE
        found = entries.fetch(Client(), [], ids=job_ids(names), ended_after=recent)
        if names and not found:
            raise UserError("slurm_load_jobs error: Invalid job id specified")
        yield from map(_job_record, found)
    elif what == "node":
        nodes = {node.name: node for node in fetch_nodes(Client())}
        for name in parsed("the nodes", ",".join(names), expand) if names else nodes:
            if name not in nodes:
                raise UserError(f"Node {name} not found")
            yield _node_record(nodes[name])
    elif what in ("partition", "part"):
        yield _partition_record(names[0] if names else DEFAULT_PARTITION, fetch_nodes(Client()))
    else:
        raise UserError(f"wattherd's scontrol cannot show {what[:80]!r}; it has {_VERBS}")


def _job_record(entry: Entry) -> Record:
    task, each = entry.task, entry.task["cores"] // (entry.options.get("ntasks") or 1)
    eligible = entry.options.get("begin") or task["submitted"]
    array = f" ArrayJobId={entry.job} ArrayTaskId={entry.index}" if entry.index else ""
    exit_code = "0:15" if entry.state in ("CANCELLED", "TIMEOUT") and entry.started else entry.exit_code
    return [
        f"JobId={entry.raw_id}{array} JobName={task['name']}",
        f"UserId={task['owner']}",
        f"Nice={-task['priority']} Account={entry.option('account', '(null)')} QOS={entry.option('qos', '(null)')}",
        f"JobState={entry.state} Reason={entry.reason} Dependency={entry.dependency}",
        f"Requeue={entry.options.get('requeue', True):d} Restarts={task['restarts']} BatchFlag=1 ExitCode={exit_code}",
        f"RunTime={duration(entry.seconds, True)} TimeLimit={entry.time_limit(True)}",
        f"SubmitTime={moment(task['submitted'])} EligibleTime={moment(eligible)}",
        f"StartTime={moment(entry.started or task.get('estimated_start'))} EndTime={moment(task['ended'])}",
        f"Partition={entry.partition}",
        f"NodeList={entry.node_list or '(null)'}",
        *([f"BatchHost={entry.node}"] if entry.node else []),
        f"NumNodes={entry.node_count} NumCPUs={entry.cores} NumTasks={entry.ntasks or 1} CPUs/Task={each}",
        f"ReqTRES={entry.tres}",
        f"MinMemoryNode={entry.memory}",
        f"Command={' '.join(task['command']) or '(null)'}",
        f"WorkDir={entry.option('folder', '(null)')}",
        *([f"Comment={entry.option('comment')}"] if entry.option("comment") else []),
        f"StdErr={entry.stream('stderr')}",
        f"StdIn={entry.stream('stdin') or '/dev/null'}",
        f"StdOut={entry.stream('stdout')}",
        *([f"SystemComment={task['why']}"] if task["why"] else []),
    ]


def _node_record(node: SinfoNode) -> Record:
    return [
        f"NodeName={node.name}",
        f"CPUAlloc={node.used_cores} CPUTot={node.cores}",
        f"Gres={node.gres}",
        f"RealMemory={node.memory_mb or 'N/A'}",
        f"State={node.state.upper()}{_POWER[node.power]}",
        f"Partitions={DEFAULT_PARTITION}",
        f"Comment={node.reason}",
    ]


def _partition_record(name: str, nodes: Sequence[SinfoNode]) -> Record:
    return [
        f"PartitionName={name}",
        "Default=YES DefaultTime=NONE",
        "MaxNodes=UNLIMITED MaxTime=UNLIMITED",
        f"Nodes={compress(node.name for node in nodes)}",
        f"State=UP TotalCPUs={sum(node.cores for node in nodes)} TotalNodes={len(nodes)}",
    ]


def _update(ids: Sequence[str], changes: dict[str, object]) -> None:
    client = Client()
    for id in ids:
        client.post(f"/api/jobs/{id}/update", changes)


def _changes(words: Sequence[str]) -> tuple[list[str], dict[str, object]]:
    from wattherd.jobs import values

    keys: dict[str, tuple[str, Callable[[str], Any]]] = {
        "JobName": ("name", str),
        "Name": ("name", str),
        "Account": ("account", str),
        "QOS": ("tier", str),
        "Nice": ("priority", lambda text: -int(text)),
        "TimeLimit": ("time_limit", values.time_limit),
        "StartTime": ("begin", values.begin),
        "ArrayTaskThrottle": ("at_once", int),
        "NumCPUs": ("cores", int),
        "MinMemoryNode": ("memory_mb", values.megabytes),
    }
    known, ids, changes = {key.lower(): value for key, value in keys.items()}, [], {}
    for key, _, text in (word.partition("=") for word in words):
        if key.lower() in ("job", "jobid") or key[:1].isdigit():
            ids += job_ids([text if key[:1].isalpha() else key])
        elif key.lower() in known:
            option, parse = known[key.lower()]
            changes[option] = parsed(key, text, parse)
        else:
            raise UserError(f"wattherd's scontrol cannot update {key[:80]}; it can update a job's {', '.join(keys)}")
    if not (ids and changes):
        raise UserError("name a job and a change, as in scontrol update JobId=12 TimeLimit=4:00:00")
    return ids, changes


def _requeue(ids: list[str], hold: bool) -> None:
    """Requeue jobs. A batch script that names itself tells its own agent, since it has no token for the host."""
    own_file, own_ids = (
        os.environ.get("WATTHERD_REQUEUE_FILE"),
        map(os.environ.get, ("WATTHERD_TASK_ID", "SLURM_JOB_ID")),
    )
    if own_file and not hold and set(ids) <= set(own_ids):
        with open(own_file, "w") as file:
            file.write("requeue\n")
        return
    if hold:
        _update(ids, {"hold": True})
    if not Client().post("/api/jobs/requeue", {"ids": ids, "running": True})["tasks"]:
        raise UserError(f"job {ids[0]} has no task that runs, has failed or was cancelled")
