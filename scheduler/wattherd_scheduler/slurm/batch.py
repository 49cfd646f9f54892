"""Turns a request into a batch job: its folder, its `sbatch` options and its script. Reads that folder too.

The folder is on the file system that the host shares with the nodes. It belongs to the job's account, so the host
trusts nothing in it, and reads only that account's own plain files.
"""

import contextlib
import hashlib
import json
import math
import os
import shlex
import shutil
import stat
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple

from wattherd_scheduler.agent.batch import warning_target
from wattherd_scheduler.agent.launch import chown_tree
from wattherd_scheduler.agent.slurm.runner import VERSION, ExitReport
from wattherd_scheduler.api.jobs import NO_INDEX, JobError, JobRequest
from wattherd_scheduler.api.nodes import NodeSpec, arch_name
from wattherd_scheduler.system.accounts import Account, account_for
from wattherd_scheduler.system.errors import NodeError, NotRootError
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.transport import bundle
from wattherd_scheduler.util.files import write_atomically
from wattherd_scheduler.util.hostlist import compress, ranges
from wattherd_scheduler.util.text import one_line

MAX_CHUNKS = 200
_SCRIPT = """#!/bin/sh
python={interpreter}
[ -x "$python" ] || python=$(command -v python{version} || echo python3)
main='import sys; sys.path.insert(0, sys.argv[1]); from wattherd_scheduler.agent.slurm.runner import main; main()'
exec "$python" -c "$main" {runner} {folder}
"""


class BatchJob(NamedTuple):
    folder: Path
    account: Account
    numbers: list[int]
    options: list[str]
    script: str


def _account_of(owner: str, specs: Mapping[str, NodeSpec]) -> Account:
    """Return the job's account. Slurm has one for all of a job's nodes, so the first node's `accounts` decides."""
    policy = NodePolicy.from_json(next(iter(specs.values())).system)
    try:
        account = account_for(owner, policy)
    except NotRootError as error:
        cure = f'run it as root, or accept that with accounts = {{ "*" = "{error.account}" }} in [[nodes]]'
        raise JobError(f"the host runs as {error.account}, so jobs could read its keys; {cure}") from None
    except NodeError as error:
        raise JobError(f"the host {error}") from None
    if account.uid == 0 and not policy.allow_root:
        raise JobError("the job would run as root; map its owner to an account, or set allow_root_jobs under [site]")
    return account


