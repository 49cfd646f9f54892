"""The record of every command, with its flags and arguments."""

import json
from unittest import mock

import click

from tests.released.record_files import REQUIRED
from wattherd.cli import main


def describe_commands():
    with mock.patch.object(click.Command, "main", autospec=True) as run:
        main()
    return dict(_walk("wattherd", run.call_args.args[0]))


def _walk(name, command):
    context = click.Context(command, **command.context_settings)
    parameters = command.get_params(context)
    arguments = [each for each in parameters if isinstance(each, click.Argument)]
    items = {f"argument {place}": _facts(each) for place, each in enumerate(arguments, 1)}
    for option in (each for each in parameters if isinstance(each, click.Option)):
        if "--help" not in option.opts or name == "wattherd":
            items |= {spelling: _facts(option) for spelling in option.opts + option.secondary_opts}
    yield name, items
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _walk(f"{name} {child}", command.get_command(context, child))


def _facts(parameter):
    info = parameter.to_info_dict()
    facts = {"flag" if info.get("is_flag") else f"takes {'many' if info['nargs'] < 0 else info['nargs']}"}
    facts.update(map(json.dumps, info["type"].get("choices", ())))
    if info["required"]:
        facts.add(REQUIRED)
    if info["multiple"]:
        facts.add("repeats")
    if info["envvar"]:
        facts.add(f"from ${info['envvar']}")
    if info["default"] is not None and info["default"] is not False:
        facts.add(f"default {json.dumps(info['default'], default=str)}")
    return facts
