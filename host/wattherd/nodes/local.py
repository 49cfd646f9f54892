"""The switch of nodes that are agent processes on this machine."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from wattherd.control.messages import Alarm
from wattherd.model.interfaces import Commit, Inbox
from wattherd.nodes.specs import local_folder
from wattherd.site import Site
from wattherd_scheduler.transport.local import LocalNode
from wattherd_scheduler.util.worker import call_guarded

MAX_THREADS = 8
log = logging.getLogger(__name__)


def local_nodes(site: Site, data: Path) -> dict[str, LocalNode]:
    chosen = (node for node in site.nodes.values() if node.group.driver == "local")
    return {node.name: LocalNode(node.name, local_folder(node, data)) for node in chosen}


class LocalSwitch:
    def __init__(self, site: Site, data: Path, inbox: Inbox) -> None:
        self._data, self._inbox = data, inbox
        self._nodes = local_nodes(site, data)
        self._errors: dict[str, str] = {}
        self._workers = ThreadPoolExecutor(MAX_THREADS, "local switch")

    def wake(self, node: str) -> None:
        self._workers.submit(call_guarded, self._try, node, "started", self._nodes[node].wake)

    def stop(self, node: str) -> None:
        self._workers.submit(call_guarded, self._stop, node, self._nodes[node])

    def alarms(self) -> Sequence[Alarm]:
        return [Alarm(f"switch:{name}", text) for name, text in self._errors.copy().items() if name in self._nodes]

    def prepare(self, site: Site, rollback: ExitStack) -> Commit:
        return partial(self._set_nodes, local_nodes(site, self._data))

    def _set_nodes(self, nodes: dict[str, LocalNode]) -> None:
        """Take the new nodes, and end the agents of those that have left the site, as nothing else would."""
        before, self._nodes = self._nodes, nodes
        for name in before.keys() - self._nodes.keys():
            self._workers.submit(call_guarded, self._stop, name, before[name])

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def _stop(self, name: str, node: LocalNode) -> None:
        if self._try(name, "stopped", node.stop):
            self._inbox.news(name, "stopped")

    def _try(self, name: str, done: str, action: Callable[[], object]) -> bool:
        try:
            action()
        except Exception as error:
            if not isinstance(error, OSError):
                log.exception("the agent of %s could not be %s", name, done)
            self._errors[name] = f"The agent of {name} cannot be {done}: {error}"
            return False
        self._errors.pop(name, None)
        return True
