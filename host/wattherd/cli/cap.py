"""`wattherd cap`: power limits on this one machine."""

import contextlib
import functools
import json
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator

import click
from rich.live import Live

from wattherd.cap import view
from wattherd.cap.budget import METER, one_node_site
from wattherd.cap.follow import TURN_SECONDS, CapState, follow
from wattherd.cli.job_values import Parsed
from wattherd.cli.options import ending_signals, json_option, key_and_value
from wattherd.common.formatting import one_line
from wattherd.common.json_values import to_json_value
from wattherd.errors import UserError
from wattherd.meters.discovery.address import find_meter
from wattherd.meters.discovery.search import Search
from wattherd.site.units import parse_power

LOG_SECONDS = 10.0


@click.command()
@click.option("--watts", type=Parsed("watts", parse_power), help="The budget, or with --meter that meter's limit.")
@click.option("--meter", "address", metavar="URL", help="Follow this meter, which measures the machine and the rest.")
@click.option("--surplus", is_flag=True, help="Use only what the meter would export, as from solar panels.")
@click.option("--field", help="Where the watts are in the meter's JSON.")
@click.option("--unit", type=click.Choice(["W", "kW"]), help="The unit of that number.")
@click.option(
    "--set", "keys", type=Parsed("key=value", key_and_value), multiple=True, help="Another key of the meter's."
)
@json_option
def cap(
    watts: float | None,
    address: str | None,
    surplus: bool,
    field: str | None,
    unit: str | None,
    keys: tuple[tuple[str, object], ...],
    as_json: bool,
) -> None:
    """Hold this machine's cards and processors to a budget, until Ctrl-C puts their limits back.

    It needs root, and no host or site file.

    \b
        wattherd cap --watts 600
        wattherd cap --watts 3.5kW --meter http://192.168.1.20
        wattherd cap --surplus --meter http://192.168.1.21
    """
    if surplus == (watts is not None):
        raise click.UsageError("give either --watts or --surplus, as in: wattherd cap --watts 600")
    stated = {key: value for key, value in (("field", field), ("unit", unit), *keys) if value is not None}
    if not address and (surplus or stated):
        raise click.UsageError("--surplus and a meter's keys need the meter; add --meter URL")
    meter = _find_meter(address, stated) if address else None
    received: list[int] = []
    for number in ending_signals():
        signal.signal(number, lambda number, _: received.append(number))
    with contextlib.closing(follow(watts or 0.0, meter)) as states, _display(as_json) as show:
        for state in states:
            show(state)
            time.sleep(TURN_SECONDS)
            if received:
                break


def _find_meter(address: str, stated: dict[str, object]) -> dict[str, object]:
    """Return the meter's keys. Unless its driver is stated, it is recognised as by `wattherd meter add`."""

    def distrust(server: str, fingerprint: str) -> None:
        raise UserError(f"{server} has a certificate of its own; to trust it, add --set fingerprint={fingerprint}")

    if "driver" in stated:
        return {"url": address, **stated}
    say = functools.partial(click.echo, err=True)
    search = Search(one_node_site(0, 1, {}), {**stated, "name": METER, "measures": "office"}, say, distrust)
    search.spec()
    found = find_meter(address, search)
    say(" ".join([f"Found {one_line(found.title)} at {address}.", *found.notes]))
    return {**found.keys, **stated}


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
