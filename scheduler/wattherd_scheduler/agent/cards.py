"""Which task has which of the node's cards."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from wattherd_scheduler.hardware.device import Card
from wattherd_scheduler.hardware.nvidia import cuda_variables
from wattherd_scheduler.util.gpus import cards_wanted, is_model

_NO_CARDS = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
SELECTORS = (*_NO_CARDS, "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
"""The submitter's own values of these would choose among the cards of another machine."""


class CardPool:
    """Hands out the cards. The task runner takes and returns them under its lock, and any thread may look."""

    def __init__(self) -> None:
        self.count = 0
        """The number of cards that the site file gives the node. With none, tasks see whatever the machine has."""
        self.holders: dict[int, str] = {}
        """The task that has each card, by the card's index."""
        self._models: Mapping[int, str | None] = {}
        self._variables = cuda_variables

    def offer(self, cards: Sequence[Card], busy: Collection[int]) -> None:
        """Name the cards that work. Those that someone else keeps `busy` are handed out last."""
        if cards:
            self._variables = cards[0].variables
        self._models = {card.index: card.model for card in sorted(cards, key=lambda card: card.index in busy)}

    def offer_unseen(self) -> None:
        """Hand out the site file's cards by number, on a machine whose drivers show none."""
        self._models = dict.fromkeys(range(self.count))

    def take(self, task: str, resources: Mapping[str, int]) -> tuple[int, ...] | None:
        """Return the indexes of the cards that the task now has, or None if it must wait for them."""
        count, wanted = cards_wanted(resources) if resources and self.count else (0, "")
        if not count:
            return ()
        fitting = (index for index, model in self._models.items() if model is None or is_model(model, wanted))
        free = [index for index in fitting if index not in self.holders][:count]
        if len(free) < count:
            return None
        self.holders = {**self.holders, **dict.fromkeys(free, task)}
        return tuple(sorted(free))

    def give_back(self, indexes: Sequence[int]) -> None:
        if indexes:
            self.holders = {index: task for index, task in self.holders.items() if index not in indexes}

    def environment(self, environment: dict[str, str], indexes: Sequence[int]) -> dict[str, str]:
        """Return a job's environment, changed so that its program sees just these cards."""
        if not self.count:
            return environment
        rest = {name: value for name, value in environment.items() if name not in SELECTORS}
        return {**rest, **(self._variables(indexes) if indexes else _NO_CARDS)}
