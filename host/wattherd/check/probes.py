"""Tries each meter, board and node of a site once, side by side, for `wattherd check`."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Literal, NamedTuple

from wattherd.boards.check import probe_board
from wattherd.check.jobs import prove_node
from wattherd.check.slurm import examine
from wattherd.cloud.probe import probe_pool
from wattherd.common.formatting import duration, power, some
from wattherd.control import Controller
from wattherd.control.messages import MeterFinding
from wattherd.errors import UserError
from wattherd.meters import NoReading, probe_meter
from wattherd.meters.nut import read_flags
from wattherd.model.describe import describe_finding
from wattherd.mqtt.probe import probe_broker
from wattherd.nodes import probe_node
from wattherd.site import Node, Site
from wattherd.site.meters import Meter
from wattherd.site.mqtt import Mqtt
from wattherd.site.pools import Pool
from wattherd.site.tariffs import Feed
from wattherd.site.ups import Ups
from wattherd.store.state_file import learnt_meters
from wattherd.tariffs.feeds import probe_feed

MAX_THREADS = 64
METER_SECONDS = 200.0
"""How long a meter may take. A total that is published every minute needs three messages to give watts."""
NOTICE_SECONDS = 12.0
"""After this long, the user is told which meters keep the check waiting."""


class CheckResult(NamedTuple):
    """One line of the output of `wattherd check`."""

    subject: str
    result: Literal["ok", "failed", "note"]
    text: str


def probe_site(site: Site, data: Path, say: Callable[[str], None], users: Sequence[str] = ()) -> list[CheckResult]:
    """Try every part of the site, with a job for each of `users`. `say` is told if slow meters keep it waiting."""
    polled = [meter for meter in site.meters if meter.driver and not meter.board]
    # Local nodes of one group are all the same machine, so one of them stands for the rest.
    alike = {
        node.name: node.group.names[0] if node.group.driver != "ssh" else node.name for node in site.nodes.values()
    }
    with ThreadPoolExecutor(MAX_THREADS) as pool, ThreadPoolExecutor(1) as bus:
        # Modbus meters may share a serial line, so they take turns.
        meters = {
            meter.name: (bus if meter.port and meter.driver in ("modbus", "sunspec") else pool).submit(
                _meter, meter, site
            )
            for meter in sorted(polled, key=lambda meter: not meter.port)
        }
        others = [pool.submit(_board, board.name, site, data) for board in site.boards]
        others += [pool.submit(_feed, feed, site) for feed in site.feeds]
        others += [pool.submit(_cloud, each, site) for each in site.pools]
        others += [pool.submit(_broker, site.mqtt, site)] if site.mqtt else []
        others += [pool.submit(_ups, ups) for ups in site.ups]
        slurm = pool.submit(examine if site.settings.engine == "slurm" else lambda _: [], site)
        nodes = {
            name: pool.submit(_node, site.nodes[name], site, data, users) for name in dict.fromkeys(alike.values())
        }
        unfinished = wait(meters.values(), NOTICE_SECONDS).not_done
        if slow := [name for name, probe in meters.items() if probe in unfinished]:
            say(f"Waiting up to {duration(METER_SECONDS)} for a reading from {some(slow)}…")
        return [
            *(probe.result() for probe in (*meters.values(), *others)),
            *_grouped((name, result) for name, first in alike.items() for result in nodes[first].result()),
            *(CheckResult("Slurm", *finding) for finding in slurm.result()),
        ]


def look_up_timings(site: Site, data: Path) -> tuple[Sequence[MeterFinding], list[CheckResult]]:
    """Return what the host's saved state and the site file say of each meter's timing, and a line for each."""
    try:
        learnt, why_not = learnt_meters(site, data), f"nothing is known yet, as no host has run on {data}"
    except UserError as error:
        learnt, why_not = (), f"what was learnt is not known, as {error}"
    findings = learnt or Controller(site).meter_findings()
    return findings, [
        CheckResult(
            f"timing of {each.name}",
            "note" if each.source == "assumed" else "ok",
            describe_finding(each) if learnt or each.source == "stated" else why_not,
        )
        for each in findings
    ]


def _meter(meter: Meter, site: Site) -> CheckResult:
    reading = probe_meter(meter, site, METER_SECONDS)
    if reading.watts is None:
        return CheckResult(f"meter {meter.name}", "note" if reading.pending else "failed", reading.cause)
    text = ". ".join([f"reads {power(reading.watts)}", *reading.notes])
    return CheckResult(f"meter {meter.name}", "note" if reading.notes else "ok", text)


def _ups(ups: Ups) -> CheckResult:
    try:
        flags = read_flags(ups)
    except NoReading as missing:
        return CheckResult(f"UPS {ups.title}", "failed", str(missing))
    if "OB" in flags:
        return CheckResult(f"UPS {ups.title}", "note", "is on battery, which sheds the nodes")
    return CheckResult(f"UPS {ups.title}", "ok", f"is not on battery ({' '.join(sorted(flags))})")


def _board(name: str, site: Site, data: Path) -> CheckResult:
    steps = probe_board(site, name, data)
    if failed := next((step for step in steps if step.ok is False), None):
        return CheckResult(f"board {name}", "failed", f"{failed.name}: {failed.text}")
    if waiting := next((step for step in steps if step.awaits_reading), None):
        return CheckResult(f"board {name}", "note", f"{waiting.name}: {waiting.text}")
    if passed := [step.name for step in steps if step.ok]:
        return CheckResult(f"board {name}", "ok", ", ".join(passed))
    return CheckResult(f"board {name}", "note", steps[0].text)


def _feed(feed: Feed, site: Site) -> CheckResult:
    return CheckResult(f"{feed.signal} feed", *probe_feed(feed, site, time.time()))


def _cloud(pool: Pool, site: Site) -> CheckResult:
    works, words = probe_pool(pool, site.path.absolute().parent)
    return CheckResult(f"pool {pool.name}", "ok" if works else "failed", words)


def _broker(table: Mqtt, site: Site) -> CheckResult:
    works, words = probe_broker(table, site)
    return CheckResult("MQTT", "ok" if works else "failed", words)


def _node(node: Node, site: Site, data: Path, users: Sequence[str]) -> list[CheckResult]:
    finding = probe_node(node, site)
    return [
        CheckResult("", "ok" if finding.answers else "note", finding.summary),
        *(CheckResult("", "failed", fault) for fault in finding.faults),
        *(CheckResult("", "note", note) for note in finding.notes),
        *(CheckResult("", *line) for line in (prove_node(node, site, data, users) if finding.answers else ())),
    ]


def _grouped(results: Iterable[tuple[str, CheckResult]]) -> list[CheckResult]:
    """Return one line for all the nodes of which the same is to be said."""
    nodes: dict[CheckResult, list[str]] = defaultdict(list)
    for name, result in results:
        nodes[result].append(name)
    return [
        result._replace(subject=f"{'nodes' if len(names) > 1 else 'node'} {some(names)}")
        for result, names in nodes.items()
    ]
