"""What `wattherd check` says of a node's cards, processors and governed work. Every text follows the node's name."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from wattherd.common.formatting import count, power
from wattherd.site.nodes import NodeGroup

Facts = Mapping[str, Any]
"""This is what `Machine.answer` gives for "describe"."""


def hardware_summary(group: NodeGroup, facts: Facts) -> Iterator[str]:
    hardware = facts["hardware"]
    for words, number in Counter(map(_describe_card, hardware["cards"] if group.cards else ())).items():
        yield f"{number} × {words}"
    if hardware["cpu_range"]:
        yield f"processors limited by {hardware['cpu_mechanism']} from {_span(hardware['cpu_range'])}"


def hardware_faults(group: NodeGroup, facts: Facts) -> Iterator[str]:
    cards, unreachable = facts["hardware"]["cards"], facts["hardware"]["card_faults"]
    if len(cards) < group.cards and (cards or unreachable):
        yield f"has {count(len(cards), 'working card')}, and the site file says {group.cards}"
        yield from (f"cannot use a card: {cause}" for cause in unreachable)


def hardware_notes(group: NodeGroup, facts: Facts) -> Iterator[str]:
    hardware = facts["hardware"]
    cards = hardware["cards"]
    if cards and not group.cards and group.driver == "ssh":
        yield f"has {count(len(cards), 'card')} ({cards[0]['model']}); add gpus = {len(cards)} to hand out and limit"
    elif group.cards and not cards and not hardware["card_faults"]:
        yield "shows no NVIDIA or AMD card, so its gpus are handed out by number, and neither measured nor limited"
    for fault in (*(card["fault"] for card in cards if card["fault"] and group.cards), *hardware["cpu_faults"]):
        yield f"is slowed by duty alone, since {fault}"
    if group.power_limits and not group.cards and group.cpu_max_watts and not hardware["has_cpu_limit"]:
        yield "is slowed by duty alone: it has no RAPL limit, and cpufreq is missing or lacks cpu_min_watts"
    highest = max((card["range"][1] for card in cards if card["range"]), default=None)
    if highest and group.gpu_max_watts and group.gpu_max_watts > highest:
        yield f"has its cards limited to {power(highest)}, so gpu_max_watts = {group.gpu_max_watts:g} is never reached"
    yield from (f"cannot govern all that is named: {cause}" for cause in facts["govern_trouble"])


def _describe_card(card: Mapping[str, Any]) -> str:
    limits = f", {_span(card['range'])}" if card["range"] else ""
    return f"{card['model']} ({card['memory_mb'] / 1024:.0f} GB{limits})"


def _span(watts: tuple[float, float]) -> str:
    return f"{power(watts[0])} to {power(watts[1])}"
