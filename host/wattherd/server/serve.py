"""Runs the host as two processes that live and die together. This one controls, and its child serves the web."""

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from wattherd.client.http import DEFAULT_LISTEN, URL_FILE
from wattherd.common.address import Listener, listen_on
from wattherd.common.clock import Clock
from wattherd.common.formatting import count
from wattherd.common.logs import logged
from wattherd.rpc.control_client import ControlClient
from wattherd.server.control_process import ControlProcess
from wattherd.server.interpreter import favour_control, save_address_space
from wattherd.server.reload import site_to_start_on
from wattherd.server.systemd import SystemdNotifier
from wattherd.site import Site
from wattherd.store import folder, schema
from wattherd.store.inventory import FolderInventory
from wattherd.store.records import HistoryError

WEB_END_SECONDS = 6.0
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
log = logging.getLogger(__name__)


class Setup(NamedTuple):
    """What `serve` is to run."""

    site: Site
    data: Path
    listen: str = DEFAULT_LISTEN
    dry_run: bool = False
    verbose: bool = False
    clock: Clock = Clock()


def serve(setup: Setup, wanted: Callable[[], bool] = lambda: True) -> int:
    """Run while it is `wanted()` and no signal comes, and return the exit status. Call it before any thread starts."""
    signals: list[int] = []
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
            signal.signal(number, lambda number, _: signals.append(number))
    setup = setup._replace(data=setup.data.absolute())
    save_address_space()
    systemd = SystemdNotifier()
    with folder.locked(setup.data, "stop it, or use another --data"):
        (setup.data / URL_FILE).unlink(missing_ok=True)
        folder.sweep(setup.data)
        inventory = FolderInventory(setup.data)
        inventory.check()
        _refuse_newer_history(setup.data)
        setup = setup._replace(site=site_to_start_on(setup.site, setup.data))
        with contextlib.closing(inventory), _web_process(setup, systemd) as (control, jobs), logged(setup.verbose):
            process = ControlProcess(setup.site, setup.data, setup.clock, setup.dry_run)
            process.watch("listing the data folder", inventory)
            site = setup.site
            what = f"{count(len(site.nodes), 'node')} and {count(len(site.meters), 'meter')}"
            log.info("%s of %s: %s", "dry run" if setup.dry_run else "taking control", site.settings.name, what)
            favour_control()
            process.run(control, jobs, lambda: bool(signals) or not wanted())
            if signals or not wanted():
                log.info("stopped as asked; every node stays as it is")
                return 0
            log.error("the web process has ended, so control stops too; every node stays as it is")
            return 1


def _refuse_newer_history(data: Path) -> None:
    """Raise if a newer wattherd wrote the history. Its other errors are alarms, since control can do without it."""
    try:
        schema.check_version(data / schema.FILE)
    except schema.HistoryTooNew:
        raise
    except HistoryError:
        pass


@contextlib.contextmanager
def _web_process(setup: Setup, systemd: SystemdNotifier) -> Iterator[Sequence[Connection]]:
    """Fork the web process, and give this end of its connections for control and for jobs."""
    listener = listen_on(setup.listen)
    ours, theirs = zip(socket.socketpair(), socket.socketpair(), strict=True)
    child = multiprocessing.get_context("fork").Process(target=_web_main, args=(setup, listener, systemd, theirs, ours))
    child.start()
    for each in (*theirs, listener.socket):
        each.close()
    try:
        yield [Connection(os.dup(end.fileno())) for end in ours]
    finally:
        for end in ours:
            end.shutdown(socket.SHUT_RDWR)
        child.join(WEB_END_SECONDS)
        child.kill()


def _web_main(
    setup: Setup,
    listener: Listener,
    systemd: SystemdNotifier,
    ends: Sequence[socket.socket],
    others: Sequence[socket.socket],
) -> None:
    for end in others:
        end.close()
    parent = os.getppid()

    def forward_signal(number: int, _: object) -> None:
        if os.getppid() == parent:
            os.kill(parent, number)

    for number in STOP_SIGNALS:
        signal.signal(number, forward_signal)
    with logged(setup.verbose):
        try:
            control, jobs = (Connection(end.detach()) for end in ends)
            host = ControlClient(setup.site, setup.data, setup.clock, control, jobs)
            # Imported here, so that control carries neither the web's memory nor its start-up time.
            from wattherd.server.web_process import run_web_process

            run_web_process(host, listener, systemd)
        except Exception:
            log.exception("the web process failed")
    # Requests and previews under way must not keep the process alive.
    os._exit(0)
