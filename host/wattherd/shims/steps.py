"""A job's step: the processes that one `srun` starts. `plan` decides what they are, and `launch` starts them."""

import contextlib
import os
import random
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from wattherd.errors import UserError
from wattherd.shims import mpi
from wattherd_scheduler.util.batch_names import fill_pattern, pattern_values, slurm_counts
from wattherd_scheduler.util.hostlist import compress

if sys.platform != "win32":  # commands on a laptop load this module too
    import fcntl

_RETRY_SECONDS = 0.1


class Step(NamedTuple):
    """What srun's flags ask for. None leaves a size to the job."""

    command: Sequence[str]
    ntasks: int | None = None
    cores: int | None = None
    folder: str | None = None
    stdin: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    appends: bool = False
    labels: bool = False
    overlaps: bool = False
    """Whether it may share its cores with other steps."""
    kills_on_failure: bool = False
    node_count: int | None = None
    ntasks_per_node: int | None = None
    nodes: Sequence[str] = ()
    exclude: Sequence[str] = ()


class Rank(NamedTuple):
    """One process of a step."""

    node: str
    cores: int
    variables: dict[str, str]


def job_cores(environment: Mapping[str, str]) -> int:
    return int(environment.get("SLURM_CPUS_ON_NODE") or environment.get("WATTHERD_CORES") or 1)


def job_nodes(environment: Mapping[str, str]) -> list[str]:
    """Return the nodes that a step may use, with this one first. Only a gang's first node reaches the others."""
    own = environment.get("SLURMD_NODENAME") or environment.get("WATTHERD_NODE", "")
    nodes = environment.get("WATTHERD_NODELIST", own).split(",")
    return nodes if nodes[0] == own else [own]


def allowed_nodes(step: Step, environment: Mapping[str, str]) -> list[str]:
    """Return the job's nodes that the step's --nodelist and --exclude leave."""
    nodes = job_nodes(environment)
    if strangers := set(step.nodes) - set(nodes):
        raise UserError(f"--nodelist names {min(strangers)}, and the job has only {compress(nodes)}")
    return [node for node in nodes if node in (step.nodes or nodes) and node not in step.exclude]


def count_ranks(step: Step, environment: Mapping[str, str]) -> list[int]:
    """Return how many processes the step has on each node that it uses. The first nodes have the odd ones."""
    allowed = len(allowed_nodes(step, environment))
    width = step.node_count or allowed
    if not 0 < width <= allowed:
        raise UserError(f"More nodes requested than permitted: the step needs {width or 1}, and may use {allowed}")
    ntasks = step.ntasks or (step.ntasks_per_node or 0) * width or int(environment.get("SLURM_NTASKS", width))
    width = min(width, ntasks) if step.node_count else min(width, -(-ntasks // (step.ntasks_per_node or 1)))
    counts = [ntasks // width + (place < ntasks % width) for place in range(width)]
    if (needed := counts[0] * _rank_cores(step, environment)) > job_cores(environment):
        has = f"the step needs {needed} cores, and the job has {job_cores(environment)}"
        raise UserError(f"More processors requested than permitted: {has}{' on each node' * (allowed > 1)}")
    return counts


def plan(step: Step, environment: Mapping[str, str], step_id: int, counts: Mapping[str, int]) -> list[Rank]:
    """Return the step's processes, with so many on each node."""
    ntasks, cores = sum(counts.values()), _rank_cores(step, environment)
    shared = {
        **dict.fromkeys(("STEP_ID", "STEPID"), step_id),
        **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), ntasks),
        **dict.fromkeys(("STEP_TASKS_PER_NODE", "TASKS_PER_NODE"), slurm_counts(list(counts.values()))),
        **dict.fromkeys(("STEP_NUM_NODES", "NNODES"), len(counts)),
        "STEP_NODELIST": compress(counts),
        **({"CPUS_PER_TASK": step.cores} if step.cores else {}),
    }
    chose_threads = environment.get("OMP_NUM_THREADS") == environment.get("WATTHERD_THREADS")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "WATTHERD_THREADS"), str(cores)) if step.cores and chose_threads else {}
    ranks: list[Rank] = []
    for place, (node, count) in enumerate(counts.items()):
        numbers = range(len(ranks), len(ranks) + count)
        for local, number in enumerate(numbers):
            own = {**shared, "NODEID": place, "GTIDS": ",".join(map(str, numbers)), "PROCID": number, "LOCALID": local}
            variables = {f"SLURM_{name}": str(value) for name, value in own.items()}
            ranks.append(Rank(node, cores, {**variables, **threads, "SLURMD_NODENAME": node}))
    return ranks


def run(step: Step) -> int:
    """Run the step within the job that this process belongs to, and return the highest status."""
    steps_file, counts = os.environ.get("WATTHERD_STEPS_FILE"), count_ranks(step, os.environ)
    steps_file = steps_file if os.environ.get("WATTHERD_NODE_RANK", "0") == "0" else None
    step_id, nodes = _next_step_id(steps_file) if steps_file else 0, allowed_nodes(step, os.environ)
    if step.folder:
        os.chdir(step.folder)
        os.environ["PWD"] = os.getcwd()
    launcher = mpi.launcher_for(step.command[0]) if sum(counts) > 1 else None
    needs = [count * _rank_cores(step, os.environ) for count in counts]
    leaves_room = sum(needs) < job_cores(os.environ) * len(job_nodes(os.environ))
    if steps_file and leaves_room and not (step.overlaps or "SLURM_STEP_ID" in os.environ):
        nodes = _await_cores(steps_file, needs, nodes)
    ranks = plan(step, os.environ, step_id, dict(zip(nodes, counts, strict=False)))
    if launcher:
        command = [launcher, *mpi.launcher_options([rank.node for rank in ranks], os.environ), *step.command]
        return launch(step._replace(command=command, labels=False), [ranks[0]._replace(node=job_nodes(os.environ)[0])])
    return launch(step, ranks)


