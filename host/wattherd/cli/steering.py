"""The commands that steer jobs once they are accepted."""

from collections.abc import Mapping
from typing import Any

import click
from click.core import ParameterSource

from wattherd.cli import job_values as kinds
from wattherd.cli.options import json_option, print_json
from wattherd.client.jobs import JobClient
from wattherd.common.formatting import count

ids_argument = click.argument("ids", metavar="ID...", type=kinds.ID, nargs=-1, required=True)


@click.command()
@ids_argument
@json_option
def hold(ids: tuple[str, ...], as_json: bool) -> None:
    """Keep jobs from starting until they are released. Tasks that run already go on."""
    _change(ids, {"hold": True}, "is held", as_json)


@click.command()
@ids_argument
@json_option
def release(ids: tuple[str, ...], as_json: bool) -> None:
    """Let held jobs start."""
    _change(ids, {"hold": False}, "is released", as_json)


@click.command()
@ids_argument
@click.option("-J", "--name", help="A name for lists.")
@click.option("-A", "--account", help="The grant or project that the job is counted to.")
@click.option("--priority", type=int, help="Among your own jobs, the highest goes first.")
@click.option("--tier", type=kinds.TIER, help="Whose nodes give way first when power is short, also while it runs.")
@click.option("-t", "--time", "time_limit", type=kinds.TIME_LIMIT, help="A task's most run time, also while it runs.")
@click.option("-c", "--cores", type=click.IntRange(1), help="Cores for each task, while none runs.")
@click.option("--mem", "memory_mb", type=kinds.MEMORY, help="Memory for each task, while none runs.")
@click.option("--at-once", type=click.IntRange(0), help="The most tasks that may run together; 0 for no bound.")
@click.option("-b", "--begin", type=kinds.BEGIN, help="Start no earlier than this: now, now+2hours, 18:00.")
@json_option
@click.pass_context
def update(context: click.Context, /, ids: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Change the options of jobs that have not ended.

    Example: wattherd update 12 --time 4h --at-once 20
    """
    given = (name for name in flags if context.get_parameter_source(name) == ParameterSource.COMMANDLINE)
    if not (changes := {name: flags[name] for name in given}):
        raise click.UsageError("name an option to change, such as --time 4h")
    _change(ids, changes, "is changed", as_json)


@click.command()
@click.argument("ids", metavar="ID...", type=kinds.ID, nargs=-1)
@click.option("--me", is_flag=True, help="Every job of yours that has ended with a failed task.")
@click.option("--running", is_flag=True, help="Also stop the tasks that run, and start them again.")
@json_option
def requeue(ids: tuple[str, ...], me: bool, running: bool, as_json: bool) -> None:
    """Run the failed tasks of jobs again, and what was cancelled because they had failed.

    Tasks that are done are left as they are. Of a job with no failed task, the cancelled ones run again.
    """
    if bool(ids) == me:
        raise click.UsageError("name the jobs to requeue, or give --me for all of yours that have failed")
    client = JobClient()
    wanted = list(ids) or sorted((job.id for job in client.jobs(["failed"], None, mine="true")), key=int)
    tasks = client.requeue(wanted, running)
    if as_json:
        print_json({"tasks": tasks})
        return
    for id, number in tasks.items():
        click.echo(f"Job {id}: {count(number, 'task')} will run again.")
    if not tasks:
        hint = "" if running else " To start running tasks again, give --running."
        click.echo(f"No task is to run again: none has failed, or what it depends on has failed too.{hint}")


def _change(ids: tuple[str, ...], changes: Mapping[str, object], outcome: str, as_json: bool) -> None:
    client, found = JobClient(), []
    for id in ids:
        found.append(client.update(id, changes)._asdict())
        if not as_json:
            click.echo(f"Job {id} {outcome}.")
    if as_json:
        print_json(found[0] if len(ids) == 1 else found)
