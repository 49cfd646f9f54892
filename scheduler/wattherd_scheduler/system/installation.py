"""What wattherd adds to a machine, and how it is taken off again.

Each change is written into a record before it is made, so that only wattherd's own changes are ever undone.
"""

from __future__ import annotations

import contextlib
import filecmp
import inspect
import json
import os
import shutil
from pathlib import Path
from typing import Any

from wattherd_scheduler.system import service, wake_on_lan
from wattherd_scheduler.system.accounts import look_up
from wattherd_scheduler.system.agent_dir import AgentDir
from wattherd_scheduler.system.errors import NodeError
from wattherd_scheduler.throttle.marks import has_jobs
from wattherd_scheduler.util.files import write_atomically

VERSION = 1
ACCOUNT_FILES = [Path("/etc", name) for name in ("passwd", "shadow", "group", "gshadow", "subuid", "subgid")]
"""useradd and userdel overwrite the backup of each, whose name ends in a dash."""

# The setting is made again at shutdown, since network managers and power savers may have reset it meanwhile.
WAKE_UNIT = """\
# Written by wattherd node add.
[Unit]
Description=Wake-on-LAN for wattherd ({node})
Wants=network-online.target
After=network-online.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart="{python}" -IS {script} {mac}
ExecStop="{python}" -IS {script} {mac}

[Install]
WantedBy=multi-user.target
"""


