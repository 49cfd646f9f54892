"""The Linux machine that the agent runs on: its accounts, its users, CRIU and its power switch."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from wattherd_scheduler.hardware.survey import describe_hardware
from wattherd_scheduler.system import criu, logind, power, service
from wattherd_scheduler.system.accounts import Account, account_for
from wattherd_scheduler.system.activity import ActivityMonitor, in_use_by
from wattherd_scheduler.system.errors import InUseError, NodeError
from wattherd_scheduler.system.policy import NodePolicy
from wattherd_scheduler.throttle.governor import why_not_held

ANSWER_MARK = "wattherd-answer:"
RESTORE_SECONDS = 600.0


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Machine:
    """This machine. Its methods raise NodeError, and all but `configure` and `account` may take a while."""

    def __init__(self) -> None:
        self._settings: Mapping[str, Any] = {}
        self._presence = ActivityMonitor()
        self._inhibitor = logind.SleepInhibitor()
        self._criu_lock = threading.Lock()
        self._criu_errors: dict[tuple[str, bool], str] = {}

    @property
    def _policy(self) -> NodePolicy:
        return NodePolicy.from_json(self._settings)

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Take `NodeSpec.system`."""
        self._settings = settings

    def account(self, owner: str) -> Account:
        """Return the account that this owner's tasks run as."""
        return account_for(owner, self._policy)

    def pinned(self, task_pids: Collection[int]) -> str | None:
        """Return why the node must not be stopped now, if so. Each task's pid is its session's id."""
        policy = self._policy
        if policy.local:
            return None
        return "the host runs on it" if power.may_be_host(policy) else self._presence.cause(policy, task_pids) or None

    def keep_awake(self, has_work: bool) -> None:
        """Keep the machine from suspending itself while it has work. Call this every few seconds."""
        self._inhibitor.update(has_work and not self._policy.local, time.monotonic())

    def can_dump(self) -> bool:
        """Return whether unmodified processes can move from and to this node."""
        return not self._try_criu()

    def dump(self, pid: int, folder: Path, timeout: float) -> None:
        """Write an unthrottled process tree into the empty `folder` and end it. After an error it runs on."""
        criu.dump(pid, str(folder), self._policy, timeout)

    def restore(self, folder: Path, output: int) -> tuple[int, subprocess.Popen[bytes]]:
        """Bring a dumped tree back, writing to the pipe `output`. Return it as a `criu.Restored`."""
        return criu.restore(str(folder), output, self._policy, RESTORE_SECONDS)

    def answer(self, question: str, details: Mapping[str, Any]) -> Mapping[str, Any]:
        """Serve `SshNode.ask`, or a board's order to stop: "describe", "install", "may_stop" or "power_off"."""
        if question == "describe":
            return self._describe()
        if question == "install":
            return {"unit": service.install(details["node"], details["folder"], self._settings)}
        if question == "may_stop":
            power.check_stop(self._policy)
        elif question == "power_off":
            power.stop(self._policy)
        else:
            raise NodeError(f'has an agent too old to know "{question}"; run wattherd node install again')
        return {}

    def _try_criu(self) -> str:
        policy = self._policy
        key = (policy.criu, policy.allow_root)
        with self._criu_lock:
            if key not in self._criu_errors:
                self._criu_errors[key] = criu.self_test(policy)
            return self._criu_errors[key]

    def _describe(self) -> dict[str, Any]:
        policy = self._policy
        errors = []
        for owner in policy.accounts:
            try:
                account_for(owner, policy)
            except NodeError as error:
                errors.append(str(error))
        return {
            "python": platform.python_version(),
            "arch": platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "memory_gb": round(memory_bytes() / 2**30, 1),
            "macs": [path.read_text().strip() for path in Path("/sys/class/net").glob("*/address")],
            "root": os.geteuid() == 0,
            "is_host": power.may_be_host(policy),
            "person": "" if policy.local else in_use_by(policy.login_idle_seconds),
            "logind_trouble": [] if policy.local else list(logind.setting_troubles(policy.stop_command)),
            "criu_trouble": self._try_criu(),
            "account_trouble": list(dict.fromkeys(errors)),
            "hardware": describe_hardware(
                policy.gpus, policy.limits_cards, policy.limits_processors, policy.stated_cpu_range
            ),
            "govern_trouble": list(filter(None, map(why_not_held, policy.govern))),
        }


def main() -> None:
    """Answer one question from the host, with no agent: read a line of JSON, and print one."""
    asked = json.loads(sys.stdin.readline())
    machine = Machine()
    machine.configure(asked["settings"])
    reply: dict[str, object]
    try:
        reply = {"answer": machine.answer(asked["question"], asked["details"])}
    except NodeError as error:
        reply = {"refusal": str(error), "in_use": isinstance(error, InUseError)}
    print(ANSWER_MARK + json.dumps(reply))
