"""The host's own switch for SSH nodes. It wakes and stops them by Wake-on-LAN, SSH, a BMC or a command."""

import contextlib
import ipaddress
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from wakeonlan import create_magic_packet

from wattherd.common.formatting import duration
from wattherd.control.messages import Alarm
from wattherd.model.interfaces import Commit, Inbox
from wattherd.nodes.bmc import switch_by_bmc
from wattherd.nodes.specs import policy, ssh_node
from wattherd.site import Node, Site
from wattherd.site.nodes import PLACEHOLDER
from wattherd_scheduler.ssh import NoAnswer, Unreachable
from wattherd_scheduler.ssh.session import printable
from wattherd_scheduler.system.errors import IS_HOST, InUseError, NodeError
from wattherd_scheduler.util.commands import run_command

BROADCAST = "255.255.255.255"
COMMAND_SECONDS = 60.0
ANSWER_SECONDS = 8.0
"""How long a node has to answer a stop. One that suspends meanwhile does not even close the connection."""
MAX_CONCURRENT = 32
"""The most SSH logins and commands that run at once."""


class SwitchTimeouts(NamedTuple):
    probe_seconds: float = 1.0
    """How long one look at a stopping node waits for an answer. It takes two in a row with none."""
    slack_seconds: float = 30.0
    """A stop has failed after twice `stop_seconds` plus this."""
    watch_seconds: float = 30.0
    """How long a node that failed to stop is still watched, before it goes back to work."""
    alarm_seconds: float = 3600.0


class SwitchOperation(NamedTuple):
    waking: bool
    cancelled: threading.Event
    thread: threading.Thread


def open_switch(site: Site, inbox: Inbox, give_back: Callable[[str], None]) -> "HostSwitch":
    """Return the switch of the site's SSH nodes. `give_back` is told, from any thread, of a node that stays on."""
    return HostSwitch(site, inbox, give_back, SwitchTimeouts())


class HostSwitch:
    """Wakes and stops SSH nodes. Each order runs on its own thread, and a later order for the node ends it."""

    def __init__(self, site: Site, inbox: Inbox, give_back: Callable[[str], None], timeouts: SwitchTimeouts) -> None:
        self._site, self._inbox, self._give_back, self._timeouts = site, inbox, give_back, timeouts
        self._operations: dict[str, SwitchOperation] = {}
        self._errors: dict[str, tuple[float, str]] = {}
        self._slots = threading.Semaphore(MAX_CONCURRENT)

    def wake(self, node: str) -> None:
        running = self._operations.get(node)
        if not (running and running.waking and running.thread.is_alive()):
            self._begin(node, True, self._wake)

    def stop(self, node: str) -> None:
        self._begin(node, False, self._stop)

    def alarms(self) -> Sequence[Alarm]:
        now, nodes, errors = time.monotonic(), self._site.nodes, self._errors.copy()
        return [Alarm(f"switch:{name}", text) for name, (end, text) in errors.items() if now < end and name in nodes]

    def prepare(self, site: Site, rollback: contextlib.ExitStack) -> Commit:
        return lambda: self.reload(site)

    def reload(self, site: Site) -> None:
        """Use a changed site for the orders to come. It cannot fail."""
        self._site = site

    def close(self) -> None:
        for operation in self._operations.values():
            operation.cancelled.set()

    def _begin(self, name: str, waking: bool, work: Callable[[Node, threading.Event], None]) -> None:
        node, earlier, cancelled = self._site.nodes[name], self._operations.get(name), threading.Event()

        def run() -> None:
            if earlier:  # or its command might land after this one's
                earlier.cancelled.set()
                earlier.thread.join(timeout=300)
            try:
                if not cancelled.is_set():
                    work(node, cancelled)
            except Exception:
                self._raise_alarm(node, f"was not {'woken' if waking else 'stopped'}: the host failed; see its log")
                raise

        self._operations[name] = SwitchOperation(
            waking, cancelled, threading.Thread(target=run, name=name, daemon=True)
        )
        self._operations[name].thread.start()

    def _wake(self, node: Node, cancelled: threading.Event) -> None:
        try:
            if node.group.on_command:
                self._command("on_command", node)
            elif node.group.bmc:
                with self._slots:
                    switch_by_bmc(node, self._site, "On")
            elif node.mac or not node.group.always_on:
                send_wake(node)
            self._errors.pop(node.name, None)
        except OSError as error:
            self._raise_alarm(node, str(error))

    def _stop(self, node: Node, cancelled: threading.Event) -> None:
        try:
            self._switch_off(node, cancelled)
            off = True
        except (OSError, NodeError) as error:
            if not cancelled.is_set() and not isinstance(error, InUseError):
                self._raise_alarm(node, f"was not stopped: it {error}")
            off = self._falls_silent(node, cancelled, self._timeouts.watch_seconds)
        if cancelled.is_set():
            return
        if off:
            self._errors.pop(node.name, None)
            self._inbox.news(node.name, "stopped")
        else:
            self._give_back(node.name)

    def _raise_alarm(self, node: Node, words: str) -> None:
        self._errors[node.name] = (time.monotonic() + self._timeouts.alarm_seconds, f"{node.name} {words}")

    def _switch_off(self, node: Node, cancelled: threading.Event) -> None:
        group, began = node.group, time.monotonic()
        if not (node.mac or group.is_switched_on_by_host):
            raise NodeError("could not be woken again; give it mac, bmc or on_command in [[nodes]]")
        settings = policy(node, self._site).to_json()
        by_host = bool(group.off_command or group.bmc)
        by_itself = bool(group.stop_command or not by_host)
        try:
            with self._slots:
                ssh_node(node, self._site).ask("power_off" if by_itself else "may_stop", settings, ANSWER_SECONDS)
        except NoAnswer:
            if not by_itself:
                raise
        except Unreachable:
            if by_host and _is_own_address(node.address):
                raise NodeError(IS_HOST) from None
            by_itself = by_itself and not by_host
        if by_itself:
            self._await_off(node, cancelled, began)
        if by_host and not cancelled.is_set():
            self._order_off(node)
            self._await_off(node, cancelled, began)

    def _order_off(self, node: Node) -> None:
        if node.group.off_command:
            self._command("off_command", node)
        else:
            with self._slots:
                switch_by_bmc(node, self._site, "Off")

    def _command(self, key: str, node: Node) -> None:
        with self._slots:
            run_switch_command(key, node, self._site.path.absolute().parent)

    def _await_off(self, node: Node, cancelled: threading.Event, began: float) -> None:
        """Wait until the node is silent and `stop_seconds` have passed, as its network goes before its power."""
        seconds = 2 * node.group.stop_seconds + self._timeouts.slack_seconds
        if not self._falls_silent(node, cancelled, seconds):
            raise OSError(f"still answers after {duration(seconds)}; check its stop_command or off_command")
        cancelled.wait(began + node.group.stop_seconds - time.monotonic())

    def _falls_silent(self, node: Node, cancelled: threading.Event, seconds: float) -> bool:
        began, misses, probe = time.monotonic(), 0, self._timeouts.probe_seconds
        while not cancelled.is_set() and (misses or time.monotonic() - began < seconds):
            looked = time.monotonic()
            misses = 0 if answers(node, probe) else misses + 1
            if misses == 2:
                return True
            cancelled.wait(looked + probe - time.monotonic())
        return False


