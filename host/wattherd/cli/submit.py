"""The command `wattherd submit`. A flag that is named as a field of `JobRequest` reaches the job with no more code."""

import os
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from wattherd.cli import job_values as kinds
from wattherd.cli.options import json_option, print_json
from wattherd.client.jobs import PATIENCE_SECONDS, JobClient
from wattherd.errors import UserError
from wattherd.jobs import files, follow
from wattherd.jobs.submission import Submission

SUBMIT_PATIENCE_SECONDS = 60
SLURM_VARIABLES = {"SLURM_ARRAY_TASK_ID": "WATTHERD_ARRAY_INDEX", "SLURM_RESTART_COUNT": "WATTHERD_RESTART_COUNT"}


def _no_log_file(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        cure = (
            "A job's output is kept for wattherd logs ID. For a file, use --wrap 'COMMAND >> FILE'; see also --fetch."
        )
        raise click.NoSuchOption(option.opts[-1], cure, ctx=context)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-J", "--name", "--job-name", "name", default="", help="A name for lists.")
@click.option(
    "-c", "--cores", "--cpus-per-task", "cores", type=click.IntRange(1), default=1, help="Cores for each task."
)
@click.option("--mem", "--memory", "memory_mb", type=kinds.MEMORY, default=0, help="Memory for each task: 500M, 4G.")
@click.option("--resource", "--gres", "resources", type=kinds.RESOURCES, multiple=True, help="gpu=1, fpga=1.")
@click.option("--arch", default="", help="Run only on this architecture: x86_64, aarch64.")
@click.option("-w", "--nodelist", "nodes", default="", help="Run only on these nodes: pc[01-04].")
@click.option("--priority", type=int, default=0, help="Among your own jobs, the highest goes first.")
@click.option("--retries", type=click.IntRange(0), default=0, help="Run a failed task again. A move uses none.")
@click.option("-t", "--time", "time_limit", type=kinds.TIME, help="The most run time for a task: 90s, 2h, 1:30:00.")
@click.option("--deadline", type=kinds.DEADLINE, help="Run in the cheapest or cleanest hours before then: 8h, 07:00.")
@click.option("--expect", "expected_seconds", type=kinds.TIME, help="A task's run time, for --deadline.")
@click.option("-a", "--array", type=kinds.ARRAY, help="One task for each number: 1-100, 0-30:5, 1-100%4.")
@click.option("--lines", metavar="FILE", help="One task for each line. With no command, each line is a command.")
@click.option("--each", metavar="FILES", multiple=True, help="One task for each file of a folder or a quoted pattern.")
@click.option("--units", type=click.IntRange(1), help="Divisible work: each task gets a range of so many units.")
@click.option("--at-once", type=click.IntRange(1), help="The most tasks that may run together.")
@click.option("-d", "--dependency", "after", type=kinds.DEPENDENCIES, multiple=True, help="afterok:12, afterany:12:13.")
@click.option("--checkpoint", is_flag=True, help="The command saves its state on SIGUSR1, so that it can move.")
@click.option("--checkpoint-every", "checkpoint_seconds", type=kinds.TIME, help="Run time between checkpoints: 10m.")
@click.option("--prepare", metavar="TEXT", default="", help="A shell line to run first, and not again after a move.")
@click.option("--cloud", is_flag=True, help="It may run in the cloud when the building has no power for it.")
@click.option(
    "--send", "send_files", metavar="FILES", multiple=True, help="Run in an empty folder on the node, with these files."
)
@click.option("--fetch", metavar="PATTERN", multiple=True, help="Files to bring back from there; wait gets them.")
@click.option("-D", "--chdir", "folder", help="Run in this folder rather than the current one.")
@click.option("--export", multiple=True, metavar="NAME=VALUE", help="Add to the environment; NONE starts it empty.")
@click.option("--wrap", metavar="TEXT", help="A shell command line, in place of COMMAND.")
@click.option("-W", "--wait", is_flag=True, help="Then wait for the job, and exit with its status.")
@click.option("-f", "--follow", "following", is_flag=True, help="Like --wait, and print the job's output as it comes.")
@click.option("--parsable", is_flag=True, hidden=True, expose_value=False)
@click.option("-o", "--output", hidden=True, expose_value=False, callback=_no_log_file)
@json_option
@click.argument("command", nargs=-1)
@click.pass_context
def submit(context: click.Context, /, **given: Any) -> None:
    """Submit a command or a batch script, and print the job's id. It runs in this folder and environment.

    In an array, {} in the command stands for the task's number, line or file.

    \b
        wattherd submit -c 4 --mem 8G -t 2h -- ./simulate --steps 1e9
        wattherd submit --each 'scans/*.tif' -- python3 segment.py {}
        wattherd submit --send model.py --fetch '*.csv' -W -- python3 model.py
    """
    _refuse_unquoted_pattern(given)
    if given["command"] and (script := files.script(given["command"][0])):
        given = _with_script(context, given, script)
    wait, following, as_json = given.pop("wait"), given.pop("following"), given.pop("as_json")
    if following and as_json:
        raise click.UsageError("--follow prints the job's own output, so it cannot go with --json; use --wait")
    submission = Submission.from_flags(given)
    client = JobClient(patience=SUBMIT_PATIENCE_SECONDS, on_outage=follow.tell)
    id = submission.send(client)
    if not as_json:
        click.echo(id, err=following)
    if wait or following:
        client.patience = PATIENCE_SECONDS
        _wait_and_exit(client, id, following, as_json)
    elif as_json:
        print_json({"id": id})


def _refuse_unquoted_pattern(given: dict[str, Any]) -> None:
    """Raise if the shell has expanded a pattern, and so put its second file where the command belongs."""
    patterns, command = (*given["each"], *given["send_files"], *given["fetch"]), given["command"]
    if patterns and "--" in command and os.path.exists(command[0]):
        cure = "put a pattern in quotes, as in --each '*.tif', or put -- before the command"
        if sys.argv[-len(command) - 1 :][0] != "--":
            raise UserError(f"{command[0]} stands where the command belongs; {cure}")


def _wait_and_exit(client: JobClient, id: str, following: bool, as_json: bool) -> None:
    try:
        if following:
            follow.print_output(client, client.job(id), follow=True)
        job = follow.until_ended(client, id)
    except KeyboardInterrupt:
        follow.tell(f"job {id} goes on; wattherd cancel {id} ends it")
        sys.exit(130)
    status = follow.conclude(client, job, None)
    if as_json:
        print_json(job._asdict())
    sys.exit(status)


def _with_script(context: click.Context, given: dict[str, Any], script: files.Script) -> dict[str, Any]:
    """Return the flags with the script's own added, for each one that the command line does not give."""
    name = given["command"][0]
    merged = {**given, "command": (*script.command, *given["command"][1:]), "name": given["name"] or Path(name).name}
    for number, words in script.directives:
        for key, value in _directive(f"{name}, line {number}", words).items():
            if context.get_parameter_source(key) != ParameterSource.COMMANDLINE:
                merged[key] = merged[key] + value if type(value) is tuple else value
    if (merged["send_files"] or merged["fetch"]) and not os.path.isabs(name) and ".." not in Path(name).parts:
        merged["send_files"] += (name,)
    for variable in script.slurm_variables:
        cure = f"; use {SLURM_VARIABLES[variable]}" if variable in SLURM_VARIABLES else ""
        follow.tell(f"{name} uses {variable}, which only Slurm sets{cure}")
    return merged


def _directive(place: str, words: list[str]) -> dict[str, Any]:
    """Return the flags of one #SBATCH line. One with an option that only Slurm has is ignored, with a warning."""
    try:
        line = submit.make_context("submit", list(words), help_option_names=[])
    except click.NoSuchOption as unknown:
        follow.tell(f"{place} is ignored: wattherd has no option {unknown.option_name}")
        return {}
    except click.UsageError as error:
        raise UserError(f"{place}: {error.format_message()}") from None
    if line.params["command"]:
        raise UserError(f"{place}: {line.params['command'][0]!r} is not an option; put a value with spaces in quotes")
    given = (key for key in line.params if line.get_parameter_source(key) == ParameterSource.COMMANDLINE)
    return {key: line.params[key] for key in given if key != "command"}
