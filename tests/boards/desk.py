"""A board on the technician's desk: real MicroPython behind a serial port, and a site for it."""

import os
import pty
import select
import socket
import subprocess
import threading
import tty

from tests.helpers import ROOT, need, until
from wattherd.boards.flash import MAIN_TEXT
from wattherd_firmware.emulator import RESET_STATUS

# What the chip's own MicroPython would bring, kept on loopback. Then, as on a board, main.py and the REPL.
BOOT = """
import os, sys
sys.path.insert(0, {firmware!r})
from wattherd_firmware import emulator
sys.path.pop(0)
for name in [name for name in sys.modules if name.startswith("wattherd")]:
    del sys.modules[name]
import ffi, socket, time
chip = emulator.FakeChip({{"bind": "127.0.0.1", "uarts": {{"0": {uart}}}}})
chip.unique_id = lambda: {chip!r}
chip.reset = lambda: ffi.open("libc.so.6").func("v", "_exit", "i")({reset})
class Loopback:
    def __getattr__(self, name):
        return getattr(socket, name)
    def getaddrinfo(self, address, port):
        return socket.getaddrinfo("127.0.0.1", port)
sys.modules.update(machine=chip, network=chip, socket=Loopback())
if "main.py" in os.listdir():
    exec(open("main.py").read())
"""


def free_udp_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def site_text(board_keys="", node_keys="", meters=None):
    """One board on loopback, with an SDM120 and two local nodes."""
    meter = '[[meters]]\nname = "office"\nmeasures = "office"\ndriver = "modbus"\nmodel = "sdm120"\nboard = "rack1"\n'
    meter += "timeout_seconds = 2\n"
    host = "" if "standalone" in board_keys else 'host = "127.0.0.1"'
    return f"""
[site]
sample_seconds = 0.2
allow_root_jobs = true

{meters or meter}
[[limits]]
watts = 1000

[[nodes]]
name = "pc[1-2]"
idle_watts = 20
full_watts = 120
boot_seconds = 10
stop_seconds = 1
driver = "local"
wake_broadcast = "127.0.0.1"
{node_keys}

[[boards]]
name = "rack1"
nodes = "pc[1-2]"
port = {free_udp_port()}
host_port = {free_udp_port()}
{host}
{board_keys}
"""


class UsbBoard:
    """`port` is its serial port and `flash` its files. The cable is pulled when `cable_bytes` more have gone in."""

    def __init__(self, folder, chip, uart):
        self.flash, self.cable_bytes, self.boots = folder / "flash", float("inf"), 0
        self.flash.mkdir(parents=True)
        boot = folder / "boot.py"
        boot.write_text(BOOT.format(firmware=str(ROOT / "firmware"), uart=uart.fileno(), chip=chip, reset=RESET_STATUS))
        self._command, self._uart = [need("micropython"), "-X", "heapsize=300k", "-i", boot], uart
        self._outer, self._laptop = pty.openpty()
        tty.setraw(self._laptop)
        os.set_blocking(self._outer, False)
        self.port = os.ttyname(self._laptop)
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        until(lambda: self.boots, "MicroPython to start")  # or its fork might hold the lock of a port that is open

    def _run(self):
        while not self._closing:
            inner, console = pty.openpty()
            tty.setraw(console)
            with subprocess.Popen(
                self._command,
                cwd=self.flash,
                env={"MICROPYPATH": f"{self.flash}:.frozen", "HOME": str(self.flash.parent)},
                **dict.fromkeys(("stdin", "stdout", "stderr"), console),
                pass_fds=[self._uart.fileno()],
            ) as process:
                self.boots += 1
                self._carry(inner, process)
                process.kill()
            os.close(inner)
            os.close(console)

    def _carry(self, inner, process):
        """On a board, the USB driver turns Ctrl-C into an interrupt of the running program."""
        in_main = any(path.read_bytes() == MAIN_TEXT for path in self.flash.glob("main.py"))
        while process.poll() is None and not self._closing:
            for ready in select.select([inner, self._outer], [], [], 0.05)[0]:
                data = os.read(ready, 4096)
                if ready == inner:
                    if select.select([], [self._outer], [], 0)[1]:
                        os.write(self._outer, data)
                    continue
                self.cable_bytes -= len(data)
                if self.cable_bytes < 0:
                    self.cable_bytes = float("inf")
                    return
                if in_main and b"\x03" in data:
                    in_main = False
                    process.send_signal(2)
                os.write(inner, data)

    def close(self):
        self._closing = True
        self._thread.join(10)
        os.close(self._outer)
        os.close(self._laptop)
