"""The look-alike of sbatch. It is `wattherd submit` with Slurm's defaults."""

import copy
import functools
import os
import sys
from typing import Any

import click

from wattherd.cli.job_values import Parsed
from wattherd.cli.submit import SUBMIT_PATIENCE_SECONDS, SubmitCommand, submit, with_script
from wattherd.client.jobs import PATIENCE_SECONDS, JobClient
from wattherd.errors import UserError
from wattherd.jobs import files, follow, scripts, values
from wattherd.jobs.submission import Submission
from wattherd.shims.flags import VERSION_TEXT, parsed
from wattherd_scheduler.api.jobs import MAX_SCRIPT_BYTES
from wattherd_scheduler.util.hostlist import expand

_NOT_AS_IN_SLURM = ("deadline", "following", "as_json", "after", "parsable")
"""Flags of `wattherd submit` that sbatch lacks, or that mean something else to it."""
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_FROM_ENVIRONMENT = {
    "ACCOUNT": "account",
    "PARTITION": "partition",
    "QOS": "qos",
    "TIMELIMIT": "time",
    "JOB_NAME": "job-name",
    "EXPORT": "export",
    "GRES": "gres",
    "GPUS": "gpus",
    "OUTPUT": "output",
    "ERROR": "error",
    "SIGNAL": "signal",
    "CONSTRAINT": "constraint",
    "RESERVATION": "reservation",
}


def main(arguments: list[str]) -> int:
    return run(_command(), "sbatch", arguments)


def run(command: click.Command, name: str, arguments: list[str]) -> int:
    """Run a click command, with its errors as a look-alike gives them."""
    try:
        return int(command.main(arguments, name, standalone_mode=False) or 0)
    except click.NoSuchOption as unknown:
        raise UserError(f"wattherd's {name} has no option {unknown.option_name}; see {name} --help") from None
    except click.UsageError as error:
        raise UserError(error.format_message()) from None
    except click.Abort:
        raise KeyboardInterrupt from None


def job_flags() -> list[click.Parameter]:
    """Return the flags that describe a job, as Slurm reads them."""
    kept = [copy.copy(param) for param in submit.params if param.name not in _NOT_AS_IN_SLURM]
    for param in kept:
        if isinstance(param, click.Option) and param.help is None:
            param.hidden = False
    dependencies = Parsed("afterok:id", functools.partial(values.dependencies, default="afterany"))
    return [
        *kept,
        click.Option(["-d", "--dependency", "after"], type=dependencies, multiple=True, help="afterok:12, singleton."),
        click.Option(["-Q", "--quiet"], is_flag=True),
        click.Option(["-v", "--verbose"], count=True, expose_value=False, help="Has no effect."),
        click.Option(["-V", "--version"], is_flag=True, is_eager=True, expose_value=False, callback=_print_version),
    ]


def _print_version(context: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given:
        click.echo(VERSION_TEXT)
        context.exit()


def _command() -> click.Command:
    params = [*job_flags(), click.Option(["--parsable"], is_flag=True, help="Print only the job's id.")]
    settings = {"allow_interspersed_args": False, "help_option_names": ["-h", "--help", "--usage"]}
    about = "Submit a batch script. This is wattherd's look-alike, and takes only these flags."
    return SubmitCommand("sbatch", settings, _submit, params, about)


def _submit(**given: Any) -> int:
    context, script = click.get_current_context(), _script(given)
    variables = {f"SBATCH_{name}": flag for name, flag in _FROM_ENVIRONMENT.items() if os.getenv(f"SBATCH_{name}")}
    defaults = [(name, [f"--{flag}={os.environ[name]}"]) for name, flag in variables.items()]
    given |= {"command": (*script.command, *given["command"][1:]), "wrap": None}
    given = with_script(context, given, script._replace(directives=[*script.directives, *defaults]))
    given["stdout"] = given["stdout"] or ("slurm-%A_%a.out" if given["array"] else "slurm-%j.out")
    waits, is_quiet, is_parsable = map(given.pop, ("wait", "quiet", "parsable"))
    client = JobClient(patience=SUBMIT_PATIENCE_SECONDS, on_outage=follow.tell)
    id = send(client, given)
    if is_parsable or not is_quiet:
        click.echo(id if is_parsable else f"Submitted batch job {id}")
    if not waits:
        return 0
    client.patience = PATIENCE_SECONDS
    job = follow.until_ended(client, id)
    return 1 if job.state == "cancelled" or job.cause else job.exit_code or 0


def send(client: JobClient, given: dict[str, Any]) -> str:
    """Submit the job. As in Slurm, an --export that does not say ALL passes on only what it names."""
    if given["nodes"] and not given["node_count"]:  # to Slurm, a list with no count asks for every node in it
        listed = len(set(parsed("--nodelist", given["nodes"], expand)))
        given["node_count"] = min(listed, given["ntasks"] or listed)
    if (given["ntasks"] or 1) > 1 and not (given["node_count"] or given["ntasks_per_node"] or given["cloud"]):
        given["node_count"] = _nodes_needed(client, given["ntasks"], given["cores"] or 1)
    words = {word for text in given["export"] for word in text.split(",")}
    if words and "ALL" not in words:
        path = f"PATH={os.environ['WATTHERD_SHIMS']}:{_DEFAULT_PATH}"
        given["export"] = ("NONE", path, "WATTHERD_SHIMS", *given["export"])
    return Submission.from_flags(given).send(client)


def _nodes_needed(client: JobClient, ntasks: int, cores: int) -> int | None:
    """Return the fewest nodes that hold so many processes, since Slurm spreads those that one node cannot."""
    most = max((node["cores"] // cores for node in client.get("/api/capacity")["nodes"]), default=0)
    return -(-ntasks // most) if 0 < most < ntasks else None


def _script(given: dict[str, Any]) -> scripts.Script:
    """Return the script that is named, or that --wrap makes, or that comes on standard input."""
    if given["wrap"] is not None:
        if given["command"]:
            raise UserError("give either a script or --wrap, not both")
        return scripts.Script(("wrap",), [], os.fsencode(f"#!/bin/sh\n{given['wrap']}\n"))
    if not given["command"] and sys.stdin.isatty():
        raise UserError("there is nothing to run; name a batch script, or give --wrap")
    path = given["command"][0] if given["command"] else "-"
    text = files.read(path, MAX_SCRIPT_BYTES, "put its data in another file")
    script = scripts.batch_script("sbatch" if path == "-" else path, text)
    scripts.refuse_other_schedulers(script.command[0], script)
    return script
