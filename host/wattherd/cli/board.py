"""The commands `wattherd board …`, with which a technician flashes, checks and emulates boards."""

import datetime
import json
import math
import os
import select
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from wattherd.boards import usb
from wattherd.boards.admin import BoardAdmin, open_admin
from wattherd.boards.check import CheckStep, await_settled, describe_fault, diagnose
from wattherd.boards.emulate import EmulatedBoard, emulated
from wattherd.boards.flash import FlashRequest, flash
from wattherd.boards.session import printable
from wattherd.boards.tables import describe_setup
from wattherd.cli.options import json_option, print_json, together
from wattherd.client.http import HostRefused, HostUnreachable
from wattherd.common.formatting import power
from wattherd.errors import UserError
from wattherd.model.interfaces import BoardHealth
from wattherd.site.boards import ipv4_address
from wattherd.site.units import parse_power
from wattherd_firmware.pins import BOARDS

FOLLOW_SECONDS = 1.0
CHECK_SECONDS = 12.0
MARKS = {True: ("ok", "green"), False: ("FAILED", "red"), None: ("-", None)}


def _address(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    try:
        return text and ipv4_address(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


PATH = click.Path(path_type=Path)
common = together(
    click.argument("name"),
    click.option("--site", "site_path", type=PATH, help="Work from this site file, while no host runs."),
    click.option("--data", type=PATH, envvar="WATTHERD_DATA", help="The host's data folder, which holds the keys."),
    json_option,
)
port_option = click.option("--port", help="The board's serial port, if it is not found by itself.")
host_option = click.option("--host", callback=_address, help="The address at which the board reaches the host.")
on_usb = together(click.option("--usb", "by_usb", is_flag=True, help="Ask the board on USB."), port_option)
writing = together(
    port_option,
    host_option,
    click.option("--model", type=click.Choice(list(BOARDS)), help="The model that the board is wired like."),
    click.option("--wait", type=click.IntRange(0, 3600), default=60, show_default=True, help="Seconds to wait for it."),
)


@click.group()
def board() -> None:
    """Flash, check and replace the boards that read meters and switch nodes."""


@board.command("flash")
@common
@writing
def flash_command(**options: Any) -> None:
    """Put the firmware and its configuration on the board on USB, and wait to hear it.

    If it is interrupted, run it again.

    \b
        wattherd board flash rack1
    """
    _write(**options)


@board.command()
@common
@writing
def replace(**options: Any) -> None:
    """Flash the board on USB in place of a dead one, and revoke the old one's key.

    \b
        wattherd board replace rack1
    """
    _write(**options, replace=True)


@board.command()
@common
def revoke(name: str, site_path: Path | None, data: Path | None, as_json: bool) -> None:
    """Revoke the key of a board that is lost."""
    with open_admin(site_path, data) as admin:
        admin.revoke(name)
    if as_json:
        print_json({"board": name, "revoked": True})
    else:
        click.echo(f"The key of {name} is revoked. Its nodes cannot be switched until a board is flashed as {name}.")


@board.command()
@common
@click.option("--write", is_flag=True, help="Write it to the board on USB, as after a change of address.")
@writing
def config(write: bool, **options: Any) -> None:
    """Show a board's addresses, meters and nodes, and the bands that it holds when alone.

    \b
        wattherd board config rack1
        wattherd board config rack1 --write --host 192.168.1.10
    """
    if write:
        _write(**options, firmware=False)
        return
    if any(options[name] for name in ("port", "host", "model")):
        raise UserError("--port, --host and --model are for writing to a board; add --write")
    with open_admin(options["site_path"], options["data"]) as admin:
        setup = admin.setup(options["name"])
    if options["as_json"]:
        print_json(setup)
    else:
        click.echo("\n".join(describe_setup(setup)))


def _write(name: str, site_path: Path | None, data: Path | None, as_json: bool, wait: int, **request: Any) -> None:
    def say(text: str) -> None:
        click.echo(text, err=as_json)

    steps: list[CheckStep] = []
    with open_admin(site_path, data) as admin:
        done = flash(admin, FlashRequest(name, **request), say)
        restarted = time.monotonic()
        if done.revoked:
            say(f"The key of the board that was {name} before is revoked.")
        if wait:
            say(f"Waiting for {name} to reach the host at {done.host}…" if done.host else f"Waiting for {name}…")
            steps = await_settled(lambda: _since_restart(admin, name, done.port, restarted), wait)
    _report(steps, as_json, done._asdict())


def _health(admin: BoardAdmin, name: str) -> BoardHealth | UserError:
    try:
        return admin.health(name)
    except HostUnreachable as error:
        return error


def _since_restart(admin: BoardAdmin, name: str, port: str, restarted: float) -> list[CheckStep]:
    """Check the board, ignoring what the host heard before the flash. Until it hears more, ask on USB."""
    health = _health(admin, name)
    if isinstance(health, BoardHealth):
        if health.detail.get("up_seconds", math.inf) + (health.silent_seconds or 0) < time.monotonic() - restarted + 1:
            return diagnose(health)
        health = health._replace(silent_seconds=None)
    try:
        status = usb.ask_status(port, FOLLOW_SECONDS)
    except UserError:
        return [step._replace(may_change=True) for step in diagnose(health)]
    return diagnose(health, status)


def _report(steps: Sequence[CheckStep], as_json: bool, more: Mapping[str, Any]) -> None:
    failed = any(step.ok is False for step in steps)
    if as_json:
        print_json({**more, "ok": not failed, "steps": [{"name": s.name, "ok": s.ok, "text": s.text} for s in steps]})
    for step in () if as_json else steps:
        mark, colour = MARKS[step.ok]
        click.echo(f"{click.style(f'{mark:>6}', fg=colour)}  {step.name}: {step.text}")
    if failed:
        sys.exit(1)


def _usb_status(name: str, port: str | None) -> dict[str, Any]:
    status = usb.ask_status(port or usb.find_port())
    if status.get("name", name) != name:
        raise UserError(f"the board on USB is {printable(status['name'])}, not {name}; plug in the right one")
    return status


@board.command()
@common
@on_usb
def check(name: str, site_path: Path | None, data: Path | None, as_json: bool, by_usb: bool, port: str | None) -> None:
    """Try the link, address, host, key, each meter and each node, and name the cause of a failure.

    Exits with 1 if a step fails.

    \b
        wattherd board check rack1
        wattherd board check rack1 --usb
    """

    def look() -> list[CheckStep]:
        if not (by_usb or port):
            return diagnose(admin.health(name))
        status = _usb_status(name, port)
        try:
            return diagnose(_health(admin, name), status)
        except HostRefused as refusal:
            return diagnose(refusal, status)

    with open_admin(site_path, data) as admin:
        steps = await_settled(look, CHECK_SECONDS)
    _report(steps, as_json, {"board": name})


def _lines_of(status: Mapping[str, Any]) -> list[tuple[float, str]]:
    """Return a status' log lines, dated by this machine's clock, since no host may have told the board the time."""
    return [(time.time() - (status["clock"] - when) / 1000, printable(text)) for _, when, text in status.get("log", ())]


def _print_lines(lines: Sequence[tuple[float, str]], as_json: bool) -> None:
    for when, text in lines:
        if as_json:
            click.echo(json.dumps({"time": when, "text": text}))
        else:
            click.echo(f"{datetime.datetime.fromtimestamp(when):%Y-%m-%d %H:%M:%S}  {printable(text)}")


class _LogTail:
    """Picks from a board's status the log lines that it had not told before."""

    def __init__(self) -> None:
        self._last = self._up = 0

    def __call__(self, status: Mapping[str, Any]) -> list[tuple[float, str]]:
        if "fault" in status:
            raise UserError(f"the board does not run: {describe_fault(status)}")
        last = self._last if status["up"] >= self._up else 0
        self._last, self._up = max((line[0] for line in status["log"]), default=0), status["up"]
        return _lines_of({**status, "log": [line for line in status["log"] if line[0] > last]})


@board.command()
@common
@on_usb
@click.option("-n", "--lines", type=click.IntRange(1), default=50, show_default=True, help="How many of the last.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing new lines; with --json, one object a line.")
def log(name: str, site_path: Path | None, data: Path | None, as_json: bool, **options: Any) -> None:
    """Print what a board has logged: boots, link, meters' failures, wakes and stops.

    \b
        wattherd board log rack1 --follow
    """
    tail, seen = _LogTail(), set[tuple[float, str]]()

    def new_lines() -> list[tuple[float, str]]:
        if options["by_usb"] or options["port"]:
            return tail(_usb_status(name, options["port"]))
        lines = [line for line in admin.log(name) if line not in seen]
        seen.update(lines)
        return lines

    with open_admin(site_path, data) as admin:
        lines = new_lines()[-options["lines"] :]
        if as_json and not options["follow"]:
            print_json([{"time": when, "text": text} for when, text in lines])
            return
        if not lines:
            click.echo(f"The host has had no log from {name}; see wattherd board check {name}.", err=True)
        _print_lines(lines, as_json)
        while options["follow"]:
            time.sleep(FOLLOW_SECONDS)
            _print_lines(new_lines(), as_json)


def _watts(text: str) -> tuple[str | None, float]:
    meter, _, number = text.strip().rpartition("=")
    try:
        return meter.strip() or None, parse_power(number, negative=True, min_without_unit=0)
    except ValueError as error:
        raise UserError(f"the load {error}; for one meter, write it as mains=1500") from None


@board.command()
@common
@host_option
@click.option("--watts", multiple=True, metavar="[METER=]W", help="What the pretend meters show.  [default: 500]")
@click.option("--serial", multiple=True, metavar="SOCKET=DEVICE", help="A real serial port for a socket's meters.")
def emulate(name: str, site_path: Path | None, data: Path | None, as_json: bool, **options: Any) -> None:
    """Run the real firmware on this machine, with pretend meters, until Ctrl-C.

    Type a number to change the load. Its wake packets and stop messages are real.

    \b
        wattherd board emulate rack1 --watts 800
        wattherd board emulate rack1 --serial rs485=/dev/ttyUSB0
    """
    watts = {None: 500.0} | dict(map(_watts, options["watts"]))
    devices = {socket: device for socket, _, device in (pair.partition("=") for pair in options["serial"])}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_admin(site_path, data) as admin, emulated(admin, name, watts, devices, options["host"]) as running:
        click.echo(f"{name} runs under {running.interpreter}. Type watts to change the load; Ctrl-C ends it.", err=True)
        try:
            _run_interactively(running, as_json)
        except KeyboardInterrupt:
            return


def _run_interactively(running: EmulatedBoard, as_json: bool) -> None:
    tail, keyboard = _LogTail(), [sys.stdin]
    while True:
        _print_lines(tail(running.status()), as_json)
        if not select.select(keyboard, [], [], FOLLOW_SECONDS / 2)[0]:
            continue
        typed = os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
        keyboard = keyboard if typed else []
        for line in filter(str.strip, typed.splitlines()):
            try:
                meter, watts = _watts(line)
                running.show(meter, watts)
                click.echo(f"{meter or 'Every pretend meter'} shows {power(watts)}.", err=True)
            except UserError as error:
                click.echo(f"Error: {error}", err=True)
