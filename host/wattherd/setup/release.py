"""Hands every node back, awake and unthrottled, and takes them again."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from wattherd.client.http import Client
from wattherd.errors import UserError
from wattherd.nodes import node_specs
from wattherd.nodes.direct import silent_nodes, wake_and_wait
from wattherd.nodes.holds import POLL_SECONDS, poll_status, running_host
from wattherd.nodes.local import local_nodes
from wattherd.nodes.released import RELEASED, RELEASED_FILE, handed_back
from wattherd.server.drivers import open_engine
from wattherd.setup.parallel import on_each
from wattherd.site import Site
from wattherd.slurm import handback
from wattherd.store import folder
from wattherd_scheduler.api.job_service import QueueError
from wattherd_scheduler.transport.local import LocalNode

ANSWER_SECONDS = 60.0
UNTHROTTLE_SECONDS = 1.5
"""The agents are given this long to hear that they are to let their jobs run."""
Running = Callable[[], Collection[str]]


class ReleasedNodes(NamedTuple):
    """What `release` did with the nodes. The fields are the keys of `node release --json`."""

    woken: list[str]
    missing: list[str]
    """These did not come up, or their agents did not answer."""
    ended: list[str]
    """These local nodes had an agent running."""


def release(site: Site, data: Path) -> ReleasedNodes:
    """Hand the nodes back. A running host finds the marker file and lets go; without one, an engine is run here."""
    if site.settings.engine == "slurm":
        woken, missing, _ = handback.release(site, data)
        return ReleasedNodes(woken, missing, [])
    try:
        (data / RELEASED_FILE).touch()
    except OSError as error:
        cure = "name the host's data folder with --data"
        raise UserError(f"{data / RELEASED_FILE} cannot be written ({error.strerror}); {cure}") from None
    remote = [name for name, node in site.nodes.items() if node.group.driver == "ssh"]
    host = running_host(data)
    with _following(host) if host else _own_engine(site, data) as running:
        agents = {name: agent for name, agent in local_nodes(site, data).items() if agent.alive()}
        ended = list(on_each(agents, LocalNode.stop, {}))
        off = silent_nodes(site, remote)
        asleep = wake_and_wait(site, off)
        silent = _await_agents([name for name in remote if name not in asleep], running)
    return ReleasedNodes(
        [name for name in off if name not in asleep], [*asleep, *silent, *(agents.keys() - ended)], ended
    )


def take(data: Path) -> bool:
    """Take the nodes again, and return whether they had been handed back."""
    was_slurms, was_released = handback.take(data), (data / RELEASED_FILE).exists()
    try:
        (data / RELEASED_FILE).unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{data} cannot be changed ({error.strerror}); run this as the host's account") from None
    return was_slurms or was_released


@contextlib.contextmanager
def _following(host: Client) -> Iterator[Running]:
    """Wait until the host has let go, and until the stops that it had ordered are over."""
    for status in poll_status(host, ANSWER_SECONDS):
        has_let_go = any(alarm["key"] == RELEASED.key for alarm in status["alarms"])
        if has_let_go and not any(node["heading"] == "down" for node in status["nodes"]):
            break
    if not has_let_go:
        raise UserError("the host does not let go of the nodes; stop it, and run this again")
    yield lambda: [node["name"] for node in host.get("/api/status")["nodes"] if node["state"] == "running"]


@contextlib.contextmanager
def _own_engine(site: Site, data: Path) -> Iterator[Running]:
    """Run the host's engine for a while, to reach the agents. Their jobs stay the queue's."""
    states: dict[str, str] = {}
    specs = [handed_back(spec) for spec in node_specs(site, data)]
    with folder.locked(data, "run this again"):
        engine = open_engine(site, data, specs)
        try:
            engine.open(states.__setitem__)
        except QueueError as error:
            raise UserError(str(error)) from None

        def running() -> list[str]:
            engine.set_duty(dict.fromkeys(site.nodes, 1.0), 1.0)
            return [name for name, state in states.copy().items() if state == "running"]

        with contextlib.closing(engine):
            running()
            for spec in specs:
                engine.expect(spec.name)
            yield running


def _await_agents(names: Sequence[str], running: Running) -> list[str]:
    """Return the nodes whose agents do not answer in time."""
    deadline = time.monotonic() + ANSWER_SECONDS
    while (silent := set(names).difference(running())) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    running()
    time.sleep(UNTHROTTLE_SECONDS if names else 0)
    return [name for name in names if name in silent]
