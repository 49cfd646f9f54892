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
from wattherd.jobs import follow, scripts
from wattherd.jobs.submission import Submission

SUBMIT_PATIENCE_SECONDS = 60
COUNT = click.IntRange(1)
_MEMORY_FLAGS = ("memory_mb", "memory_per_core", "memory_per_gpu")


class SubmitCommand(click.Command):
    """Takes the beginning of a long option for the whole, as sbatch does, if only one option begins so."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.NoSuchOption as unknown:
            given = unknown.option_name
            names = [
                name for param in self.params for name in (*param.opts, *param.secondary_opts) if name.startswith(given)
            ]
            if len(names) != 1 or not given.startswith("--"):
                raise
        at = next(place for place, word in enumerate(args) if word.partition("=")[0] == given)
        return self.parse_args(ctx, [*args[:at], names[0] + args[at].removeprefix(given), *args[at + 1 :]])


def _if_given(context: click.Context, option: click.Parameter, value: object) -> object:
    """Return None for a default, since a batch script is told only of the sizes that it has asked for."""
    return None if context.get_parameter_source(option.name or "") == ParameterSource.DEFAULT else value


@click.command(cls=SubmitCommand, context_settings={"allow_interspersed_args": False})
@click.option("-J", "--name", "--job-name", "name", default="", help="A name for lists.")
@click.option(
    "-c", "--cores", "--cpus-per-task", "cores", type=COUNT, default=1, callback=_if_given, help="Cores for each task."
)
@click.option("--mem", "--memory", "memory_mb", type=kinds.MEMORY, default=0, help="Memory for each task: 500M, 4G.")
@click.option("--resource", "--gres", "resources", type=kinds.RESOURCES, multiple=True, help="gpu=1, fpga=1.")
@click.option("-G", "--gpus", type=kinds.GPUS, help="GPUs for each task: 2, a100:2.")
@click.option("-n", "--ntasks", type=COUNT, help="Processes for srun or mpirun to start, each with --cores.")
@click.option("-N", "--nodes", "node_count", type=kinds.NODE_COUNT, help="Run on so many nodes at once, as for MPI.")
@click.option("--ntasks-per-node", "--tasks-per-node", "ntasks_per_node", type=COUNT, help="Processes on each node.")
@click.option("--ntasks-per-gpu", type=COUNT, hidden=True)
@click.option("--cpus-per-gpu", "cores_per_gpu", type=COUNT, hidden=True)
@click.option("--mem-per-cpu", "memory_per_core", type=kinds.MEMORY, hidden=True)
@click.option("--mem-per-gpu", "memory_per_gpu", type=kinds.MEMORY, hidden=True)
@click.option("--gpus-per-node", type=kinds.GPUS, hidden=True)
@click.option("--gpus-per-task", type=kinds.GPUS, hidden=True)
@click.option("-A", "--account", help="The grant or project that the job is counted to.")
@click.option("-p", "--partition", help="For Slurm. The built-in engine keeps it as a label.")
@click.option("-q", "--qos", help="For Slurm, or a label. The name of a tier also sets that tier.")
@click.option("--comment", hidden=True)
@click.option("--mincpus", "min_cores", type=COUNT, hidden=True)
@click.option("--time-min", type=kinds.TIME_LIMIT, hidden=True, expose_value=False)
@click.option("--get-user-env", is_flag=True, hidden=True, expose_value=False)
@click.option("--wckey", hidden=True, expose_value=False)
@click.option("--nice", type=int, hidden=True)
@click.option("--arch", default="", help="Run only on this architecture: x86_64, aarch64.")
@click.option("-w", "--nodelist", "nodes", default="", help="Run only on these nodes: pc[01-04].")
@click.option("-x", "--exclude", default="", help="Run on any nodes but these.")
@click.option("--exclusive", is_flag=True, help="Each task has a node to itself.")
@click.option("--priority", type=int, default=0, help="Among your own jobs, the highest goes first.")
@click.option("--tier", type=kinds.TIER, help="Whose nodes give way first when power is short.")
@click.option("--retries", type=click.IntRange(0), default=0, help="Run a failed task again. A move uses none.")
@click.option("-t", "--time", "time_limit", type=kinds.TIME_LIMIT, help="A task's most run time: 90s, 2h, 1:30:00.")
@click.option("--signal", "warning", type=kinds.SIGNAL, help="A signal before the time limit or a stop: TERM@120.")
@click.option("--deadline", type=kinds.DEADLINE, help="Run in the cheapest or cleanest hours before then: 8h, 07:00.")
@click.option("--expect", "expected_seconds", type=kinds.TIME, help="A task's likely run time, for planning.")
@click.option("-a", "--array", type=kinds.ARRAY, help="One task for each number: 1-100, 0-30:5, 1-100%4.")
@click.option("--lines", metavar="FILE", help="One task for each line. With no command, each line is a command.")
@click.option("--each", metavar="FILES", multiple=True, help="One task for each file of a folder or a quoted pattern.")
@click.option("--units", type=click.IntRange(1), help="Divisible work: each task gets a range of so many units.")
@click.option("--at-once", type=click.IntRange(1), help="The most tasks that may run together.")
@click.option("-d", "--dependency", "after", type=kinds.DEPENDENCIES, multiple=True, help="afterok:12, aftercorr:12.")
@click.option("-b", "--begin", type=kinds.BEGIN, help="Start no earlier than this: now+2hours, 18:00.")
@click.option("-H", "--hold", is_flag=True, help="Do not start until wattherd release.")
@click.option("--requeue/--no-requeue", default=True, help="Whether a task starts again after its node has stopped.")
@click.option("--mail-type", "mail_types", type=kinds.MAIL_TYPES, help="When to send mail: BEGIN, END, FAIL, ALL.")
@click.option("--mail-user", metavar="ADDRESS", help="Where that mail goes.")
@click.option("--kill-on-invalid-dep", type=click.Choice(["yes"]), hidden=True, expose_value=False)
@click.option("--checkpoint", is_flag=True, help="The command saves its state on SIGUSR1, so that it can move.")
@click.option("--resumes", is_flag=True, help="The command saves at SIGTERM, and goes on from its own files.")
@click.option("--checkpoint-every", "checkpoint_seconds", type=kinds.TIME, help="Run time between checkpoints: 10m.")
@click.option("--prepare", metavar="TEXT", default="", help="A shell line to run first, and not again after a move.")
@click.option("--cloud", is_flag=True, help="It may run in the cloud when the building has no power for it.")
@click.option(
    "--send", "send_files", metavar="FILES", multiple=True, help="Run in an empty folder on the node, with these files."
)
@click.option("--fetch", metavar="PATTERN", multiple=True, help="Files to bring back from there; wait gets them.")
@click.option("-D", "--chdir", "folder", help="Run in this folder rather than the current one.")
@click.option("-o", "--output", "stdout", metavar="FILE", help="Print to a file, such as %x-%j.out, not to the log.")
@click.option("-e", "--error", "stderr", metavar="FILE", help="Print errors to a file of their own.")
@click.option("-i", "--input", "stdin", metavar="FILE", hidden=True)
@click.option("--open-mode", type=click.Choice(["append", "truncate"]), hidden=True)
@click.option("--export", multiple=True, metavar="NAME=VALUE", help="Add to the environment; NONE starts it empty.")
@click.option("--wrap", metavar="TEXT", help="A shell command line, in place of COMMAND.")
@click.option("-W", "--wait", is_flag=True, help="Then wait for the job, and exit with its status.")
@click.option("-f", "--follow", "following", is_flag=True, help="Like --wait, and print the job's output as it comes.")
@click.option("--parsable", is_flag=True, hidden=True, expose_value=False)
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
    if given["command"] and (script := scripts.script(given["command"][0])):
        given = with_script(context, given, script)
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


def with_script(context: click.Context, given: dict[str, Any], script: scripts.Script) -> dict[str, Any]:
    """Return the flags with the script's own added, for each one that the command line does not give."""
    name = given["command"][0]
    merged = {**given, "command": (*script.command, *given["command"][1:]), "name": given["name"] or Path(name).name}
    merged["script"] = script.copy
    gives_memory = any(context.get_parameter_source(key) == ParameterSource.COMMANDLINE for key in _MEMORY_FLAGS)
    for place, words in script.directives:
        for key, value in _directive(context.command, place, words).items():
            is_given = context.get_parameter_source(key) == ParameterSource.COMMANDLINE
            if not (is_given or (gives_memory and key in _MEMORY_FLAGS)):
                merged[key] = merged[key] + value if type(value) is tuple else value
    is_sent = (merged["send_files"] or merged["fetch"]) and not os.path.isabs(name) and ".." not in Path(name).parts
    if is_sent and os.path.isfile(name):
        merged["send_files"] += (name,)
    return merged


def _directive(command: click.Command, place: str, words: list[str]) -> dict[str, Any]:
    """Return the flags of one #SBATCH line."""
    try:
        line = command.make_context("submit", list(words), help_option_names=[])
    except click.NoSuchOption as unknown:
        cure = "remove it, or begin its line with ##SBATCH"
        raise UserError(f"{place}: wattherd has no option {unknown.option_name}; {cure}") from None
    except click.UsageError as error:
        raise UserError(f"{place}: {error.format_message()}") from None
    if line.params["command"]:
        raise UserError(f"{place}: {line.params['command'][0]!r} is not an option; put a value with spaces in quotes")
    given = (key for key in line.params if line.get_parameter_source(key) == ParameterSource.COMMANDLINE)
    return {key: line.params[key] for key in given if key != "command"}
