"""Hands every node back to Slurm, and takes them again."""

import contextlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from wattherd.common.locks import try_lock
from wattherd.errors import UserError
from wattherd.model.interfaces import Switch
from wattherd.nodes import node_specs, open_switch
from wattherd.nodes.direct import SLACK_SECONDS, STAGGER_SECONDS, StopReports
from wattherd.nodes.local import LocalSwitch
from wattherd.server.drivers import ENGINE_FOLDER, open_engine
from wattherd.site import Site
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.slurm.commands import SlurmClient, SlurmError
from wattherd_scheduler.slurm.poller import RELEASED_FILE
from wattherd_scheduler.slurm.snapshot import SlurmNode, read_nodes

UNTHROTTLE_SECONDS = 2.0
"""The agents are given this long to hear that they are to let their jobs run."""


class ResumedNodes(NamedTuple):
    """What `release` did with the nodes. The fields are the keys of `slurm release --json`."""

    woken: list[str]
    missing: list[str]
    """These did not come up, and are still drained."""
    left: list[str]
    """An administrator has taken these out of service, so they were not touched."""


def release(site: Site, data: Path) -> ResumedNodes:
    """Hand the nodes back. A running host finds the marker file and lets go; without one, an engine is run here."""
    nodes = _nodes(site)
    marker = data / ENGINE_FOLDER / RELEASED_FILE
    try:
        marker.touch()
    except OSError as error:
        cure = "name the host's data folder with --data"
        raise UserError(f"{marker} cannot be written ({error.strerror}); {cure}") from None
    left = [name for name, node in nodes.items() if node.is_admins]
    off = [name for name, node in nodes.items() if name not in left and not node.answers]
    deadline = time.monotonic() + 2 * max(group.boot_seconds for group in site.groups) + SLACK_SECONDS
    with _engine_unless_served(site, data), _switches(site, data) as switches:
        time.sleep(UNTHROTTLE_SECONDS)
        for name in off:
            switches[site.nodes[name].group.driver].wake(name)
            time.sleep(STAGGER_SECONDS)
        while True:
            missing = [name for name, node in _nodes(site).items() if name not in left and not node.takes_jobs]
            if not missing or time.monotonic() > deadline + len(off) * STAGGER_SECONDS:
                break
            time.sleep(site.slurm.poll_seconds)
    return ResumedNodes([name for name in off if name not in missing], missing, left)


def take(data: Path) -> bool:
    """Take the nodes again, and return whether they had been handed back."""
    try:
        (data / ENGINE_FOLDER / RELEASED_FILE).unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise UserError(f"{data} cannot be changed ({error.strerror}); run this as the host's account") from None
    return True


def _nodes(site: Site) -> dict[str, SlurmNode]:
    if site.settings.engine != "slurm":
        raise UserError(f'{site.path} does not have engine = "slurm" under [site]; name the host\'s file with --site')
    try:
        nodes, _ = read_nodes(SlurmClient(site.slurm.options()))
    except SlurmError as error:
        raise UserError(f"Slurm cannot be read: {error}. Run this again when it answers") from None
    return {name: node for name, node in nodes.items() if name in site.nodes}


@contextlib.contextmanager
def _switches(site: Site, data: Path) -> Iterator[Mapping[str | None, Switch]]:
    with (
        contextlib.closing(LocalSwitch(site, data, StopReports())) as local,
        contextlib.closing(open_switch(site, StopReports(), give_back=lambda _: None)) as remote,
    ):
        yield {"local": local, "ssh": remote, None: remote}


@contextlib.contextmanager
def _engine_unless_served(site: Site, data: Path) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        folder = os.open(data, os.O_RDONLY | os.O_DIRECTORY)
        undo.callback(os.close, folder)
        if try_lock(folder, 0.0):
            engine = open_engine(site, data, node_specs(site, data))
            try:
                engine.open(lambda node, state: None)
            except QueueError as error:
                raise UserError(str(error)) from None
            undo.callback(engine.close)
        yield
