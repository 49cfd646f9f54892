"""Tries each meter, board and node of a site once, side by side, for `wattherd check`."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from wattherd.boards.check import probe_board
from wattherd.check.slurm import examine
from wattherd.cloud.prices import probe_pool
from wattherd.common.formatting import power, some
from wattherd.control import Controller
from wattherd.control.messages import MeterFinding
from wattherd.errors import UserError
from wattherd.meters import probe_meter
from wattherd.model.meter_timing import describe_finding
from wattherd.nodes import probe_node
from wattherd.site import Node, Site
from wattherd.site.meters import Meter
from wattherd.site.pools import Pool
from wattherd.store.controller_state import learnt_meters
from wattherd.tariffs.feeds import probe_feed

AT_ONCE = 64


class CheckResult(NamedTuple):
    subject: str
    result: Literal["ok", "failed", "note"]
    text: str


def probe_site(site: Site, data: Path) -> list[CheckResult]:
    # Meters may share a wire, so they take turns. Local nodes of one group are all the same machine.
    meters = [meter for meter in site.meters if meter.driver and not meter.board]
    alike = {
        node.name: node.group.names[0] if node.group.driver != "ssh" else node.name for node in site.nodes.values()
    }
    with ThreadPoolExecutor(AT_ONCE) as pool:
        wired = pool.submit(lambda: [_meter(meter, site) for meter in meters if meter.port])
        networked = [pool.submit(_meter, meter, site) for meter in meters if not meter.port]
        boards = [pool.submit(_board, board.name, site, data) for board in site.boards]
        feeds = [
            pool.submit(lambda feed: CheckResult(f"{feed.signal} feed", *probe_feed(feed, site, time.time())), feed)
            for feed in site.feeds
        ]
        slurm = pool.submit(examine if site.settings.engine == "slurm" else lambda _: [], site)
        clouds = [pool.submit(_cloud, each, site) for each in site.pools]
        nodes = {name: pool.submit(_node, site.nodes[name], site) for name in dict.fromkeys(alike.values())}
        found = ((name, finding) for name, first in alike.items() for finding in nodes[first].result())
        trials = [
            *wired.result(),
            *(trial.result() for trial in (*networked, *boards, *feeds, *clouds)),
            *_grouped(found),
        ]
        return trials + [CheckResult("Slurm", *finding) for finding in slurm.result()]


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
    reading = probe_meter(meter, site)
    if reading.watts is None:
        return CheckResult(f"meter {meter.name}", "failed", str(reading.cause))
    return CheckResult(f"meter {meter.name}", "ok", f"reads {power(reading.watts)}")


def _board(name: str, site: Site, data: Path) -> CheckResult:
    steps = probe_board(site, name, data)
    if failed := next((step for step in steps if step.ok is False), None):
        return CheckResult(f"board {name}", "failed", f"{failed.name}: {failed.text}")
    if passed := [step.name for step in steps if step.ok]:
        return CheckResult(f"board {name}", "ok", ", ".join(passed))
    return CheckResult(f"board {name}", "note", steps[0].text)


def _cloud(pool: Pool, site: Site) -> CheckResult:
    works, words = probe_pool(pool, site.path.absolute().parent)
    return CheckResult(f"pool {pool.name}", "ok" if works else "failed", words)


def _node(node: Node, site: Site) -> list[CheckResult]:
    finding = probe_node(node, site)
    return [
        CheckResult("", "ok" if finding.answers else "note", finding.summary),
        *(CheckResult("", "failed", fault) for fault in finding.faults),
        *(CheckResult("", "note", note) for note in finding.notes),
    ]


def _grouped(findings: Iterable[tuple[str, CheckResult]]) -> list[CheckResult]:
    """One line for all the nodes of which the same is to be said."""
    names: dict[CheckResult, list[str]] = defaultdict(list)
    for name, trial in findings:
        names[trial].append(name)
    return [trial._replace(subject=f"node{'s' * (len(them) > 1)} {some(them)}") for trial, them in names.items()]
