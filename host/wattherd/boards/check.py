"""Checks a board step by step, from its cable to its nodes, and names the likely cause of the first failure."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from wattherd.boards.admin import LocalAdmin, remote_admin
from wattherd.boards.health import NODE_CURES, REFUSALS, BoardNodeState, cause_text, describe_report, is_silent
from wattherd.boards.session import printable
from wattherd.common.formatting import count, power
from wattherd.errors import UserError
from wattherd.model.interfaces import BoardHealth
from wattherd.site import Site
from wattherd_firmware.hardware import NO_ADDRESS, NO_LINK
from wattherd_firmware.meters.common import PENDING

CHAIN = ("link", "address", "host", "key")
RETRY_SECONDS = 0.25
_listening = threading.Lock()


class CheckStep(NamedTuple):
    name: str
    ok: bool | None
    """Whether the step passed, or None if that is not known."""
    text: str
    may_change: bool = False
    """Whether the result may yet change by itself, as just after a boot."""
    awaits_reading: bool = False
    """Whether the step is a meter whose first reading is yet to come."""


def diagnose(health: BoardHealth | UserError, usb: Mapping[str, Any] | None = None) -> list[CheckStep]:
    """Return the steps. `health` is what the host knows, or why it could not be asked; `usb` is the board's status."""
    if usb and "fault" in usb:
        return [CheckStep("firmware", False, describe_fault(usb))]
    steps = list(_network_steps(health, usb))
    if steps[-1].ok is False:
        return steps + [CheckStep(name, None, "not tried") for name in CHAIN[len(steps) :]]
    if isinstance(health, BoardHealth) and not is_silent(health):
        return [*steps, *_device_steps(health.detail)]
    assert usb
    states = dict(zip(usb["node_names"], usb["nodes"], strict=False))
    return [*steps, *_device_steps(describe_report(usb, dict(usb["meter_names"]), states))]


def describe_fault(usb: Mapping[str, Any]) -> str:
    """Return why a board's loop does not run, with the cure."""
    cure = "run wattherd board flash"
    if usb.get("crashed"):
        cure += ", and if that does not help, check that the board is of a listed model and try another"
    return f"{printable(usb['fault'])}; {cure}"


def _network_steps(health: BoardHealth | UserError, usb: Mapping[str, Any] | None) -> Iterator[CheckStep]:
    known = health if isinstance(health, BoardHealth) else None
    heard = known is not None and not is_silent(known)
    refusal = known.detail["refusal"] if known and not heard else ""
    if not (usb or heard or refusal):
        yield CheckStep(
            "link", False, _why_unheard(health), may_change=known is not None and not known.detail["standalone"]
        )
        return
    if usb and usb["link"] == NO_LINK:
        yield CheckStep("link", False, "there is none; check the Ethernet cable and the switch's port", may_change=True)
        return
    yield CheckStep("link", True, "the cable is in")
    if usb and usb["link"] == NO_ADDRESS:
        cure = "have the board's MAC address admitted, or give it a fixed address in [[boards]]"
        yield CheckStep("address", False, f"no DHCP server answers; {cure}", may_change=True)
        return
    yield CheckStep("address", True, usb["address"] if usb else (known and known.address) or "it has one")
    if usb and "host" not in usb:
        yield CheckStep("host", None, "a standalone board has none")
    elif refusal:
        yield CheckStep("host", True, "the board's messages reach it")
        yield CheckStep("key", False, REFUSALS[refusal], may_change=True)
    elif usb and not usb["answered"]:
        yield CheckStep("host", False, _why_unanswered(health, usb), may_change=True)
    else:
        yield CheckStep("host", True, "it answers the board")
        yield CheckStep("key", True, "the host accepts it" + (_refused(known.detail) if known else ""))


def _why_unheard(health: BoardHealth | UserError) -> str:
    usb = "plug the board into this machine and add --usb"
    if isinstance(health, UserError):
        return f"unknown, since {health}. Or {usb}"
    if health.detail["standalone"]:
        return f"a standalone board reports to no one; {usb}"
    firewall = f"no host (is UDP port {health.detail['host_port']} open on it?)"
    blinks = f"dark, no power; flickering, a crash or no configuration; 1 blink, no link; 2, no address; 3, {firewall}"
    return f"the host does not hear the board. Its LED tells why: {blinks}. Or {usb}"


def _why_unanswered(health: BoardHealth | UserError, usb: Mapping[str, Any]) -> str:
    address, port = usb["host"]
    silent = f"nothing answers the board at {address}, UDP port {port}"
    if isinstance(health, UserError):
        return f"{silent}, and {health}"
    cure = "if the host has another address now, run wattherd board config --write"
    return f"{silent}; check the host's firewall, and a fixed address's network and gateway; {cure}"


def _refused(detail: Mapping[str, Any]) -> str:
    forged = sum(detail.get(side, {}).get("forged", 0) for side in ("refused_by_host", "refused_by_board"))
    return f"; refused so far: {count(forged, 'forged message')}" if forged else ""


def _device_steps(detail: Mapping[str, Any]) -> Iterator[CheckStep]:
    for fault in detail.get("faults", ()):
        yield CheckStep("site file", False, fault)
    if detail.get("awaits_table"):
        yield CheckStep("table", False, "the board does not have the host's table yet", may_change=True)
    for name, meter in detail["meters"].items():
        if meter["cause"] in PENDING:
            yield CheckStep(f"meter {name}", None, cause_text(meter["cause"]), may_change=True, awaits_reading=True)
        elif meter["cause"]:
            yield CheckStep(f"meter {name}", False, cause_text(meter["cause"]))
        else:
            yield CheckStep(f"meter {name}", True, power(meter["watts"]))
    for name, state in detail["nodes"].items():
        if state in NODE_CURES:
            yield CheckStep(f"node {name}", False, f"{state}: {NODE_CURES[state]}")
        elif state == BoardNodeState.STOPPED:
            yield CheckStep(f"node {name}", None, f"stopped; to try its wake, run wattherd node on {name}")
        else:
            ok = True if state == BoardNodeState.RUNNING else None
            yield CheckStep(f"node {name}", ok, state, may_change=state == BoardNodeState.UNKNOWN)


def await_settled(run_check: Callable[[], list[CheckStep]], seconds: float) -> list[CheckStep]:
    """Run the check again, for up to `seconds`, while a step may yet change by itself."""
    deadline = time.monotonic() + seconds
    steps = run_check()
    while any(step.may_change for step in steps) and time.monotonic() < deadline:
        time.sleep(RETRY_SECONDS)
        steps = run_check()
    return steps


def probe_board(site: Site, board: str, data: Path, seconds: float = 8.0) -> list[CheckStep]:
    """Check a board through the host that serves `data`, or else by listening for it. It is thread-safe."""
    if next(b for b in site.boards if b.name == board).standalone:
        return [
            CheckStep("link", None, f"a standalone board is checked on USB, with wattherd board check {board} --usb")
        ]
    deadline = time.monotonic() + seconds
    try:
        if host := remote_admin(data):
            return await_settled(lambda: diagnose(host.health(board)), seconds)
        with _listening, contextlib.closing(LocalAdmin(site, data)) as files:
            steps = await_settled(lambda: diagnose(files.health(board)), max(deadline - time.monotonic(), 4.0))
        alone = f"no host runs on {data}, so this command listened in its place: "
        return [step._replace(text=alone + step.text) if step.ok is False else step for step in steps]
    except UserError as error:
        return [CheckStep("host", False, str(error))]
