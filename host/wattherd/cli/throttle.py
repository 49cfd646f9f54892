"""`wattherd throttle`: sleep injection on one command, or on work that is running already."""

import os
import shutil
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

import click

from wattherd.cli.options import ending_signals
from wattherd.common.formatting import count
from wattherd.errors import UserError
from wattherd_scheduler.throttle import MECHANISMS, Throttle, ThrottleError, Tree
from wattherd_scheduler.throttle.attach import attached
from wattherd_scheduler.throttle.governor import Governor, why_not_held
from wattherd_scheduler.util.target_names import cgroup_name, unit_name

PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
FROM_THE_KERNEL = 0x80


class Duty(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    name = "share"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> float:
        text = str(value).strip().replace(",", ".")
        try:
            duty = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        except ValueError:
            duty = 0.0
        if not 0.001 <= duty <= 1:
            self.fail(f"{value!r} is not a share of time from 0.001 to 1; write it as 0.3 or 30%", param, ctx)
        return duty


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--duty", type=Duty(), required=True, help="The share of time for which it may run: 0.3 or 30%.")
@click.option("--low-priority", is_flag=True, help="Also give way to every other program.")
@click.option("--wait-all", is_flag=True, help="When the command ends, go on until all that it started has ended too.")
@click.option("--mechanism", type=click.Choice(MECHANISMS), help="[default: the first that can be had]")
@click.option("--pid", type=click.IntRange(1, 2**31 - 1), help="Hold this running process and its descendants.")
@click.option("--unit", "units", multiple=True, help="Hold this systemd unit: ollama.service.")
@click.option("--cgroup", "cgroups", multiple=True, help="Hold this cgroup or container: /render, docker:NAME.")
@click.argument("command", nargs=-1)
def throttle(
    duty: float,
    low_priority: bool,
    wait_all: bool,
    mechanism: str | None,
    pid: int | None,
    units: tuple[str, ...],
    cgroups: tuple[str, ...],
    command: tuple[str, ...],
) -> None:
    """Let a command and all its children run for only a share of the time.

    The command keeps the terminal, gets the signals, and gives the exit status. Work that is running already is held
    until Ctrl-C, and then runs on freely.

    \b
        wattherd throttle --duty 0.3 -- make -j8
        wattherd throttle --duty 0.3 --unit ollama.service
    """
    names = [*map(unit_name, units), *map(cgroup_name, cgroups)]
    if [bool(command), bool(pid), bool(names)].count(True) != 1:
        raise click.UsageError("name what to hold in one way: a command, or --pid, or --unit and --cgroup")
    if not command and (low_priority or wait_all):
        raise click.UsageError("--low-priority and --wait-all are for a command that wattherd throttle starts")
    if names and mechanism:
        raise click.UsageError("a unit or a cgroup is held by its own freezer; leave out --mechanism")
    try:
        if pid:
            with attached(pid, duty, mechanism) as pids:
                _hold_until_ended(f"process {pid}", duty, lambda: bool(pids()))
        elif names:
            _hold_cgroups(names, duty)
        else:
            _run(command, duty, mechanism, low_priority, wait_all)
    except ThrottleError as error:
        raise UserError(str(error)) from None


def _hold_cgroups(names: list[str], duty: float) -> None:
    """Hold them through their restarts too. Each must be running at first, so that a wrong name is noticed."""
    for name in names:
        if cause := why_not_held(name):
            raise UserError(cause)
    with Governor(duty) as governor:

        def tend() -> bool:
            governor.govern(names)
            return True

        tend()
        _hold_until_ended(", ".join(names), duty, tend)


def _hold_until_ended(what: str, duty: float, is_there: Callable[[], bool]) -> None:
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)  # Ctrl-Z in mid-pause would leave the work asleep
    watched = ending_signals()
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    click.echo(f"Holding {what} at a duty of {duty * 100:g}%. Ctrl-C lets go.", err=True)
    while is_there() and not signal.sigtimedwait(watched, 0.5):
        pass


def _run(command: tuple[str, ...], duty: float, mechanism: str | None, low_priority: bool, wait_all: bool) -> None:
    watched = {number for number in PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}  # as under nohup
    early: list[int] = []
    for number in watched:
        signal.signal(number, lambda number, _: early.append(number))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with Throttle(duty, mechanism) as limiter:
        tree = _start(limiter, command, low_priority)
        signal.pthread_sigmask(signal.SIG_BLOCK, {*watched, signal.SIGCHLD})  # not sooner: a child inherits it
        for pending in early:
            tree.process.send_signal(pending)
        status = _wait_for_command(tree, watched)
        if wait_all:
            _wait_for_rest(tree, watched)
        elif left := tree.pids():
            hint = "--wait-all holds them to their end"
            click.echo(f"wattherd: left {count(len(left), 'background job')} running freely; {hint}", err=True)
    _exit_as(status)


def _start(limiter: Throttle, command: tuple[str, ...], low_priority: bool) -> Tree:
    """Start the command, or exit with the status that a shell would give if it cannot start."""
    try:
        return limiter.start(command, low_priority, close_fds=False)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError) and not shutil.which(command[0])
        cause = "there is no such program; check its name and the PATH" if missing else error.strerror
        click.echo(f"Error: cannot run {command[0]!r}: {cause}", err=True)
        sys.exit(127 if missing else 126)


def _wait_for_command(tree: Tree, watched: set[signal.Signals]) -> int:
    while (status := tree.process.poll()) is None:
        received = signal.sigtimedwait({*watched, signal.SIGCHLD}, 60)
        if received and received.si_signo != signal.SIGCHLD and not _reached_command_too(received):
            tree.process.send_signal(received.si_signo)
    return status


def _reached_command_too(received: signal.struct_siginfo) -> bool:
    """Return whether the terminal sent the signal to the whole group. A hang-up goes to the session's leader alone."""
    return received.si_code == FROM_THE_KERNEL and not (
        received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
    )


def _wait_for_rest(tree: Tree, watched: set[signal.Signals]) -> None:
    while tree.pids():
        if received := signal.sigtimedwait(watched, 0.2):
            tree.signal(received.si_signo)


def _exit_as(status: int) -> NoReturn:
    if status == -signal.SIGINT:  # a shell leaves its loop only if the command itself died of Ctrl-C
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    sys.exit(status if status >= 0 else 128 - status)
