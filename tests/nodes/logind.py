"""A stand-in for logind, on a D-Bus of its own inside a node of the lab. It can switch nothing off.

It answers the real loginctl, busctl and systemd-inhibit as systemd 257 on Debian 13 does: an SSH session has no TTY,
and an inhibitor lasts until its pipe is closed. The sessions are in /var/lib/sessions.json.
"""

import json
import os
import select
import subprocess
from pathlib import Path

from jeepney import HeaderFields, MatchRule, new_error, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

SOCKET = "/run/dbus/system_bus_socket"
CONFIG = f"""<busconfig><listen>unix:path={SOCKET}</listen><auth>EXTERNAL</auth><policy context="default">
<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"""
SESSION = "/org/freedesktop/login1/session/"
SETTINGS = {"RemoveIPC": True, "KillUserProcesses": True}


class Logind:
    def __init__(self, bus):
        self._bus, self._inhibitors = bus, {}

    def answer(self, call):
        method = getattr(self, call.header.fields[HeaderFields.member], None)
        if method is None:
            self._bus.send(new_error(call, "org.freedesktop.DBus.Error.UnknownMethod"))
            return
        signature, value = method(call, *call.body)
        self._bus.send(new_method_return(call, signature, (value,)))
        if signature == "h":
            os.close(value)

    def Inhibit(self, call, what, who, why, mode):
        question = message_bus.GetConnectionUnixProcessID(call.header.fields[HeaderFields.sender])
        ours, theirs = os.pipe()
        self._inhibitors[ours] = (what, who, why, mode, 0, *self._bus.send_and_get_reply(question).body)
        return "h", theirs

    def ListInhibitors(self, call):
        return "a(ssssuu)", [row for pipe, row in self._inhibitors.items() if not select.select([pipe], [], [], 0)[0]]

    def CanPowerOff(self, call):
        return "s", "challenge"

    def ListSessions(self, call):
        return "a(susso)", [(id, 1000, each["Name"], "", SESSION + id) for id, each in _sessions().items()]

    def GetSession(self, call, id):
        return "o", SESSION + id

    def Get(self, call, interface, name):
        return "v", _variant({**SETTINGS, **self._session(call)}[name])

    def GetAll(self, call, interface):
        return "a{sv}", {name: _variant(value) for name, value in self._session(call).items()}

    def _session(self, call):
        usual = {"Class": "user", "Type": "tty", "State": "active", "TTY": "", "IdleHint": False}
        return usual | _sessions().get(call.header.fields[HeaderFields.path].removeprefix(SESSION), {})


def _variant(value):
    return {str: "s", bool: "b", int: "u"}[type(value)], value


def _sessions():
    return json.loads(Path("/var/lib/sessions.json").read_text())


def main():
    assert os.path.isdir("/run/lab"), "it runs only inside a node of the lab, whose /run is its own"
    for folder in ("/run/dbus", "/run/systemd/system", "/run/systemd/sessions"):
        os.makedirs(folder, exist_ok=True)
    Path("/run/dbus/config").write_text(CONFIG)
    daemon = subprocess.Popen(
        ["dbus-daemon", "--config-file=/run/dbus/config", "--print-address"], stdout=subprocess.PIPE
    )
    bus = open_dbus_connection(daemon.stdout.readline().decode().strip(), enable_fds=True)
    logind = Logind(bus)
    with bus.filter(MatchRule(type="method_call"), bufsize=100) as calls:
        bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.login1"))
        print("ready", flush=True)
        while True:
            logind.answer(bus.recv_until_filtered(calls))


if __name__ == "__main__":
    main()
