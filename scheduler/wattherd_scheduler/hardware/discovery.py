"""Finding a machine's cards."""

from __future__ import annotations

from collections.abc import Sequence

from wattherd_scheduler.hardware import amd, nvidia
from wattherd_scheduler.hardware.device import Card


def find_cards() -> tuple[list[Card], list[str]]:
    """Return every card, and a sentence for each that cannot be reached."""
    cards, faults = nvidia.find_cards()
    return [*cards, *amd.find_cards()], faults


def compute_cards(cards: Sequence[Card], count: int) -> list[Card]:
    """Return at most so many cards of one vendor: those with the most memory, so not one that only drives a display."""
    largest = sorted(cards, key=lambda card: -card.memory_mb)
    return sorted([card for card in largest if type(card) is type(largest[0])][:count], key=lambda card: card.index)
