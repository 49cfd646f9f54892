"""The host as a systemd service: its unit, and what it tells the service manager."""

import logging
import os
import socket
import sys
import time
from pathlib import Path

STATUS_SECONDS = 10.0
log = logging.getLogger(__name__)
UNIT = """\
# Written by wattherd service.
[Unit]
Description=wattherd host
Wants=network-online.target
After=network-online.target time-sync.target
StartLimitIntervalSec=0

[Service]
User={user}
ExecStart={command}
{state}
# The web process speaks for the host, for as long as it hears the control loop turn.
Type=notify
NotifyAccess=all
WatchdogSec=30
WatchdogSignal=SIGTERM
TimeoutStopSec=20
Restart=always
RestartSec=3
SyslogIdentifier=wattherd

# Local nodes' agents outlive the host, throttle through cgroups, and survive a job that runs out of memory.
KillMode=process
Delegate=yes
OOMPolicy=continue

NoNewPrivileges=yes
ProtectSystem=full
ReadWritePaths={writable}

[Install]
WantedBy=multi-user.target
"""


def unit(site: Path, data: Path, listen: str, user: str) -> str:
    """Return the unit for these absolute paths. The site file's folder stays writable, for the page to save limits."""
    command = [sys.executable, "-m", "wattherd", "serve", "--site", site, "--data", data, "--listen", listen]
    is_state = data.parent == Path("/var/lib")
    return UNIT.format(
        user=user,
        command=" ".join(_quote(word).replace("$", "$$") for word in command),
        state=f"StateDirectory={_quote(data.name)}\nStateDirectoryMode=0711\n" if is_state else "",
        writable=" ".join(map(_quote, [site.parent] if is_state else [site.parent, data])),
    )


def _quote(value: object) -> str:
    text = str(value).replace("%", "%%")
    if text and all(c.isalnum() or c in "/._-:@+[]" for c in text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


class SystemdNotifier:
    """Tells systemd, if it runs the host, that all is well. No job can, as the socket leaves the environment."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds = os.environ.pop("WATCHDOG_USEC", "")
        os.environ.pop("WATCHDOG_PID", None)
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._period = min(STATUS_SECONDS, int(microseconds) / 4e6) if microseconds.isdecimal() else STATUS_SECONDS
        self._next = 0.0

    def is_due(self) -> bool:
        return bool(self._address) and time.monotonic() >= self._next

    def notify(self, status: str) -> None:
        """Feed the watchdog. The first call ends the service's start, and `systemctl status` shows `status`."""
        self._next = time.monotonic() + self._period
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            try:
                notices.sendto(f"READY=1\nWATCHDOG=1\nSTATUS={status}".encode(), socket.MSG_DONTWAIT, self._address)
            except OSError as error:
                log.warning("systemd cannot be told that the host is well, and may restart it: %s", error)
