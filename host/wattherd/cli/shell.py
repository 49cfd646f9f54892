"""The command `wattherd shell`, which opens a terminal on a node."""

import copy
import math
import os
import shutil
import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from wattherd.cli import job_values as kinds
from wattherd.cli.submit import SUBMIT_PATIENCE_SECONDS, SubmitCommand, submit
from wattherd.client.jobs import JobClient
from wattherd.errors import UserError
from wattherd.jobs import follow
from wattherd.jobs.submission import Submission

_FROM_SUBMIT = (
    *("name", "cores", "memory_mb", "resources", "gpus", "account", "partition", "qos", "nodes", "exclude"),
    *("exclusive", "time_limit", "folder", "export"),
)
_SHELL = ("sh", "-c", 'exec "$SHELL" -i')
"""The node sets SHELL to one that it has."""


def _flags_of_submit() -> list[click.Parameter]:
    return [copy.copy(param) for param in submit.params if param.name in _FROM_SUBMIT]


@click.command(cls=SubmitCommand, params=_flags_of_submit(), context_settings={"allow_interspersed_args": False})
@click.option("--attach", "id", type=kinds.ID, metavar="ID", help="Go on with the terminal of a job of yours.")
@click.argument("command", nargs=-1)
def shell(id: str | None, **given: Any) -> None:
    """Open a terminal on a node, with your shell or a command in it, and exit with its status.

    It is a job, which wakes a node if there is room. Enter ~ . ends it from this side.

    \b
        wattherd shell -c 4 --gpus 1 -t 2h
        wattherd shell -- jupyter lab
    """
    if sys.platform == "win32":
        raise UserError("wattherd shell needs a Unix terminal; on Windows, run it in WSL")
    from wattherd.jobs import terminal

    client = JobClient(patience=SUBMIT_PATIENCE_SECONDS, on_outage=follow.tell)
    if id and given["command"]:
        raise click.UsageError("--attach goes on with what the job runs; give no command")
    if not id and client.get("/api/capacity").get("engine") == "slurm":
        _pass_to_slurm(given)
    if not given["command"]:
        given |= {"command": _SHELL, "name": given["name"] or "shell"}
    sys.exit(terminal.attach(client, id or Submission.from_flags(terminal_flags(given)).send(client)))


def terminal_flags(given: dict[str, Any]) -> dict[str, Any]:
    """Return all the flags of a submission for a terminal of this window's size. `given` has some of `submit`'s."""
    from wattherd.jobs.terminal import window_size

    defaults = submit.make_context("submit", []).params
    for name in ("wait", "following", "as_json"):
        del defaults[name]
    return defaults | given | {"terminal": window_size(), "requeue": False}


def srun_arguments(given: dict[str, Any]) -> list[str]:
    """Return what asks a real Slurm for the same terminal."""
    resources = {name: count for group in (*given["resources"], given["gpus"] or {}) for name, count in group.items()}
    values = {
        "job-name": given["name"] or ("" if given["command"] else "shell"),
        "cpus-per-task": given["cores"],
        "mem": given["memory_mb"] and f"{given['memory_mb']}M",
        "gres": ",".join(f"{name}:{count}" for name, count in resources.items()),
        "time": given["time_limit"] and math.ceil(given["time_limit"] / 60),
        "nodelist": given["nodes"],
        "chdir": given["folder"],
        "export": given["export"] and ",".join(("ALL",) * ("NONE" not in given["export"]) + given["export"]),
        **{name: given[name] for name in ("account", "partition", "qos", "exclude")},
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value] + ["--exclusive"] * given["exclusive"]
    return ["--pty", "--nodes=1", "--ntasks=1", *flags, *(given["command"] or [os.environ.get("SHELL", "/bin/sh")])]


def _pass_to_slurm(given: dict[str, Any]) -> NoReturn:
    from wattherd.cli.shims import is_another_program

    found = (shutil.which("srun", path=folder) for folder in os.get_exec_path())
    if (srun := next((path for path in found if path and is_another_program(Path(path))), None)) is None:
        raise UserError("Slurm opens this site's terminals, and there is no srun here; log in to a machine that has it")
    os.environ.pop("WATTHERD_TOKEN", None)
    os.execv(srun, [srun, *srun_arguments(given)])
