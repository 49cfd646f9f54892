"""The nodes' cards and processors, as the page, the API and the metrics show them."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from wattherd_scheduler.protocol.hardware import HardwareReport


class DeviceStatus(NamedTuple):
    """One card, or all the processors, of a running node. All is measured there, and what cannot be is None."""

    node: str
    kind: Literal["gpu", "cpu"]
    number: int | None
    """A card's number on its node."""
    model: str
    memory_mb: int | None
    watts: float | None
    limit_watts: float | None
    """The power limit in force, as read back from the device."""
    utilization: float | None
    task: str
    """The task that has the card, or under Slurm the job."""
    fault: str
    """Why it takes no limit or cannot be read."""


def device_statuses(reports: Mapping[str, HardwareReport]) -> Iterator[DeviceStatus]:
    for node, report in reports.items():
        for card in report.cards:
            measured = card.watts, card.limit_watts, None if card.is_lost else card.utilization
            yield DeviceStatus(node, "gpu", card.number, card.model, card.memory_mb, *measured, card.holder, card.fault)
        if report.cpu_watts is not None or report.cpu_range:
            watts = report.cpu_watts, report.cpu_limit_watts
            yield DeviceStatus(node, "cpu", None, "", None, *watts, None, "", report.cpu_fault)
