"""Takes one node through a stop and a wake, for `wattherd check --cycle`."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from wattherd.check.probes import CheckResult
from wattherd.client.http import Client
from wattherd.common.formatting import duration
from wattherd.errors import UserError
from wattherd.nodes import direct
from wattherd.nodes.holds import await_state, hold, nodes_in, restoring_hold, running_host, why_not_switching
from wattherd.nodes.visits import visitor
from wattherd.site import Node, Site
from wattherd_scheduler.system.errors import NodeError

SLACK_SECONDS = 120.0
Goal = Literal["running", "stopped"]


class Cycle:
    """Switches the node through the host, within the limits, or by itself where no host runs.

    Making one raises UserError if the node cannot be cycled now.
    """

    def __init__(self, node: Node, site: Site, data: Path) -> None:
        self._node, self._site, self._data = node, site, data
        self._host = running_host(data)
        name = node.name
        if node.group.always_on:
            raise UserError(f"{name} is always_on, and is never switched off; name another node")
        if self._host:
            status = self._host.get("/api/status")
            if cause := why_not_switching(status):
                raise UserError(f"{name} cannot be switched, since {cause}; end that first")
            if not nodes_in(status, [name]):
                raise UserError(f"the host of {data} has no node {name}; name its file with --site")
        elif node.group.driver != "ssh" or any(name in board.nodes for board in site.boards):
            raise UserError(f"{name} is switched only through the host; start wattherd serve first")

    def run(self, say: Callable[[str], None]) -> CheckResult:
        """Wake the node if it is off, stop it, and wake it again."""
        name, stated = self._node.name, self._node.group.boot_seconds
        try:
            if self._host:
                with restoring_hold(self._host, name):
                    stop, boot = self._time_steps(say)
            else:
                stop, boot = self._time_steps(say)
        except (UserError, OSError, NodeError) as error:
            return CheckResult(f"cycle of {name}", "failed", str(error))
        text = f"stopped in {duration(round(stop))}, and woke in {duration(round(boot))}"
        if boot > 1.5 * stated + 10:
            return CheckResult(f"cycle of {name}", "note", f"{text}, but boot_seconds is {stated:g}; raise that")
        return CheckResult(f"cycle of {name}", "ok", text)

    def _time_steps(self, say: Callable[[str], None]) -> tuple[float, float]:
        seconds = []
        steps: tuple[Goal, ...] = ("running", "stopped", "running")
        for goal in steps:
            say(f"Waiting for {self._node.name} to be {goal}…")
            began = time.monotonic()
            if self._host:
                self._hold(self._host, goal)
            else:
                self._switch(goal)
            seconds.append(time.monotonic() - began)
        return seconds[1], seconds[2]

    def _hold(self, host: Client, goal: Goal) -> None:
        group = self._node.group
        seconds = 2 * (group.boot_seconds if goal == "running" else group.stop_seconds) + SLACK_SECONDS
        hold(host, self._node.name, "on" if goal == "running" else "off", 2 * seconds / 60)
        await_state(host, [self._node.name], goal, seconds)

    def _switch(self, goal: Goal) -> None:
        name = self._node.name
        if goal == "running":
            if error := direct.wake_and_wait(self._site, [name]).get(name):
                raise OSError(f"{error}; switch it on by hand, and see that its firmware allows Wake-on-LAN")
        elif visitor(self._node, self._site, self._data).ask("describe", public_keys=[])["is_busy"]:
            raise OSError(f"{name} is running jobs; start the host, which moves them away first")
        else:
            direct.stop_and_wait(self._site, name)
