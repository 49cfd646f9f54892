"""What many boards cost one host.

Each board is the real firmware under MicroPython, with its own key, UDP socket and Modbus meter, read once a second.
They boot at random moments, and get their tables from a real `serve`. Its processes' CPU time is then taken, and the
readings in its history are counted against those that the meters gave.

    python benchmarks/boards.py [--boards 1 200] [--nodes 4] [--seconds 20]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.boards.desk import free_udp_port
from tests.helpers import ROOT, need, until
from tests.host.rig import Rig
from wattherd.boards.keys import keys_for
from wattherd.boards.tables import network_config
from wattherd.site import read_site
from wattherd.store.history import History

BOARDS_A_PROCESS = 25
SITE = "[site]\nsample_seconds = 1\n[[limits]]\nwatts = 1e6\n"
RACK = """
[[meters]]
name = "meter{n}"
measures = "building"
driver = "modbus"
model = "sdm630"
board = "rack{n}"
timeout_seconds = 5

[[nodes]]
name = "pc{n}-[1-{nodes}]"
idle_watts = 60
full_watts = 100
driver = "local"
wake_broadcast = "127.0.0.1"

[[boards]]
name = "rack{n}"
nodes = "pc{n}-[1-{nodes}]"
host = "127.0.0.1"
host_port = {port}
"""
# A meter's watts count its readings, so that one which is lost or doubled shows.
FIRMWARE = """
import json, random, struct, sys, time
from wattherd_firmware.board import BoardLoop
from wattherd_firmware.emulator import EmulatedHardware, FakeChip
from wattherd_firmware.meters.common import crc16
from wattherd_firmware.pins import BOARDS

class Meter:
    def __init__(self, number, **settings):
        self.count, self.reply = 0, None
    def write(self, request):
        self.count += 1
        frame = b"\\x01\\x04\\x04" + struct.pack(">f", self.count)
        self.reply = frame + struct.pack("<H", crc16(frame, 0xFFFF))
    def flush(self):
        pass
    def read(self):
        reply, self.reply = self.reply, None
        return reply

chip, boards = FakeChip({"bind": "127.0.0.1"}), []
chip.UART = Meter
waiting = [(time.time() + 3 * random.random(), config) for config in json.load(open(sys.argv[-1]))]
while True:
    for boot in [boot for boot in waiting if boot[0] < time.time()]:
        waiting.remove(boot)
        port = EmulatedHardware(BOARDS["w5500-evb-pico"], chip, chip, chip)
        port.connect(boot[1])
        boards.append(BoardLoop(port, boot[1], boot[1]["name"] + "-"))
    for board in boards:
        board.tick()
    time.sleep(0.02)
"""


@contextlib.contextmanager
def running_boards(rig):
    boards = read_site(rig.site_path).boards
    keys = keys_for(rig.data, [board.name for board in boards])
    configs = [network_config(board) | {"key": keys[board.name].secret, "port": 0} for board in boards]
    command = [need("micropython"), "-X", "heapsize=2M", "-c", FIRMWARE]
    env = {"MICROPYPATH": f"{ROOT / 'firmware'}{os.pathsep}.frozen"}
    with contextlib.ExitStack() as stack:
        for first in range(0, len(configs), BOARDS_A_PROCESS):
            some = f"boards-{first}.json"
            (rig.folder / some).write_text(json.dumps(configs[first : first + BOARDS_A_PROCESS]))
            process = stack.enter_context(subprocess.Popen([*command, some], cwd=rig.folder, env=env))
            stack.callback(process.kill)
        yield


def cpu_seconds(rig):
    host = psutil.Process(rig.process.pid)
    return sum(sum(process.cpu_times()[:2]) for process in [host, *host.children(recursive=True)])


def measure(folder, boards, nodes, seconds):
    port = free_udp_port()
    site = SITE + "".join(RACK.format(n=n, nodes=nodes, port=port) for n in range(boards))
    with Rig(folder, site, echo=False) as rig, running_boards(rig):
        until(lambda: time.sleep(1) or min(m["watts"] or 0 for m in rig.status()["meters"]) > 8, "every board", 120)
        start, used = time.time(), cpu_seconds(rig)
        time.sleep(seconds)
        end, used = time.time(), cpu_seconds(rig) - used
        history = History(rig.data)
        until(lambda: time.sleep(1) or any(history.readings(end + 2, end + 60)), "the history")
        counts = {}
        for reading in history.readings(start, end):
            counts.setdefault(reading.meter, []).append(round(reading.watts))
        alarms = len(rig.status()["alarms"])
    given = sum(max(its) - min(its) + 1 for its in counts.values())
    stored = sum(map(len, counts.values()))
    print(f"| {len(counts)} | {boards * nodes} | {given:,} | {stored:,} | {alarms} | {used / (end - start):.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--boards", type=int, nargs="+", default=[1, 200])
    parser.add_argument("--nodes", type=int, default=4, help="on each board")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    print("| Boards | Nodes | Readings given | Stored | Alarms | Share of a core |\n" + "| --- " * 6 + "|")
    for boards in options.boards:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), boards, options.nodes, options.seconds)


if __name__ == "__main__":
    main()
