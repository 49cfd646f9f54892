"""The host's end of the watch on one instance."""

import contextlib
import json
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from wattherd.cloud import boot
from wattherd.cloud.memory import Instance
from wattherd_scheduler.ssh import SshNode
from wattherd_scheduler.ssh.session import SshSession, printable
from wattherd_scheduler.system import spot

ANSWER_SECONDS = 30.0
DEAF_POLLS = 6
"""So many failures of the metadata service in a row need a person."""


class Report(NamedTuple):
    renewed: bool = False
    seconds_left: float | None = None
    at_risk: bool = False
    trouble: str = ""
    """Words that follow the node's name."""


class Sentry:
    """`may_renew` is false while the pools' own thread is stuck, so that the instance then ends itself."""

    def __init__(
        self, instance: Instance, node: SshNode, tell: Callable[[Report], None], may_renew: Callable[[], bool]
    ) -> None:
        self._instance, self._node, self._tell, self._may_renew = instance, node, tell, may_renew
        self._closed = threading.Event()
        threading.Thread(target=self._run, name=f"watch on {instance.name}", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                words = (self._instance.metadata_url, boot.LEASE)
                with contextlib.closing(self._node.run_module(spot.__name__, words)) as session:
                    self._watch(session)
            except (OSError, ValueError, TypeError) as error:
                self._tell(Report(trouble=str(error)))
            self._closed.wait(self._instance.poll_seconds)

    def _watch(self, session: SshSession) -> None:
        failures = 0
        while True:
            began, renew = time.monotonic(), self._may_renew()
            said = self._ask(session, renew)
            failures = failures + 1 if "trouble" in said else 0
            deaf = (
                f"cannot hear of revocations, since its metadata service fails ({printable(str(said.get('trouble')))})"
            )
            left = min(max(float(said["seconds_left"]), 0.0), spot.NOTICE_SECONDS) if "seconds_left" in said else None
            self._tell(Report(renew, left, bool(said.get("at_risk")), deaf * (failures >= DEAF_POLLS)))
            if self._closed.wait(began + self._instance.poll_seconds - time.monotonic()):
                return

    def _ask(self, session: SshSession, renew: bool) -> dict[str, Any]:
        asked = {"version": spot.VERSION, "renew": renew, "spot": self._instance.offer.market == "spot"}
        with session.deadline(ANSWER_SECONDS, "answer"):
            session.sendall(json.dumps(asked).encode() + b"\n")
            line = session.read_after(spot.MARK.encode())
        if line is None:
            raise OSError(f"broke off its watch ({session.ending()[1] or 'the connection ended'})")
        return dict(json.loads(line))