def prepare(
    request: JobRequest, root: Path, uploads: Mapping[str, Path], specs: Mapping[str, NodeSpec], save_seconds: float
) -> BatchJob:
    """Make the job's folder under `root`, and return what `sbatch` needs. Raise JobError or OSError."""
    account = _account_of(request.owner, specs)
    folder = root / os.urandom(12).hex()
    runner = _install_runner(root)
    folder.mkdir(0o700)
    try:
        numbers = _write_job(folder, request, uploads, sum(spec.cores for spec in specs.values()), save_seconds)
        chown_tree(account, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    interpreter, zipapp, place = (shlex.quote(str(path)) for path in (request.interpreter, runner, folder))
    script = _SCRIPT.format(interpreter=interpreter, version=request.python or "3", runner=zipapp, folder=place)
    is_array = numbers != [NO_INDEX]
    options = [f"--chdir={folder}", f"--output={'%a' if is_array else NO_INDEX}.log", *_sbatch_options(request, specs)]
    if is_array:
        options.append(f"--array={ranges(numbers)}" + (f"%{request.at_once}" if request.at_once else ""))
    if account.uid != os.geteuid():
        options += [f"--uid={account.uid}", f"--gid={account.gid}"]
    return BatchJob(folder, account, numbers, options, script)


def notes_for(request: JobRequest) -> list[str]:
    notes = {
        "Slurm orders the queue, and lets a priority only be lowered, so this one has no effect.": request.priority > 0,
        "Slurm starts the job when it can; its deadline does not hold it for cheaper hours.": request.deadline,
    }
    return [note for note, applies in notes.items() if applies]


def _sbatch_options(request: JobRequest, specs: Mapping[str, NodeSpec]) -> list[str]:
    arch = arch_name(request.arch)
    barred = [
        name
        for name, spec in specs.items()
        if name in request.exclude
        or (request.nodes and name not in request.nodes)
        or (arch and spec.arch and arch_name(spec.arch) != arch)
    ]
    tags = ["wattherd", *["checkpoint"] * request.checkpoint, *["resumes"] * request.resumes]
    if request.cloud:
        times = {"deadline": request.deadline, "expect": request.expected_seconds}
        tags += ["cloud", *(f"{word}-{math.ceil(seconds)}" for word, seconds in times.items() if seconds)]
        if arch:
            tags.append(f"arch-{arch}")
    options = {
        "job-name": one_line(request.listed_name),
        "comment": " ".join(tags),
        "nodes": request.node_count,
        "ntasks": request.total_ntasks or request.node_count * (request.ntasks or 1),
        "ntasks-per-node": request.node_count > 1 and (request.ntasks or 1),
        "cpus-per-task": request.cores // (request.ntasks or 1),
        "account": request.account,
        "qos": request.qos,
        "begin": request.begin and slurm_time(request.begin),
        "mail-type": ",".join(request.mail_types),
        "mail-user": request.mail_user,
        "signal": warning_target(vars(request)) == "steps" and request.signal and _signal_option(request),
        "mem": request.memory_mb and f"{request.memory_mb}M",
        "gres": ",".join(f"{name}:{count}" for name, count in request.resources.items() if count),
        "exclude": compress(barred),
        "nice": max(0, -request.priority),
        "time": request.time_limit and math.ceil(request.time_limit / 60),
    }
    fixed = ["--parsable", "--open-mode=append", "--kill-on-invalid-dep=yes"]
    switches = {"requeue": request.requeue, "no-requeue": not request.requeue, "exclusive": request.exclusive}
    fixed += [f"--{name}" for name, is_on in (switches | {"hold": request.hold}).items() if is_on]
    return [*fixed, *(f"--{name}={value}" for name, value in options.items() if value)]


def slurm_time(moment: float) -> str:
    """Return a time as Slurm reads it in any time zone."""
    return f"now+{max(0, math.ceil(moment - time.time()))}"


def _signal_option(request: JobRequest) -> str:
    """Return --signal for the job's steps. Slurm's limit is in whole minutes, and so may be later than the job's."""
    return f"{request.signal}@{math.ceil(request.signal_seconds + -(request.time_limit or 0) % 60)}"


def _write_job(
    folder: Path, request: JobRequest, uploads: Mapping[str, Path], cores: int, save_seconds: float
) -> list[int]:
    job = request.for_node(save_seconds) | {"version": VERSION, "environment": dict(request.environment)}
    tasks: dict[int, dict[str, object]] = {i.number: {"text": i.text, "input": i.input} for i in request.items}
    chunks = min(request.units, MAX_CHUNKS, 4 * max(1, cores // request.cores))
    for n in range(chunks):
        tasks[n] = {"units": [request.units * n // chunks, request.units * (n + 1) // chunks]}
    (folder / "job.json").write_text(json.dumps(job | {"tasks": tasks or {NO_INDEX: {}}}))
    pickles = {f"{item.number}.arguments": item.arguments for item in request.items}
    shared = {"function": request.function, "arguments": request.arguments, "script": request.script}
    for name, data in (pickles | shared).items():
        if data:
            (folder / name).write_bytes(data)
    for key in {file.key for file in request.input_files}:
        shutil.copyfile(uploads[key], folder / f"{key}.input")
    return list(tasks) or [NO_INDEX]


def _install_runner(root: Path) -> Path:
    """Write the runner under a name that holds its hash, so that queued jobs keep theirs through an upgrade."""
    content = bundle.zipapp()
    path = root / f"runner-{hashlib.sha256(content).hexdigest()[:12]}.pyz"
    if not root.is_dir():
        root.mkdir(parents=True, exist_ok=True)
        root.chmod(0o711)
    status = root.stat()
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022:
        raise JobError(f"others may write to {root} and so change jobs; give it to the host's account alone")
    if not path.exists():
        write_atomically(path, content, mode=0o644)
    return path


def open_owned(path: Path, uid: int) -> IO[bytes] | None:
    """Open the path only if it is this account's plain file. A job chooses its output, and the host may be root."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except (OSError, ValueError):
        return None
    status = os.fstat(descriptor)
    if stat.S_ISREG(status.st_mode) and status.st_uid == uid:
        return open(descriptor, "rb")
    os.close(descriptor)
    return None


def read_owned(path: Path, uid: int, max_bytes: int, offset: int = 0) -> bytes:
    file = open_owned(path, uid)
    if file is None:
        return b""
    with file:
        return os.pread(file.fileno(), min(max_bytes, max(0, os.fstat(file.fileno()).st_size - offset)), offset)


def read_exit_report(folder: Path, task: int, uid: int) -> ExitReport | None:
    """Return what the runner wrote at the task's end, or None if that is missing or malformed."""
    with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
        fields = json.loads(read_owned(folder / f"{task}.end", uid, 10_000))
        why = str(fields["why"])[:1000].encode(errors="replace").decode()
        return ExitReport(int(fields["code"]) & 255, why, int(fields["failures"]) & 0xFFFF)
    return None
