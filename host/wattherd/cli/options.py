"""Options and output that several commands share."""

import contextlib
import json
import signal
from collections.abc import Callable
from pathlib import Path

import click

from wattherd.common.formatting import one_line
from wattherd.errors import UserError

Command = Callable[..., None]
site_option = click.option(
    "--site",
    "site_path",
    type=click.Path(path_type=Path),
    default="site.toml",
    envvar="WATTHERD_SITE",
    show_default=True,
    help="The site file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Go ahead without asking.")


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Return one decorator for several options. The help lists them in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def ending_signals() -> set[signal.Signals]:
    """Return the signals by which a person ends a command, less those that are ignored, as under nohup."""
    numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
    return {number for number in numbers if signal.getsignal(number) != signal.SIG_IGN}


def key_and_value(text: str) -> tuple[str, object]:
    """Parse KEY=VALUE as a site file would. A value that is not TOML is text, so that it needs no quotes."""
    import tomllib  # few commands need it

    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError("is not a key and its value; write KEY=VALUE")
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    return key.strip(), value.strip()


def print_json(result: object) -> None:
    click.echo(json.dumps(result, indent=2, allow_nan=False))


def confirm(question: str, yes: bool) -> None:
    """Ask before a change, unless `--yes` was given. Raise UserError if the answer is no, or if nobody answers."""
    try:
        if not (yes or click.confirm(question, err=True)):
            raise UserError("nothing was changed")
    except click.Abort:
        click.echo(err=True)
        raise UserError("no answer came, and nothing was changed; in a script, add --yes") from None


def say(text: str) -> None:
    """Tell the person at the keyboard something that is no part of the result."""
    click.echo("\n".join(map(one_line, text.split("\n"))), err=True)