def answers(node: Node, seconds: float) -> bool:
    """Return whether the machine is on. sshd ends early in a shutdown, so a refusal counts, unless a tunnel's."""
    try:
        socket.create_connection((node.address, node.group.ssh_port), seconds).close()
    except ConnectionRefusedError:
        return not _is_loopback(node.address)
    except socket.gaierror as error:  # a name that goes with its machine, or a name server that is away
        return error.errno != socket.EAI_NONAME
    except OSError:
        return False
    return True


def _route(address: str) -> tuple[str, str] | None:
    """Return the IP addresses at this end and at the other, or None if there is no route."""
    with contextlib.suppress(OSError):
        family, kind, _, _, place = socket.getaddrinfo(address, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(place)  # sends nothing
            return probe.getsockname()[0], str(place[0])
    return None


def _is_loopback(address: str) -> bool:
    route = _route(address)
    return route is not None and ipaddress.ip_address(route[1]).is_loopback


def _is_own_address(address: str) -> bool:
    route = _route(address)
    return route is not None and (route[0] == route[1] or _is_loopback(address))


def send_wake(node: Node) -> None:
    """Send the wake packet, which nothing acknowledges. Raise OSError, with words that follow the node's name."""
    group = node.group
    if node.mac is None:
        raise OSError("cannot be woken; give it mac, bmc or on_command in [[nodes]]")
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            if interface := group.wake_interface or _source_address(node):
                _bind_to(sender, interface)
            sender.sendto(create_magic_packet(node.mac), (group.wake_broadcast, group.wake_port))
    except OSError as error:
        way = f" by {group.wake_interface}" if group.wake_interface else ""
        cure = "check wake_broadcast and wake_interface in [[nodes]]"
        raise OSError(f"got no wake packet to {group.wake_broadcast}{way} ({error.strerror}); {cure}") from None


def _source_address(node: Node) -> str | None:
    """Return the host's address on the way to the node. A broadcast leaves by one card only, and this picks it."""
    if node.group.wake_broadcast == BROADCAST:
        with contextlib.suppress(OSError, UnicodeError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((node.address, node.group.ssh_port))  # sends nothing
            return str(probe.getsockname()[0])
    return None


def _bind_to(sender: socket.socket, interface: str) -> None:
    try:
        ipaddress.IPv4Address(interface)
    except ValueError:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface.encode())
    else:
        sender.bind((interface, 0))


def run_switch_command(key: str, node: Node, folder: Path, seconds: float = COMMAND_SECONDS) -> None:
    """Run the node's `on_command` or `off_command`. Raise OSError, with words that follow the node's name.

    The site file allows nothing in the placeholders' values that a shell would act on.
    """
    command = PLACEHOLDER.sub(lambda found: str(getattr(node, found[1])), getattr(node.group, key))
    with tempfile.TemporaryFile() as output:
        try:
            status = run_command(["/bin/sh", "-c", command], seconds, cwd=folder, output=output).returncode
        except subprocess.TimeoutExpired:
            raise OSError(f"has an {key} that did not end within {seconds:g} s; try it in a shell") from None
        if status:
            output.seek(max(0, output.tell() - 300))
            last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
            said = f": {printable(last)}" if last else ""
            raise OSError(f"has an {key} that failed (status {status}{said}); try it in a shell")