class Installation:
    """One node's share of this machine. Every method may be repeated, and raises NodeError or OSError."""

    def __init__(self, node: str, folder: str) -> None:
        self._node, self._home = node, AgentDir(Path(folder).expanduser() / node)
        self._path = self._home.private / "installation.json"
        self._wake_unit = f"wattherd-wake-{node}.service"
        self._record: dict[str, Any] = {"version": VERSION}
        with contextlib.suppress(FileNotFoundError):
            try:
                self._record = dict(json.loads(self._path.read_bytes()))
            except (ValueError, TypeError):
                raise NodeError(f"has a damaged {self._path}; remove that file, and what it listed by hand") from None
        if self._record["version"] > VERSION:
            raise NodeError("was set up by a newer wattherd; upgrade this one")

    def describe(self, public_keys: list[str]) -> dict[str, Any]:
        """Return what `remove` would take off. `public_keys` are the host's, whoever authorized them."""
        record, pid = self._record, self._home.pid()
        account = look_up(record.get("account", ""))
        return {
            "is_busy": bool(pid and has_jobs(pid)),
            "folder": str(self._home.folder.parent) if self._home.folder.parent.exists() else None,
            "has_service": Path(service.UNITS, service.unit_name(self._node)).exists(),
            "account": account and [account.name, account.home],
            "wake_on_lan": "wake_on_lan" in record,
            "added_key": "key" in record,
            "other_key": "key" not in record and _without(_key_lines(), public_keys) != _key_lines(),
        }

    def add_key(self, public_key: str) -> None:
        """Let the key log in to this account, with no terminal and no forwarding."""
        path, lines = _authorized_keys(), _key_lines()
        if _without(lines, [public_key]) != lines:
            return
        separator = b"\n" if lines and not lines[-1].endswith(b"\n") else b""
        made = [str(each) for each in (path, path.parent) if not each.exists()]
        self._note("key", {"public": public_key, "made": made, "added_line_end": bool(separator)})
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
            file.write(separator + f"restrict {public_key} wattherd\n".encode())

    def add_account(self, name: str) -> None:
        """Create an account for jobs, which nobody can log in to."""
        if look_up(name):
            return
        home = Path("/var/lib", name)
        if home.exists():
            raise NodeError(f"has a folder {home} already; move it away, or name another account with --account")
        self._note("account", name)
        for path in ACCOUNT_FILES:
            for each in filter(Path.exists, (path, Path(f"{path}-"))):
                shutil.copy2(each, self._home.private)
        service.run_tool("useradd", "--system", "--user-group", "--create-home", "--home-dir", str(home), name)

    def enable_wake_on_lan(self, mac: str) -> None:
        """Turn Wake-on-LAN on, and with systemd keep it on across boots."""
        card = wake_on_lan.card_with(mac)
        if card is None:
            raise NodeError(f"has no network card with the mac {mac}")
        if "wake_on_lan" not in self._record:
            self._note("wake_on_lan", {"mac": mac, "modes": wake_on_lan.modes(card)})
        wake_on_lan.set_modes(card, wake_on_lan.WAKE_MAGIC)
        if service.has_systemd():
            script = self._home.private / "wake_on_lan.py"
            write_atomically(script, inspect.getsource(wake_on_lan).encode())
            unit = WAKE_UNIT.format(node=self._node, python=service.python_in_unit(), script=script, mac=mac)
            service.start_unit(self._wake_unit, unit)

    def end_agent(self) -> None:
        """Have the agent hand its tasks over and end, and take its service away."""
        service.remove_unit(service.unit_name(self._node))
        self._home.stop()

    def remove(self, public_keys: list[str]) -> None:
        """Undo all that the record has, and take off the agent and these keys. The keys go last, to allow a retry."""
        self.end_agent()
        service.remove_unit(self._wake_unit)
        if (wake := self._record.get("wake_on_lan")) and (card := wake_on_lan.card_with(wake["mac"])):
            wake_on_lan.set_modes(card, wake["modes"])
        if "account" in self._record:
            self._remove_account(self._record["account"])
        self._remove_folder()
        self._remove_keys(public_keys)

    def _note(self, change: str, details: object) -> None:
        self._record[change] = details
        umask = os.umask(0o022)  # jobs' accounts must be able to pass through the folders
        try:
            self._home.make()
        finally:
            os.umask(umask)
        write_atomically(self._path, json.dumps(self._record).encode(), mode=0o600, durable=True)

    def _remove_account(self, name: str) -> None:
        if look_up(name):
            service.run_tool("userdel", name)
        shutil.rmtree(Path("/var/lib", name), ignore_errors=True)
        for path in ACCOUNT_FILES:
            saved, backup = self._home.private / path.name, Path(f"{path}-")
            if saved.exists() and filecmp.cmp(saved, path, shallow=False):  # else the backup is of a later change
                if Path(f"{saved}-").exists():
                    shutil.copy2(f"{saved}-", backup)
                else:
                    backup.unlink(missing_ok=True)

    def _remove_folder(self) -> None:
        """Remove the node's folder, and the agent's files beside it unless another node shares them."""
        folder = self._home.folder.parent
        if self._home.folder.exists():
            shutil.rmtree(self._home.folder)
        if not any(folder.glob("*/private")):
            for path in [*folder.glob("agent-*.pyz"), folder / "agent.pyz"]:
                path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                folder.rmdir()

    def _remove_keys(self, public_keys: list[str]) -> None:
        added, lines = self._record.get("key", {}), _key_lines()
        kept = _without(lines, [*public_keys, *([added["public"]] if added else [])])
        if kept == lines:
            return
        content = b"".join(kept)
        if added.get("added_line_end") and kept == lines[:-1]:
            content = content[:-1]
        write_atomically(_authorized_keys().resolve(), content, keep_permissions=True)
        for path in map(Path, [] if content else added.get("made", [])):
            with contextlib.suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()


def _authorized_keys() -> Path:
    return Path("~/.ssh/authorized_keys").expanduser()


def _key_lines() -> list[bytes]:
    with contextlib.suppress(FileNotFoundError):
        return _authorized_keys().read_bytes().splitlines(keepends=True)
    return []


def _without(lines: list[bytes], public_keys: list[str]) -> list[bytes]:
    """Return the lines that hold none of the keys, each of which is given as its type and its Base64."""
    blobs = {key.split()[1].encode() for key in public_keys}
    return [line for line in lines if line.lstrip().startswith(b"#") or blobs.isdisjoint(line.split())]
