"""Switches SSH nodes from a command, with no host. No limit is heeded."""

import contextlib
import queue
import socket
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

from wattherd.nodes.switch import MAX_CONCURRENT, open_switch
from wattherd.site import Node, Site

STAGGER_SECONDS = 0.2
SLACK_SECONDS = 90.0
"""A node has twice its `boot_seconds` and this long to come up."""
REPEAT_SECONDS = 15.0


class StopReports:
    """An inbox that keeps only whether a stop has worked."""

    def __init__(self) -> None:
        self.stopped: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def readings(self, watts: Mapping[str, float], energy_wh: Mapping[str, float] | None = None) -> None: ...

    def late_readings(self, readings: Sequence[tuple[float, str, float]]) -> None: ...

    def news(self, node: str, state: Literal["running", "stopped"]) -> None:
        self.stopped.put(state == "stopped")


def stop_and_wait(site: Site, name: str) -> None:
    """Switch a node off. Raise OSError, with a message that begins with its name, if it stays on."""
    reports = StopReports()
    with contextlib.closing(open_switch(site, reports, lambda _: reports.stopped.put(False))) as switch:
        switch.stop(name)
        if not reports.stopped.get():
            raise OSError(next((alarm.text for alarm in switch.alarms()), f"{name} is in use, and was not stopped"))


def wake_and_wait(site: Site, names: Sequence[str]) -> dict[str, str]:
    """Wake the nodes that are off. Return a sentence for each whose sshd does not answer in time."""
    seconds = 2 * max((site.nodes[name].group.boot_seconds for name in names), default=0) + SLACK_SECONDS
    deadline, next_wake = time.monotonic() + seconds + STAGGER_SECONDS * len(names), 0.0
    with contextlib.closing(open_switch(site, StopReports(), lambda _: None)) as switch:
        while (names := silent_nodes(site, names)) and time.monotonic() < deadline:
            if time.monotonic() >= next_wake:
                for name in names:
                    switch.wake(name)
                    time.sleep(STAGGER_SECONDS)
                next_wake = time.monotonic() + REPEAT_SECONDS
            time.sleep(STAGGER_SECONDS)
        alarms = {alarm.key: alarm.text for alarm in switch.alarms()}
    return {name: alarms.get(f"switch:{name}", f"{name} did not wake within {seconds:g} s") for name in names}


def silent_nodes(site: Site, names: Sequence[str]) -> list[str]:
    """Return the nodes whose sshd does not answer."""
    with ThreadPoolExecutor(MAX_CONCURRENT) as pool:
        answers = pool.map(_greets, (site.nodes[name] for name in names))
        return [name for name, answer in zip(names, answers, strict=True) if not answer]


def _greets(node: Node) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((node.address, node.group.ssh_port), 2) as connection:
        return bool(connection.recv(1))
    return False
