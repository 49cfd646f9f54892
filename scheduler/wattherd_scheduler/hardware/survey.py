"""What a machine's cards and processors are and can do, for `wattherd check` and `wattherd node add`."""

from __future__ import annotations

from typing import Any

from wattherd_scheduler.hardware.device import Card, WattRange
from wattherd_scheduler.hardware.discovery import compute_cards, find_cards
from wattherd_scheduler.hardware.lease import InUse
from wattherd_scheduler.hardware.limits import LimitedDevice, Processors
from wattherd_scheduler.hardware.processors import find_packages


def describe_hardware(gpus: int, limit_cards: bool, limit_processors: bool, stated: WattRange | None) -> dict[str, Any]:
    """Return the facts as JSON. A device that may be limited is tried by giving it the limit that it has.

    "cards" are those that a node with so many `gpus` uses, or with 0 all of one vendor.
    """
    found, faults = find_cards()
    cards = [_describe_card(card, limit_cards) for card in compute_cards(found, gpus or len(found))]
    processors = Processors(find_packages(), limit_processors, stated)
    processors.hold(None, 0.0)
    facts = {
        "cards": cards,
        "card_faults": faults,
        "cpu_range": processors.range,
        "cpu_faults": [each.fault for each in processors.limited if _has_fault(each)],
        "cpu_mechanism": "RAPL" if processors.limited is processors.packages else "cpufreq",
        "has_cpu_limit": bool(processors.limited),
    }
    processors.close()
    return facts


def _describe_card(card: Card, may_limit: bool) -> dict[str, Any]:
    tried = LimitedDevice(card, may_limit)
    tried.hold(None, 0.0)
    tried.read(0.0)
    facts = {
        "model": card.model,
        "memory_mb": card.memory_mb,
        "range": tried.range,
        "limit_watts": tried.limit_watts,
        "fault": tried.fault if _has_fault(tried) else "",
    }
    tried.close()
    return facts


def _has_fault(tried: LimitedDevice) -> bool:
    """Say whether something is wrong. That the node's agent holds the lease is as it should be."""
    return bool(tried.failure or (tried.refusal and not isinstance(tried.refusal, InUse)))
