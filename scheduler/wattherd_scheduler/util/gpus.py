"""How a job asks for cards: as the resource "gpu", or as "gpu:a100" for those of one model."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping

GPU = "gpu"


def is_gpu(resource: str) -> bool:
    return resource.partition(":")[0] == GPU


def count_cards(resources: Mapping[str, int]) -> int:
    """Return how many cards the resources ask for, of whatever model."""
    return sum(count for name, count in resources.items() if is_gpu(name))


def cards_wanted(resources: Mapping[str, int]) -> tuple[int, str]:
    """Return how many cards the resources ask for, and of which model, if any."""
    asked = {name: count for name, count in resources.items() if count and is_gpu(name)}
    return sum(asked.values()), max(asked, default="").partition(":")[2]


@functools.lru_cache(maxsize=1024)
def is_model(model: str, wanted: str) -> bool:
    """Say whether `wanted` is whole words of a card's name: "a100" of "NVIDIA A100-SXM4-40GB", and "a10" not."""
    words, letters = re.findall("[a-z0-9]+", model.lower()), re.sub("[^a-z0-9]", "", wanted.lower())
    spans = ("".join(words[start:stop]) for stop in range(len(words) + 1) for start in range(stop))
    return not wanted or letters in spans
