"""The `demo` command."""

import contextlib
import signal
import sys

import click

from wattherd.cli.options import json_option, print_json


@click.command()
@click.option(
    "--seconds",
    type=click.IntRange(5, 3600),
    default=120,
    show_default=True,
    help="How long to play. With less than 120, the day is cut short.",
)
@click.option("--listen", default="127.0.0.1:0", metavar="HOST:PORT", help="Where the page is. [default: a free port]")
@click.option("--no-browser", is_flag=True, help="Do not open the page.")
@json_option
def demo(seconds: int, listen: str, no_browser: bool, as_json: bool) -> None:
    """Run a whole site on this machine: an office day in two minutes, with real jobs.

    Twelve local nodes compute π in the power that a generated office leaves. Nothing is switched but their processes.

    Example: wattherd demo
    """
    from rich.console import Console

    from wattherd.demo import play, view

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    watched = sys.stdout.isatty() and not as_json
    console = Console(stderr=as_json, markup=False, highlight=False, soft_wrap=not watched)
    console.print("An office day, 06:00 to 20:00. Twelve nodes compute π in what it leaves of 6 kW.")
    with play.day(seconds, listen) as day:
        if watched:
            if not no_browser:
                play.open_browser(day.link())
            day.show(console, day.link())
        else:
            console.print(f"The web page: {day.link()}")
            day.print_hours(console)
        result = day.finish()
        if as_json:
            print_json(result._asdict())
        else:
            console.print(f"\n{view.describe_result(result)}")
        if watched and sys.stdin.isatty():
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                input(f"\nThe page stays up at {day.url}. Press Enter to end the demo. ")
