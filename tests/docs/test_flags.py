"""Commands and flags: each has help and is in the manual, and each that the manual names exists."""

import re

import click
import pytest

from tests.docs import manual
from tests.helpers import ROOT
from wattherd.cli import wattherd

INDEX = "docs/reference.md#commands"
LEAVES = [name for name, command in manual.commands().items() if not isinstance(command, click.Group)]
EVERYWHERE = {"--site", "--data", "--json"}
SBATCH = {"--nice", "--constraint", "--hint", "--tmp", "--test-only"}
"""Slurm's own, which the manual names by themselves."""


def pages_by_command():
    rows = [line.split("|")[2:4] for line in manual.prose(INDEX).splitlines() if ".md" in line and line.startswith("|")]
    return {
        name: [f"docs/{page}" for page in re.findall(r"\(([\w-]+\.md)", pages)]
        for names, pages in rows
        for name in re.findall(r"`([a-z ]+)`", names)
    }


def test_the_index_has_every_command_and_no_other():
    assert sorted(pages_by_command()) == sorted(LEAVES)


@pytest.mark.parametrize("name", manual.commands())
def test_a_command_and_each_of_its_flags_has_help(name):
    command = manual.commands()[name]
    assert command.help
    assert [option.opts for option in manual.options(command) if not (option.help or option.hidden)] == []


@pytest.mark.parametrize("name", LEAVES)
def test_a_command_and_each_of_its_flags_is_on_its_page(name):
    text = "".join(map(manual.text, pages_by_command()[name]))
    assert f"wattherd {name}" in text or f"`{name}" in text
    named = manual.flags_in(text) | EVERYWHERE
    shown = [option for option in manual.options(manual.commands()[name]) if not option.hidden]
    assert [option.opts for option in shown if named.isdisjoint(manual.spellings(option))] == []


@pytest.mark.parametrize("page", manual.PAGES)
def test_a_command_in_the_prose_exists_and_takes_those_flags(page):
    for span in manual.spans(page):
        for call in re.findall(r"(?:^|\()wattherd ([a-z].*)", span):
            name, rest = manual.split(call.rstrip(')"').split())
            assert name in manual.commands(), span
            command = manual.commands()[name]
            assert not (rest and isinstance(command, click.Group)), span
            own = " ".join(rest).partition("-- ")[0]
            assert manual.flags_in(own) <= manual.spellings(*manual.options(command)) | {"--help"}, span


@pytest.mark.parametrize("page", manual.PAGES)
def test_a_flag_by_itself_exists(page):
    ours = manual.spellings(*(o for each in [wattherd, *manual.commands().values()] for o in manual.options(each)))
    scripts = [*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("tests/**/__main__.py")] if "benchmarks" in page else []
    known = ours | SBATCH | manual.flags_in("".join(script.read_text() for script in scripts))
    assert manual.flags_in(" ".join(span for span in manual.spans(page) if span.startswith("-"))) - known == set()


@pytest.mark.parametrize("name", LEAVES)
def test_the_examples_in_a_commands_help_take_only_its_flags(name):
    for example in re.findall(r"(?:Example: |^ +)(wattherd .*)", manual.commands()[name].help, re.MULTILINE):
        for call in manual.calls_in(example):
            called, rest = manual.split(call)
            command = manual.commands()[called]
            command.make_parser(click.Context(command, **command.context_settings)).parse_args(rest)
