"""The look-alike of srun. Within a job it runs a step. Elsewhere it submits a job for the step, and follows it."""

import os
import pathlib
import shlex
import signal
import sys
from typing import Any

import click

from wattherd.cli.submit import SUBMIT_PATIENCE_SECONDS, SubmitCommand
from wattherd.client.jobs import PATIENCE_SECONDS, JobClient
from wattherd.errors import UserError
from wattherd.jobs import follow, show
from wattherd.shims import sbatch, steps
from wattherd.shims.flags import parsed
from wattherd_scheduler.util.hostlist import expand

_NOT_FOR_STEPS = {
    "array",
    "lines",
    "each",
    "units",
    "at_once",
    "wrap",
    "wait",
    "hold",
    "requeue",
    "send_files",
    "fetch",
}
_STDIN = "/dev/stdin"
_STEP_FLAGS = {"stdin": "--input", "stdout": "--output", "stderr": "--error", "open_mode": "--open-mode"}
_STEP_SWITCHES = {"label": "--label", "kill_on_bad_exit": "--kill-on-bad-exit"}
_WHOLE_JOBS = {"time_limit": "--time", "warning": "--signal", "begin": "--begin", "after": "--dependency"}
"""A step within a job cannot have these of its own."""


def main(arguments: list[str]) -> int:
    settings = {"allow_interspersed_args": False, "help_option_names": ["-h", "--help", "--usage"]}
    about = "Run a command on the job's nodes. This is wattherd's look-alike, and takes only these flags."
    arguments = [{"-K1": "-K", "--kill-on-bad-exit=1": "-K"}.get(word, word) for word in arguments]
    return sbatch.run(SubmitCommand("srun", settings, _run, _flags(), about), "srun", arguments)


def _flags() -> list[click.Parameter]:
    return [
        *(param for param in sbatch.job_flags() if param.name not in _NOT_FOR_STEPS),
        click.Option(["-l", "--label"], is_flag=True, help="Put each process's number before its lines."),
        click.Option(["-K", "--kill-on-bad-exit"], is_flag=True, help="End the other processes when one fails."),
        click.Option(["--pty"], is_flag=True, help="Run the first process in a terminal, and start no other."),
        click.Option(["--overlap"], is_flag=True, help="Do not wait for cores that other steps use."),
        click.Option(
            ["--mpi"], expose_value=False, help="Has no effect: an MPI program is started by its own mpiexec."
        ),
        click.Option(["-u", "--unbuffered", "--exact"], is_flag=True, expose_value=False, help="Has no effect."),
        click.Option(["--cpu-bind", "--cpu_bind"], expose_value=False, help="Has no effect: no process is bound."),
    ]


def _run(**given: Any) -> int:
    if not given["command"]:
        raise UserError("there is nothing to run; put the command last")
    wants_terminal = given.pop("pty")
    if "SLURM_JOB_ID" not in os.environ:
        return _run_in_terminal(given) if wants_terminal else _run_as_job(given)
    if wants_terminal:  # it has the terminal of the job that it is in
        given |= {"ntasks": 1, "node_count": 1, "overlap": True}
    try:
        return steps.run(_step(given))
    except OSError as error:
        print(f"srun: error: {error.filename or given['command'][0]}: {error.strerror}", file=sys.stderr)
        return 2


def _node_names(flag: str, hostlist: str) -> tuple[str, ...]:
    return parsed(flag, hostlist, expand) if hostlist else ()


def _step(given: dict[str, Any]) -> steps.Step:
    if own := [flag for name, flag in _WHOLE_JOBS.items() if given[name]]:
        raise UserError(f"{own[0]} holds for a whole job under wattherd, and not for one step; give it to sbatch")
    for word in (word for text in given["export"] for word in text.split(",") if word != "ALL"):
        name, equals, value = word.partition("=")
        if not equals:
            raise UserError(f"--export={word[:80]}: a step gets all of its job's variables; write ALL,NAME=VALUE")
        os.environ[name] = value
    is_restart = "SLURM_RESTART_COUNT" in os.environ
    mode = given["open_mode"] or {"a": "append", "t": "truncate"}.get(os.environ.get("SLURM_OPEN_MODE", ""))
    return steps.Step(
        given["command"],
        given["ntasks"],
        **{
            name: given[name]
            for name in ("cores", "folder", "stdin", "stdout", "stderr", "node_count", "ntasks_per_node")
        },
        nodes=_node_names("--nodelist", given["nodes"]),
        exclude=_node_names("--exclude", given["exclude"]),
        appends=mode == "append" or (is_restart and not mode),
        labels=given["label"],
        overlaps=given["overlap"],
        kills_on_failure=given["kill_on_bad_exit"],
    )


def _run_in_terminal(given: dict[str, Any]) -> int:
    """Submit the command as a job with a terminal, and attach to it."""
    from wattherd.cli.shell import terminal_flags
    from wattherd.jobs import terminal

    if unfit := [flag for name, flag in (_STEP_FLAGS | _STEP_SWITCHES).items() if given.pop(name)]:
        raise UserError(f"{unfit[0]} cannot go with --pty; leave one of them out")
    del given["overlap"], given["quiet"]
    client = JobClient(patience=SUBMIT_PATIENCE_SECONDS, on_outage=follow.tell)
    return terminal.attach(client, sbatch.send(client, terminal_flags(given)))


def _redirected_input() -> str | None:
    """Return the file that is this command's standard input, for the node to read. A pipe gets a warning."""
    if pathlib.Path(_STDIN).is_fifo():
        print("srun: warning: wattherd passes no pipe to a job; write it to a file, and give --input", file=sys.stderr)
    path = os.path.realpath(_STDIN)
    return path.replace("%", "%%") if os.path.isfile(path) and not path.startswith("/dev/") else None


def _run_as_job(given: dict[str, Any]) -> int:
    """Submit the step as a job, and print its output. The job ends with this command."""
    given["stdin"] = given["stdin"] or _redirected_input()
    words = [f"{flag}={value}" for name, flag in _STEP_FLAGS.items() if (value := given.pop(name))]
    words += [flag for name, flag in _STEP_SWITCHES.items() if given.pop(name)]
    line = shlex.join([os.path.join(os.environ["WATTHERD_SHIMS"], "srun"), *words, "--"])
    program = given["command"][0]
    del given["overlap"], given["quiet"]
    given |= {"script": os.fsencode(f'#!/bin/sh\nexec {line} {shlex.quote(program)} "$@"\n')}
    given |= {"name": given["name"] or os.path.basename(program), "send_files": (), "fetch": (), "each": ()}
    given |= dict.fromkeys(("array", "lines", "units", "at_once", "wrap"))
    client = JobClient(patience=SUBMIT_PATIENCE_SECONDS, on_outage=follow.tell)
    id = sbatch.send(client, given)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        client.patience = PATIENCE_SECONDS
        follow.print_output(client, client.job(id), follow=True)
        job = follow.until_ended(client, id)
    except (KeyboardInterrupt, BrokenPipeError):
        client.patience = 0
        client.cancel([id])
        return 128 + signal.SIGINT
    if job.state != "done":
        print(f"srun: error: {show.ending(job)}", file=sys.stderr)
    return job.exit_code or 0