def launch(step: Step, ranks: Sequence[Rank]) -> int:
    """Start the ranks and wait for them. A single one takes this process's place."""
    environments = [{**os.environ, **rank.variables} for rank in ranks]
    streams, commands = _open_streams(step, environments), [_command_on(rank.node, step.command) for rank in ranks]
    if len(ranks) == 1 and not step.labels:
        for descriptor, source in enumerate(streams[0]):
            os.dup2(source, descriptor)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would too
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(commands[0][0], commands[0], environments[0])
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):  # the agent signals the ranks itself
        signal.signal(number, lambda *_: None)
    processes, copiers = [], []
    for rank, (environment, (stdin, *outputs)) in enumerate(zip(environments, streams, strict=True)):
        out, err = [subprocess.PIPE] * 2 if step.labels else outputs
        processes.append(
            process := subprocess.Popen(commands[rank], env=environment, stdin=stdin, stdout=out, stderr=err)
        )
        label = f"{rank:{len(str(len(ranks) - 1))}}: ".encode()
        for pipe, target in zip((process.stdout, process.stderr), outputs, strict=True) if step.labels else ():
            copiers.append(threading.Thread(target=_copy_labelled, args=(pipe, target, label)))
            copiers[-1].start()
    remote = [process for process, command in zip(processes, commands, strict=True) if command != list(step.command)]
    status = _await_all(processes, remote, step.kills_on_failure)
    for copier in copiers:
        copier.join()
    return status


def _await_all(
    processes: Sequence[subprocess.Popen[bytes]], remote: Sequence[subprocess.Popen[bytes]], kills_on_failure: bool
) -> int:
    """Return the highest status. A `remote` process is ended by hanging up on it, since it ignores SIGTERM."""
    left, worst = {process.pid: process for process in processes}, 0
    while left:
        pid, status = os.wait()
        code = left.pop(pid).returncode = os.waitstatus_to_exitcode(status)
        worst = max(worst, code if code >= 0 else 128 - code)
        for process in left.values() if code and kills_on_failure else ():
            os.kill(process.pid, signal.SIGHUP if process in remote else signal.SIGTERM)
    return worst


def _open_streams(step: Step, environments: Sequence[Mapping[str, str]]) -> list[tuple[int, int, int]]:
    """Return each rank's three descriptors. Only the first rank reads the standard input."""
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if step.appends else os.O_TRUNC)

    def descriptor(pattern: str | None, flags: int, default: int, environment: Mapping[str, str]) -> int:
        if not pattern or pattern == "all":
            return default
        path = os.devnull if pattern == "none" else fill_pattern(pattern, pattern_values(environment))
        if flags & os.O_CREAT:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return os.open(path, flags, 0o666)

    return [
        (
            descriptor(step.stdin or ("none" if rank else None), os.O_RDONLY, 0, environment),
            descriptor(step.stdout, writing, 1, environment),
            descriptor(step.stderr or step.stdout, writing, 2, environment),
        )
        for rank, environment in enumerate(environments)
    ]


def _copy_labelled(pipe: IO[bytes], target: int, label: bytes) -> None:
    with pipe, open(target, "wb", closefd=False) as file:
        for line in pipe:
            file.write(label + line)
            file.flush()


def _next_step_id(steps_file: str) -> int:
    with open(steps_file, "ab", buffering=0) as file:
        file.write(b".")
        return file.tell() - 1


def _rank_cores(step: Step, environment: Mapping[str, str]) -> int:
    return step.cores or int(environment.get("SLURM_CPUS_PER_TASK", 1))


def _command_on(node: str, command: Sequence[str]) -> list[str]:
    if node == job_nodes(os.environ)[0]:
        return list(command)
    return [os.environ["WATTHERD_RSH"], node, f"exec {shlex.join(command)}"]


def _await_cores(steps_file: str, needs: Sequence[int], allowed: Sequence[str]) -> list[str]:
    """Wait until other steps leave so many cores on each of so many nodes, and return those nodes.

    Each of the job's cores is a byte of the file, which stays locked until this process ends.
    """
    descriptor, total, nodes = os.open(steps_file, os.O_WRONLY), job_cores(os.environ), job_nodes(os.environ)
    os.set_inheritable(descriptor, True)
    while True:
        found: list[str] = []
        for node in allowed:
            if _lock_bytes(descriptor, needs[len(found)], nodes.index(node) * total, total):
                found.append(node)
            if len(found) == len(needs):
                return found
        fcntl.lockf(descriptor, fcntl.LOCK_UN)
        time.sleep(_RETRY_SECONDS * random.uniform(1, 2))  # steps that wait together must not keep colliding


def _lock_bytes(descriptor: int, count: int, start: int, length: int) -> bool:
    """Lock so many bytes of a range of the file, or none, and say whether that was possible."""
    for byte in range(start, start + length):
        with contextlib.suppress(BlockingIOError, PermissionError):
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            count -= 1
        if not count:
            return True
    fcntl.lockf(descriptor, fcntl.LOCK_UN, length, start)
    return False
