"""Starting a process for a job: its account, environment and folder."""

from __future__ import annotations

import errno
import os
import select
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wattherd_scheduler.agent.gang import variables as gang_variables
from wattherd_scheduler.system.accounts import Account
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle import Throttle, Tree
from wattherd_scheduler.util.rlimits import current_umask, limit_changes

if sys.platform != "win32":  # commands on a laptop load this module too
    import resource

_NAMES = ("JOB_ID", "TASK_ID", "ARRAY_INDEX", "ITEM", "START", "STOP", "RESTART_COUNT")
TASK_VARIABLES = tuple(
    f"WATTHERD_{name}" for name in (*_NAMES, "CHECKPOINT_DIR", "PREPARED_DIR", "REQUEUE_FILE", "STEPS_FILE")
)
TERM_SECONDS = 3.0
_BATCH_TERM_SECONDS = 30.0
"""This is Slurm's default for KillWait."""
_OWN_UMASK = current_umask()


class Redirect(NamedTuple):
    """A standard stream of the job that is a file."""

    descriptor: int
    path: str
    flags: int


def environment_of(job: Mapping[str, Any], account: Account, node: str) -> dict[str, str]:
    """Return the submitter's environment for this account and node, less the variables of a submitting task."""
    stale = {*TASK_VARIABLES, *(gang_variables.NAMES if "WATTHERD_RSH" in job["environment"] else ())}
    environment = {name: value for name, value in job["environment"].items() if name not in stale}
    environment.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")
    is_other = environment.get("USER", account.name) != account.name
    for name, value in (("USER", account.name), ("LOGNAME", account.name), ("HOME", account.home)):
        if is_other or name not in environment:
            environment[name] = value
    if environment.get("OMP_NUM_THREADS") in (None, environment.get("WATTHERD_THREADS")):
        threads = str(job["cores"] // (job.get("ntasks") or 1))  # the second name tells a job's own from an heir's
        environment.update(OMP_NUM_THREADS=threads, WATTHERD_THREADS=threads)
    environment.update(WATTHERD_NODE=node, WATTHERD_CORES=str(job["cores"]))
    return environment


def task_variables(
    job: object, task: str, restarts: int, number: int, item: str | None, units: Sequence[int] | None
) -> dict[str, str]:
    """Return the variables that tell a task which it is. `units` are the start and the stop of its chunk."""
    values = {"JOB_ID": job, "TASK_ID": task, "RESTART_COUNT": restarts}
    if units:
        values["START"], values["STOP"] = units
    elif number >= 0:
        values.update(ARRAY_INDEX=number, ITEM=item)
    return {f"WATTHERD_{name}": str(value) for name, value in values.items() if value is not None}


def grace_of(job: Mapping[str, Any]) -> float:
    """Return the seconds that the job's processes have between SIGTERM and SIGKILL."""
    return _BATCH_TERM_SECONDS if job.get("batch") else TERM_SECONDS


def copy_input(source: Path, target: Path, is_executable: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if is_executable else 0o644)


def command_for(command: Sequence[str], item: str | None) -> list[str]:
    """Return the command with an array's item in place of each `{}`, or else added at the end."""
    if item is None:
        return list(command)
    has_place = any("{}" in word for word in command)
    return [word.replace("{}", item) for word in command] if has_place else [*command, item]


def spawn(
    throttle: Throttle,
    account: Account,
    command: Sequence[str],
    cwd: str,
    job: Mapping[str, Any],
    redirects: Sequence[Redirect] = (),
    **options: Any,
) -> Tree:
    """Start a job in its own session, with the output that is not redirected on one pipe, or raise NodeError."""
    options.update(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True)
    tree: Tree = start_process(throttle.start, account, command, cwd, job, redirects, **options)
    return tree


def start_process(
    start: Callable[..., Any],
    account: Account,
    command: Sequence[str],
    cwd: str,
    job: Mapping[str, Any],
    redirects: Sequence[Redirect] = (),
    **options: Any,
) -> Any:
    """Call `start`, which is like `Popen`, for a process with the job's account, umask, limits and files."""
    umask, limits = job.get("umask"), limit_changes(job.get("limits") or {})
    is_other = account.uid != os.geteuid()
    complaints = list(os.pipe()) if redirects else []

    def prepare() -> None:
        if is_other:
            os.setgroups(account.groups)
            os.setgid(account.gid)
            os.setuid(account.uid)
            os.chdir(cwd)  # again, with no more than the account's rights
        if umask is not None:
            os.umask(umask)
        for redirect in redirects:
            _open_stream(redirect, complaints[1])
        for kind, values in limits.items():
            resource.setrlimit(kind, values)

    is_plain = not (is_other or limits or redirects) and umask in (None, _OWN_UMASK)  # then Python need not fork
    try:
        return start(command, cwd=cwd, stdin=subprocess.DEVNULL, preexec_fn=None if is_plain else prepare, **options)
    except subprocess.SubprocessError:
        has_complaint = complaints and select.select(complaints[:1], [], [], 0)[0]
        complaint = os.read(complaints[0], 4096).decode(errors="replace") if has_complaint else ""
        raise NodeError(complaint or f"does not let the account {account.name} into the folder {cwd}") from None
    except OSError as error:
        raise NodeError(explain_start_error(error, command[0], cwd, options["env"]["PATH"])) from None
    finally:
        for descriptor in complaints:
            os.close(descriptor)


def _open_stream(redirect: Redirect, complaints: int) -> None:
    """Open a standard stream in the new process, with the job's own rights. An error is told through the pipe."""
    try:
        if redirect.flags & os.O_CREAT:
            os.makedirs(os.path.dirname(redirect.path) or ".", exist_ok=True)
        # A named pipe with nobody at its other end must not hold up the agent, which waits for this process to start.
        descriptor = os.open(redirect.path, redirect.flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
        os.set_blocking(descriptor, True)
        os.dup2(descriptor, redirect.descriptor)
    except OSError as error:
        kind = "output" if redirect.descriptor else "input"
        os.write(complaints, os.fsencode(f"cannot open the {kind} file {redirect.path[:500]}: {error.strerror}"))
        raise


def explain_missing_folder(folder: str) -> str:
    return f"has no folder {folder}; share it with the nodes, or submit the job with its input and output files"


def explain_start_error(error: OSError, program: str, cwd: str, search_path: str) -> str:
    """Return why a program could not be started, in words that follow the node's name."""
    if not os.path.isdir(cwd):
        return explain_missing_folder(cwd)
    if error.errno == errno.ENOENT:
        if shutil.which(os.path.join(cwd, program) if "/" in program else program, path=search_path):
            return f"lacks the interpreter that the first line of {program} names (has it Windows line endings?)"
        return f"has no program {program}"
    if error.errno == errno.ENOEXEC:
        return f"cannot run {program}: it is for another architecture, or a script with no #! line"
    return f"cannot run {program}: {error.strerror}"


def chown_tree(account: Account, folder: Path) -> None:
    """Give the account a folder that nobody else has touched. The top goes last, so nobody can enter early."""
    if account.uid != os.geteuid():
        for top, folders, files in os.walk(folder, topdown=False):
            for name in folders + files:
                os.chown(os.path.join(top, name), account.uid, account.gid, follow_symlinks=False)
        os.chown(folder, account.uid, account.gid)
