"""A real host in a temporary folder. It and its nodes end with the demo, however that ends."""

import contextlib
import multiprocessing
import os
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wattherd.client.http import TOKEN_FILE, URL_FILE, Client
from wattherd.errors import UserError
from wattherd.nodes.local import local_nodes
from wattherd.server.serve import Setup, serve

START_SECONDS = 90.0
END_SECONDS = 30.0
LOG_FILE = "serve.log"


@contextlib.contextmanager
def hosted(setup: Setup, folder: Path) -> Iterator[Client]:
    """Run a host while the block runs. `folder` holds the site file and the data, and is removed at the end."""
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
