"""Plays the day: starts a real host in a temporary folder, submits the work, and follows both through the API."""

import contextlib
import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live

from wattherd.client.http import TOKEN_FILE, URL_FILE, Client, HostUnreachable
from wattherd.common.clock import Clock
from wattherd.demo import view
from wattherd.demo.office import CLOSES, OPENS, write_site
from wattherd.demo.work import PiJob
from wattherd.errors import UserError
from wattherd.nodes.local import local_nodes
from wattherd.series.localtime import DAY, HOUR
from wattherd.server.serve import Setup, serve
from wattherd.site import read_site
from wattherd.store.history import History

MIN_DAY_SECONDS = 120
"""In a shorter day, real processes could not keep up with the clock."""
POLL_SECONDS = 0.25
WINDOW_MINUTES = 30
START_SECONDS = 90.0
END_SECONDS = 30.0
LOG_FILE = "serve.log"


class Day:
    """The demo while it plays."""

    def __init__(self, setup: Setup, client: Client, seconds: float) -> None:
        self.url, self._setup, self._client = client.url, setup, client
        self._history = History(setup.data)
        self._span = (setup.clock.origin, setup.clock.origin + CLOSES - OPENS)
        self._end = min(self._span[1], setup.clock.now() + seconds * setup.clock.speed)
        self._job = PiJob(client, setup.site, seconds)
        self._status: dict[str, Any] = {}

    def link(self) -> str:
        """Return a link that signs in once, as a manager."""
        from wattherd.web import sign_in_link  # after the fork, which need not carry the web

        return sign_in_link(self._setup.data, self.url, always=True) or self.url

    def _poll(self) -> Iterator[dict[str, Any]]:
        while self._status.get("time", 0) < self._end:
            self._status = self._client.get("/api/status")
            self._job.collect()
            yield self._status
            time.sleep(POLL_SECONDS)

    def print_hours(self, console: Console) -> None:
        """Play the day, and print a line for each of its hours."""
        for _, statuses in itertools.groupby(self._poll(), key=lambda status: status["time"] // HOUR):
            status = next(statuses)
            console.print(f"{view.clock(status['time'])}  {status['summary']}")

    def show(self, console: Console, link: str) -> None:
        """Play the day as a live chart."""
        with Live(console=console, auto_refresh=False) as live:
            for status in self._poll():
                columns, (start, end) = view.chart_columns(console.width), self._span
                edges = [start + (end - start) * n / columns for n in range(columns + 1)]
                points = {point.time: point for point in self._history.totals(edges)}
                height = max(4, min(16, console.height - view.LINES_BESIDE_CHART))
                limit = status["limit_watts"] or self._setup.site.limits[0].watts
                picture = view.chart([points.get(edge) for edge in edges[:-1]], self._span, limit, height)
                live.update(view.screen(status, picture, self._job, link, console.width), refresh=True)

    def finish(self) -> view.DemoResult:
        self._job.collect()
        self._job.cancel()
        peaks = self._history.peaks(self._span[0], self._end, WINDOW_MINUTES)
        work = sum(point.work for point in self._history.totals([self._span[0], self._end]))
        return view.DemoResult(
            limit_watts=self._status["limit_watts"],
            peak_watts=peaks.building.watts if peaks else 0.0,
            uncontrolled_peak_watts=peaks.uncontrolled.watts if peaks else 0.0,
            work_pct=100 * work / sum(node.group.speed for node in self._setup.site.nodes.values()),
            tasks=self._job.tasks,
            darts=self._job.darts,
            pi=self._job.pi,
            pi_error=self._job.error,
        )


@contextlib.contextmanager
def day(seconds: float, listen: str) -> Iterator[Day]:
    """Start a day that lasts `seconds`, or as much of the shortest day as fits in them."""
    start = time.time() // DAY * DAY + OPENS
    folder = Path(tempfile.mkdtemp(prefix="wattherd-demo-"))
    site = read_site(write_site(folder, start))
    clock = Clock(start, time.time(), (CLOSES - OPENS) / max(seconds, MIN_DAY_SECONDS))
    setup = Setup(site, folder / "data", listen, clock=clock)
    with hosted(setup, folder) as client:
        try:
            yield Day(setup, client, seconds)
        except HostUnreachable:
            raise UserError(f"the demo's host has stopped: {last_log_line(folder)}") from None


def open_browser(link: str) -> None:
    """Open the link if there is a display. Without one, a text browser would take over the terminal."""
    if sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-m", "webbrowser", "-t", link]
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)


@contextlib.contextmanager
def hosted(setup: Setup, folder: Path) -> Iterator[Client]:
    """Run a host while the block runs. It, its nodes and `folder` go when the demo ends, however that ends."""
    host = multiprocessing.get_context("fork").Process(target=_host, args=(setup, folder, os.getpid()))
    host.start()
    try:
        deadline = time.monotonic() + START_SECONDS
        while not (setup.data / URL_FILE).exists():
            if not host.is_alive() or time.monotonic() > deadline:
                raise UserError(f"the demo's host did not start: {last_log_line(folder)}")
            time.sleep(0.02)
        yield Client((setup.data / URL_FILE).read_text(), (setup.data / TOKEN_FILE).read_text())
    finally:
        host.terminate()
        host.join(END_SECONDS)
        host.kill()
        _end_agents(setup)
        shutil.rmtree(folder, ignore_errors=True)


def last_log_line(folder: Path) -> str:
    with contextlib.suppress(OSError, IndexError):
        return (folder / LOG_FILE).read_text(errors="replace").splitlines()[-1]
    return "it gave no reason"


def _host(setup: Setup, folder: Path, demo: int) -> None:
    """Serve for as long as the process `demo` lives, and clear up if that was killed."""
    os.setsid()
    with (folder / LOG_FILE).open("w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    try:
        serve(setup, wanted=lambda: os.getppid() == demo)
    except UserError as error:
        print(error, file=sys.stderr, flush=True)
    finally:
        _end_agents(setup)
        if os.getppid() != demo:
            shutil.rmtree(folder, ignore_errors=True)


def _end_agents(setup: Setup) -> None:
    nodes = local_nodes(setup.site, setup.data).values()
    with ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(lambda node: node.stop(), nodes))
