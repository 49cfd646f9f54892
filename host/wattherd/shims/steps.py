"""A job's step: the processes that one `srun` starts. `plan` decides what they are, and `launch` starts them."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from wattherd.errors import UserError
from wattherd_scheduler.util.batch_names import fill_pattern, pattern_values

if sys.platform != "win32":  # commands on a laptop load this module too
    import fcntl

_RETRY_SECONDS = 0.1
_LINKAGE_BYTES = 1 << 20
"""The names of a program's libraries lie within so many of its first bytes."""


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


class Rank(NamedTuple):
    """One process of a step."""

    node: str
    cores: int
    variables: dict[str, str]


def job_cores(environment: Mapping[str, str]) -> int:
    return int(environment.get("SLURM_CPUS_ON_NODE") or environment.get("WATTHERD_CORES") or 1)


def plan(step: Step, environment: Mapping[str, str], step_id: int) -> list[Rank]:
    """Lay the step's processes out on the job's nodes, of which there is one."""
    node = environment.get("SLURMD_NODENAME") or environment.get("WATTHERD_NODE", "")
    ntasks = step.ntasks or int(environment.get("SLURM_NTASKS", 1))
    cores = step.cores or int(environment.get("SLURM_CPUS_PER_TASK", 1))
    if ntasks * cores > job_cores(environment):
        has = f"the step needs {ntasks * cores} cores, and the job has {job_cores(environment)}"
        raise UserError(f"More processors requested than permitted: {has}")
    shared = {
        **dict.fromkeys(("STEP_ID", "STEPID"), step_id),
        **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE", "TASKS_PER_NODE"), ntasks),
        **dict.fromkeys(("STEP_NUM_NODES", "NNODES", "JOB_NUM_NODES"), 1),
        **dict.fromkeys(("STEP_NODELIST", "NODELIST", "JOB_NODELIST"), node),
        **({"CPUS_PER_TASK": step.cores} if step.cores else {}),
        "NODEID": 0,
        "GTIDS": ",".join(map(str, range(ntasks))),
    }
    chose_threads = environment.get("OMP_NUM_THREADS") == environment.get("WATTHERD_THREADS")
    threads = dict.fromkeys(("OMP_NUM_THREADS", "WATTHERD_THREADS"), str(cores)) if step.cores and chose_threads else {}
    values = ({**shared, "PROCID": rank, "LOCALID": rank} for rank in range(ntasks))
    return [Rank(node, cores, {f"SLURM_{name}": str(value) for name, value in own.items()} | threads) for own in values]


def run(step: Step) -> int:
    """Run the step within the job that this process belongs to, and return the highest status."""
    steps_file = os.environ.get("WATTHERD_STEPS_FILE")
    ranks = plan(step, os.environ, _next_step_id(steps_file) if steps_file else 0)
    if step.folder:
        os.chdir(step.folder)
        os.environ["PWD"] = os.getcwd()
    if len(ranks) > 1:
        _refuse_mpi_program(step.command[0], len(ranks))
    cores, total = sum(rank.cores for rank in ranks), job_cores(os.environ)
    if steps_file and cores < total and not (step.overlaps or "SLURM_STEP_ID" in os.environ):
        _await_cores(steps_file, cores, total)
    return launch(step, ranks)


def launch(step: Step, ranks: Sequence[Rank]) -> int:
    """Start the ranks on this node and wait for them. A single one takes this process's place."""
    environments = [{**os.environ, **rank.variables} for rank in ranks]
    streams = _open_streams(step, environments)
    if len(ranks) == 1 and not step.labels:
        for descriptor, source in enumerate(streams[0]):
            os.dup2(source, descriptor)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the program would too
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(step.command[0], list(step.command), environments[0])
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):  # the agent signals the ranks itself
        signal.signal(number, lambda *_: None)
    processes, copiers = [], []
    for rank, (environment, (stdin, *outputs)) in enumerate(zip(environments, streams, strict=True)):
        out, err = [subprocess.PIPE] * 2 if step.labels else outputs
        processes.append(
            process := subprocess.Popen(step.command, env=environment, stdin=stdin, stdout=out, stderr=err)
        )
        label = f"{rank:{len(str(len(ranks) - 1))}}: ".encode()
        for pipe, target in zip((process.stdout, process.stderr), outputs, strict=True) if step.labels else ():
            copiers.append(threading.Thread(target=_copy_labelled, args=(pipe, target, label)))
            copiers[-1].start()
    status = _await_all(processes, step.kills_on_failure)
    for copier in copiers:
        copier.join()
    return status


def _await_all(processes: Sequence[subprocess.Popen[bytes]], kills_on_failure: bool) -> int:
    left, worst = {process.pid: process for process in processes}, 0
    while left:
        pid, status = os.wait()
        code = left.pop(pid).returncode = os.waitstatus_to_exitcode(status)
        worst = max(worst, code if code >= 0 else 128 - code)
        for process in left.values() if code and kills_on_failure else ():
            os.kill(process.pid, signal.SIGTERM)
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


def _await_cores(steps_file: str, cores: int, total: int) -> None:
    """Wait until other steps leave enough of the job's cores. Each core is a byte of the file, locked until we end."""
    descriptor = os.open(steps_file, os.O_WRONLY)
    os.set_inheritable(descriptor, True)
    while True:
        held = 0
        for core in range(total):
            with contextlib.suppress(BlockingIOError, PermissionError):
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, core)
                held += 1
            if held == cores:
                return
        fcntl.lockf(descriptor, fcntl.LOCK_UN)
        time.sleep(_RETRY_SECONDS * (1 + os.getpid() % 7 / 7))


def _refuse_mpi_program(program: str, ntasks: int) -> None:
    """Refuse what would run as so many separate worlds of one rank each."""
    with contextlib.suppress(OSError), open(shutil.which(program) or program, "rb") as file:
        head = file.read(_LINKAGE_BYTES)
        if head.startswith(b"\x7fELF") and b"\0libmpi" in head:
            raise UserError(f"{program} uses MPI, whose ranks wattherd's srun cannot join; write mpirun -n {ntasks}")
