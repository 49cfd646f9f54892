"""From a request to `sbatch`: the job's folder, its options and its script."""

import hashlib
import json
import math
import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wattherd_scheduler.agent.launch import chown_tree
from wattherd_scheduler.agent.slurm.runner import VERSION
from wattherd_scheduler.api.jobs import NO_INDEX, JobError, JobRequest
from wattherd_scheduler.api.nodes import NodeSpec, arch_name
from wattherd_scheduler.system.accounts import Account, account_for
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.transport import bundle
from wattherd_scheduler.util.files import write_atomically
from wattherd_scheduler.util.hostlist import compress, ranges

MOST_CHUNKS = 200
_KEPT = ("command", "folder", "environment", "cores", "retries", "checkpoint", "inputs", "outputs", "prepare")
_SCRIPT = """#!/bin/sh
python={interpreter}
[ -x "$python" ] || python=$(command -v python{version} || echo python3)
exec "$python" -c 'import sys; sys.path.insert(0, sys.argv[1]); from {module} import main; main()' {runner} {folder}
"""


class Batch(NamedTuple):
    folder: Path
    account: Account
    numbers: list[int]
    options: list[str]
    script: str


def account_of(owner: str, specs: Mapping[str, NodeSpec]) -> Account:
    """Slurm has one account for a job on all nodes, so the first node's `accounts` speaks for all."""
    policy = NodePolicy.from_json(next(iter(specs.values())).system)
    try:
        account = account_for(owner, policy)
    except NodeError as refusal:
        raise JobError(f"the host {str(refusal).replace('ssh_user = ', 'run the host as ')}") from None
    if account.uid == 0 and not policy.allow_root:
        raise JobError("the job would run as root; map its owner to an account, or set allow_root_jobs under [site]")
    return account


def lay_out(
    request: JobRequest, root: Path, uploads: Mapping[str, Path], specs: Mapping[str, NodeSpec], save_seconds: float
) -> Batch:
    """Raises JobError and OSError."""
    account = account_of(request.owner, specs)
    folder = root / os.urandom(12).hex()
    runner = _runner(root)
    folder.mkdir(0o700)
    try:
        numbers = _fill(folder, request, uploads, sum(spec.cores for spec in specs.values()), save_seconds)
        chown_tree(account, folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    words = {"interpreter": request.interpreter, "runner": str(runner), "folder": str(folder)}
    quoted = {name: shlex.quote(word) for name, word in words.items()}
    script = _SCRIPT.format(**quoted, version=request.python or "3", module="wattherd_scheduler.agent.slurm.runner")
    options = [
        f"--chdir={folder}",
        f"--output={NO_INDEX if numbers == [NO_INDEX] else '%a'}.log",
        *_options(request, specs),
    ]
    if numbers != [NO_INDEX]:
        options.append(f"--array={ranges(numbers)}" + (f"%{request.at_once}" if request.at_once else ""))
    if account.uid != os.geteuid():
        options += [f"--uid={account.uid}", f"--gid={account.gid}"]
    return Batch(folder, account, numbers, options, script)


def notes_on(request: JobRequest) -> list[str]:
    notes = {
        "Slurm orders the queue, and lets a priority only be lowered, so this one has no effect.": request.priority > 0,
        "Slurm starts the job when it can; its deadline does not hold it for cheaper hours.": request.deadline,
    }
    return [note for note, applies in notes.items() if applies]


def _options(request: JobRequest, specs: Mapping[str, NodeSpec]) -> list[str]:
    arch = arch_name(request.arch)
    barred = [
        name
        for name, spec in specs.items()
        if (request.nodes and name not in request.nodes) or (arch and spec.arch and arch_name(spec.arch) != arch)
    ]
    marks = ["wattherd", *["checkpoint"] * request.checkpoint, *["cloud"] * request.cloud]
    if request.cloud:
        times = {"deadline": request.deadline, "expect": request.expected_seconds}
        marks += [f"{word}-{math.ceil(seconds)}" for word, seconds in times.items() if seconds]
        marks += [f"arch-{arch}"] * bool(arch)
    options = {
        "job-name": "".join(c if c.isprintable() else " " for c in request.listed_name),
        "comment": " ".join(marks),
        "cpus-per-task": request.cores,
        "mem": request.memory_mb and f"{request.memory_mb}M",
        "gres": ",".join(f"{name}:{count}" for name, count in request.resources.items() if count),
        "exclude": compress(barred),
        "nice": max(0, -request.priority),
        "time": request.time_limit and math.ceil(request.time_limit / 60),
    }
    fixed = ["--parsable", "--nodes=1", "--ntasks=1", "--requeue", "--open-mode=append", "--kill-on-invalid-dep=yes"]
    return [*fixed, *(f"--{name}={value}" for name, value in options.items() if value)]


def _fill(folder: Path, request: JobRequest, uploads: Mapping[str, Path], cores: int, save_seconds: float) -> list[int]:
    job = {name: getattr(request, name) for name in _KEPT}
    job |= {"version": VERSION, "environment": dict(request.environment), "import_path": request.import_path}
    job |= {"python": request.python, "checkpoint_seconds": request.checkpoint_seconds or save_seconds}
    job |= {"time_limit": request.time_limit}
    tasks: dict[int, dict[str, object]] = {i.number: {"text": i.text, "input": i.input} for i in request.items}
    chunks = min(request.units, MOST_CHUNKS, 4 * max(1, cores // request.cores))
    for n in range(chunks):
        tasks[n] = {"units": [request.units * n // chunks, request.units * (n + 1) // chunks]}
    (folder / "job.json").write_text(json.dumps(job | {"tasks": tasks or {NO_INDEX: {}}}))
    pickles = {f"{item.number}.arguments": item.arguments for item in request.items}
    for name, data in (pickles | {"function": request.function, "arguments": request.arguments}).items():
        if data:
            (folder / name).write_bytes(data)
    for key in {file.key for file in request.input_files}:
        shutil.copyfile(uploads[key], folder / f"{key}.input")
    return list(tasks) or [NO_INDEX]


def _runner(root: Path) -> Path:
    content = bundle.zipapp()
    path = root / f"runner-{hashlib.sha256(content).hexdigest()[:12]}.pyz"
    if not root.is_dir():
        root.mkdir(parents=True, exist_ok=True)
        root.chmod(0o711)
    status = root.stat()
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & 0o022:
        raise JobError(
            f"others may write to {root}, and could change the jobs in it; give it to the host's account alone"
        )
    if not path.exists():
        write_atomically(path, content)
        path.chmod(0o644)
    return path
