"""Moving an unmodified process tree with CRIU.

A tree is restored in PID and time namespaces of its own: its process ids may be taken on the new node, and that
node's monotonic clock, which began at its boot, would make every timer jump.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.util.commands import run_command

VERSION = 1
NOBODY = 65534
NOTES = "wattherd.json"
OPTIONS = ("--file-locks", "--manage-cgroups=ignore")
CLOCKS = {"monotonic": time.CLOCK_MONOTONIC, "boottime": 7}

# Process 1 of the new namespace: runs CRIU, says that it is done, and ends with the status of the tree's root.
# Its end kills all in the namespace, so it first waits for guests: a later dump is still at work when the root dies.
INIT = """
import os, subprocess, sys, time
def is_guest(pid):
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return pid != "1" and file.read().rpartition(b") ")[2].split()[1:2] == [b"0"]
    except OSError:
        return False
ready, root, *command = sys.argv[1:]
os.set_inheritable(int(ready), False)
if subprocess.call(command, close_fds=False, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
    sys.exit(1)
os.write(int(ready), b"!")
while True:
    pid, status = os.wait()
    if pid == int(root):
        while any(map(is_guest, filter(str.isdigit, os.listdir("/proc")))):
            time.sleep(0.01)
        sys.exit(128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
"""


class Restored(NamedTuple):
    pid: int
    """The job's first process, which leads its own session, and is the one to signal, throttle and dump."""
    holder: subprocess.Popen[bytes]
    """A child that ends with the job's status (128 + N after signal N). Killing it ends the whole tree."""


def self_test(policy: NodePolicy) -> str:
    """Move a test process, which takes half a second, and return why that failed, or an empty string."""
    quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    if not policy.allow_root:  # saving another account's process takes more rights
        quiet["preexec_fn"] = lambda: os.setuid(NOBODY)
    try:
        _program(policy)
        with tempfile.TemporaryDirectory() as folder, open(os.devnull, "wb") as sink:
            with subprocess.Popen(["sleep", "60"], cwd="/", start_new_session=True, **quiet) as sleeper:
                try:
                    dump(sleeper.pid, folder, policy, 30)
                finally:
                    sleeper.kill()
            pid, holder = restore(folder, sink.fileno(), policy, 30)
            os.kill(pid, signal.SIGTERM)
            try:
                survived = holder.wait(10) == 128 + signal.SIGTERM
                return "" if survived else "restored a process with CRIU, which then crashed"
            finally:
                holder.kill()
    except NodeError as error:
        return str(error)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"could not try CRIU ({error})"


def dump(pid: int, folder: str, policy: NodePolicy, seconds: float) -> None:
    """Write the tree under the session leader `pid` into `folder`, and end it. After a `NodeError` it runs on.

    Only root may be able to write to the folder, since an image says which account it runs under.
    """
    command = [_program(policy), "dump", *OPTIONS]
    try:
        notes = _notes(pid)
        if os.readlink(f"/proc/{pid}/ns/pid") != os.readlink("/proc/self/ns/pid"):
            command = ["nsenter", f"--target={pid}", "--pid", "--mount", "--time", *command]
    except OSError:
        raise NodeError("could not save the process, which had ended") from None
    command += [f"--tree={notes['pid']}", *_places(folder, "dump")]
    try:
        with open(os.devnull, "wb") as sink:
            failed = run_command(command, seconds, output=sink).returncode
    except subprocess.TimeoutExpired:
        raise NodeError(f"could not save the process with CRIU within {seconds:.0f} s") from None
    if failed:
        raise NodeError(f"could not save the process with CRIU ({_first_error(folder, 'dump')})")
    with open(os.path.join(folder, NOTES), "w") as file:  # last, so that an image without it is known to be partial
        json.dump(notes, file)


def restore(folder: str, output: int, policy: NodePolicy, seconds: float) -> Restored:
    """Let a dumped tree go on, with the pipe `output` in place of the one that it wrote to."""
    notes = _read_notes(folder)
    command = [_program(policy), "restore", "--restore-detached", *OPTIONS, *_places(folder, "restore")]
    command += [f"--inherit-fd=fd[{output}]:{pipe}" for pipe in notes["pipes"]]
    own = _clock_offsets("self")
    shifts = [f"--{name}={math.ceil(notes[name] - time.clock_gettime(n) + own[name])}" for name, n in CLOCKS.items()]
    unshare = ["unshare", "--pid", "--time", *shifts, "--kill-child", "--mount-proc", "--propagation=slave"]
    listen, tell = os.pipe()
    with open(listen, "rb", buffering=0) as ready:
        with open(tell, "wb"):
            holder = subprocess.Popen(
                [*unshare, sys.executable, "-ISc", INIT, str(tell), str(notes["pid"]), *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=(tell, output),
                cwd="/",
                start_new_session=True,
            )
        waiting = select.poll()
        waiting.register(ready, select.POLLIN)
        if not (waiting.poll(seconds * 1000) and ready.read(1)):
            holder.kill()
            holder.wait()
            raise NodeError(f"could not restore the process with CRIU ({_first_error(folder, 'restore')})")
    return Restored(_release(holder.pid, notes["pid"]), holder)


def _release(holder: int, inner_root: int) -> int:
    """Continue what the throttle had stopped when it was saved, and find the tree's root."""
    root = holder
    for pid in _tree(holder)[1:]:
        with contextlib.suppress(OSError):
            root = pid if _inner_pid(pid) == inner_root else root
            os.kill(pid, signal.SIGCONT)
    return root


def _tree(root: int) -> list[int]:
    found = [root]
    for pid in found:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                found += map(int, _lines(f"/proc/{pid}/task/{thread}/children")[0])
    return found


def _program(policy: NodePolicy) -> str:
    path = shutil.which(policy.criu, path=os.environ.get("PATH", os.defpath) + ":/usr/local/sbin:/usr/sbin:/sbin")
    if path is None:
        raise NodeError(f"has no program {policy.criu}; install CRIU there" if policy.criu else "has CRIU turned off")
    if os.geteuid() != 0:
        raise NodeError("has an agent that is not root, which CRIU needs")
    return path


def _places(folder: str, step: str) -> list[str]:
    return [f"--images-dir={os.path.abspath(folder)}", f"--log-file={step}.log"]


def _notes(pid: int) -> dict[str, Any]:
    """Return what `restore` needs beside CRIU's own files."""
    own, its = _clock_offsets("self"), _clock_offsets(str(pid))
    clocks = {name: time.clock_gettime(number) - own[name] + its[name] for name, number in CLOCKS.items()}
    return {"version": VERSION, "pid": _inner_pid(pid), "pipes": _output_pipes(pid), **clocks}


def _output_pipes(root: int) -> list[str]:
    """Return the pipes that the tree writes to and does not read, on whatever descriptors they are."""
    ends: dict[bool, set[str]] = {True: set(), False: set()}
    for pid in _tree(root):
        with contextlib.suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    link = f"/proc/{pid}/fd/{number}"
                    ends[bool(os.lstat(link).st_mode & stat.S_IWUSR)].add(os.readlink(link))
    return sorted(name for name in ends[True] - ends[False] if name.startswith("pipe:"))


def _read_notes(folder: str) -> dict[str, Any]:
    try:
        with open(os.path.join(folder, NOTES)) as file:
            notes: dict[str, Any] = json.load(file)
        newer = notes["version"] > VERSION
    except (OSError, ValueError, KeyError, TypeError):
        raise NodeError("was given a saved process that is incomplete") from None
    if newer:
        raise NodeError("was given a process saved by a newer wattherd")
    return notes


def _inner_pid(pid: int) -> int:
    return int(_field(f"/proc/{pid}/status", "NSpid:")[-1])


def _clock_offsets(process: str) -> dict[str, float]:
    if not os.path.exists("/proc/self/timens_offsets"):
        raise NodeError("has no time namespaces, which came with Linux 5.6")
    lines = _lines(f"/proc/{process}/timens_offsets")
    return {words[0]: int(words[1]) + int(words[2]) / 1e9 for words in lines if words}


def _first_error(folder: str, step: str) -> str:
    with contextlib.suppress(OSError), open(os.path.join(folder, f"{step}.log"), errors="replace") as log:
        for line in log:
            if "Error (" in line and "RLIMIT_NOFILE for self" not in line:  # after which it goes on
                return line.partition("): ")[2].strip()[:200]
    return "it gave no cause"


def _field(path: str, name: str) -> Sequence[str]:
    return next(words[1:] for words in _lines(path) if words[:1] == [name])


def _lines(path: str) -> list[list[str]]:
    with open(path, errors="replace") as file:
        return [line.split() for line in file.read().split("\n")]
