"""The manual's pages, taken apart into prose, code blocks and commands."""

import re
import shlex
import textwrap
from functools import cache

import click

from tests.helpers import ROOT
from wattherd.cli import wattherd

PAGES = [
    "README.md",
    "firmware/README.md",
    *sorted(str(path.relative_to(ROOT)) for f in ("docs", "hardware") for path in ROOT.glob(f"{f}/*.md")),
]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
SUBSTITUTION = re.compile(r"\$\((wattherd [^)]*)\)")


@cache
def text(page):
    """A whole page or, for a name such as "docs/guides.md#install", one of its main sections."""
    path, _, wanted = page.partition("#")
    whole = (ROOT / path).read_text(encoding="utf-8")
    return sections(whole)[wanted] if wanted else whole


def sections(whole):
    return {anchor(part.partition("\n")[0]): part for part in re.split(r"^## ", whole, flags=re.MULTILINE)[1:]}


def prose(page):
    return FENCE.sub("", text(page))


def blocks(page, *languages):
    return [textwrap.dedent(body) for language, body in FENCE.findall(text(page)) if language in languages]


def spans(page):
    """What stands between backticks in the prose."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", prose(page)))


def anchor(heading):
    """As GitHub makes it."""
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def anchors(page):
    return [anchor(heading) for heading in re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)]


def calls_in(line):
    """The arguments of each call of wattherd in a line of shell, wherever in a pipeline or a `$(…)` it stands."""
    found = [call for inner in SUBSTITUTION.findall(line) for call in calls_in(inner)]
    lexer = shlex.shlex(SUBSTITUTION.sub("", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in [*lexer, ";"]:
        if word.strip(lexer.punctuation_chars):
            words.append(word)
            continue
        while words and (words[0] == "sudo" or re.match(r"\w+=", words[0])):
            del words[0]
        if words and words[0].rpartition("/")[2] == "wattherd":
            found.append(words[1:])
        words = []
    return found


def calls(page):
    """Every call of wattherd in the page's blocks of shell, in order."""
    script = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    typed = [line[2:] for block in blocks(page, "console") for line in block.splitlines() if line.startswith("$ ")]
    return [call for line in script + typed for call in calls_in(line)]


@cache
def commands():
    """Every command and group by its name, such as "board flash"."""
    found = {name: wattherd.get_command(None, name) for name in wattherd.list_commands(None)}
    groups = {name: group for name, group in found.items() if isinstance(group, click.Group)}
    return found | {f"{name} {inner}": each for name, group in groups.items() for inner, each in group.commands.items()}


def split(call):
    """A call's command name and the rest."""
    length = 2 if " ".join(call[:2]) in commands() else 1
    return " ".join(call[:length]), call[length:]


def options(command):
    return [each for each in command.params if isinstance(each, click.Option)]


def spellings(*options):
    return {spelling for option in options for spelling in option.opts + option.secondary_opts}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(--[a-z][a-z-]*|-[A-Za-z])(?![\w-])", text))
