"""`wattherd cap`: power limits on this one machine."""

import contextlib
import json
import math
import signal
import sys
import time
import tomllib
from collections.abc import Callable, Iterator

import click
from rich.live import Live

from wattherd.cap import view
from wattherd.cap.follow import TURN_SECONDS, CapState, follow
from wattherd.cli.job_values import Parsed
from wattherd.cli.options import json_option
from wattherd.common.json_values import to_json_value
from wattherd.site.units import parse_power

ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
LOG_SECONDS = 10.0


def _meter_key(text: str) -> tuple[str, object]:
    """Parse KEY=VALUE. The value is read as in a site file, where text needs no quotes here."""
    key, has_value, value = text.partition("=")
    if not has_value:
        raise ValueError("is not a meter's key and its value; write it as driver=shelly")
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    return key.strip(), value


@click.command()
@click.option("--watts", type=Parsed("watts", parse_power), help="The budget, or with --meter that meter's limit.")
@click.option("--meter", "url", metavar="URL", help="Follow this meter, which measures the machine and all beside it.")
@click.option("--surplus", is_flag=True, help="Use only what the meter would export, as from solar panels.")
@click.option("--set", "keys", type=Parsed("key=value", _meter_key), multiple=True, help="A key of the meter's.")
@json_option
def cap(
    watts: float | None, url: str | None, surplus: bool, keys: tuple[tuple[str, object], ...], as_json: bool
) -> None:
    """Hold this machine's cards and processors to a budget, until Ctrl-C puts their limits back.

    It needs root, and no host or site file.

    \b
        wattherd cap --watts 600
        wattherd cap --watts 3.5kW --meter http://192.168.1.20 --set driver=shelly
        wattherd cap --surplus --meter http://192.168.1.21 --set driver=homewizard
    """
    if surplus == (watts is not None):
        raise click.UsageError("give either --watts or --surplus, as in: wattherd cap --watts 600")
    meter: dict[str, object] | None = None
    if url or keys:
        driver = "mqtt" if url and url.startswith("mqtt") else "http"
        meter = {"driver": driver, **({"url": url} if url else {}), **dict(keys)}
    elif surplus:
        raise click.UsageError("--surplus needs the meter at the grid connection; add --meter URL")
    watched = {number for number in ENDING if signal.getsignal(number) != signal.SIG_IGN}  # as under nohup
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    with contextlib.closing(follow(watts or 0.0, meter)) as states, _display(as_json) as show:
        for state in states:
            show(state)
            if signal.sigtimedwait(watched, TURN_SECONDS):
                break


@contextlib.contextmanager
def _display(as_json: bool) -> Iterator[Callable[[CapState], None]]:
    if as_json:
        yield lambda state: click.echo(json.dumps(to_json_value(state)))
    elif sys.stdout.isatty():
        with Live(auto_refresh=False, transient=True) as live:
            yield lambda state: live.update(view.screen(state), refresh=True)
    else:
        logged_at = -math.inf

        def log(state: CapState) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at >= LOG_SECONDS:
                logged_at = time.monotonic()
                click.echo(view.log_line(state))

        yield log
