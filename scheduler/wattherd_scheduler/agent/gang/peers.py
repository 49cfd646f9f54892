"""How a gang's first node asks its members, and watches the checkpoint that they all write."""

from __future__ import annotations

import signal
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from wattherd_scheduler.agent import checkpoint
from wattherd_scheduler.agent.checkpoint import DONE, CheckpointFolder
from wattherd_scheduler.agent.gang.link import Link, PeerLost
from wattherd_scheduler.protocol import gang
from wattherd_scheduler.protocol.messages import Message
from wattherd_scheduler.throttle.proc import send

M = TypeVar("M", bound=Message)


def ask_all(links: Sequence[Link], request: Message, kind: type[M]) -> list[M]:
    """Send all members a request and return their answers, or raise PeerLost. Only one thread may ask."""
    tell_all(links, request)
    answers = []
    for link in links:
        answer = link.receive()
        if not isinstance(answer, kind):
            raise PeerLost(link.name)
        answers.append(answer)
    return answers


def tell_all(links: Sequence[Link], message: Message) -> None:
    for link in links:
        link.send(message)


class GangCheckpointFolder(CheckpointFolder):
    """The checkpoint folders of all nodes, watched as one. The marker counts on whichever node it is made."""

    def __init__(self, path: Path, links: Sequence[Link]) -> None:
        self._links = links
        self._surveys: list[gang.Surveyed] = []
        super().__init__(path)

    def ask(self, pids: Collection[int], now: float) -> None:
        listeners = checkpoint.listeners(pids)
        if listeners or any(each.has_listeners for each in ask_all(self._links, gang.Survey(), gang.Surveyed)):
            self.expect(now)
            tell_all(self._links, gang.AskToSave())
            send(listeners, signal.SIGUSR1)

    def expect(self, now: float) -> None:
        self._uses_marker |= str(self.path / DONE) in self._scan()
        ask_all(self._links, gang.Survey(clears_marker=True), gang.Surveyed)
        super().expect(now)

    def _is_being_written(self, pids: Collection[int]) -> bool:
        return super()._is_being_written(pids) or any(each.is_writing for each in self._surveys)

    def _scan(self) -> dict[str, Sequence[int]]:
        files, marker = super()._scan(), str(self.path / DONE)
        self._surveys = ask_all(self._links, gang.Survey(), gang.Surveyed)
        for place, survey in enumerate(self._surveys):
            files.update((path if path == marker else f"{place}:{path}", each) for path, each in survey.files.items())
        return files
