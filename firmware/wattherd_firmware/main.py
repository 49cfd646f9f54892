"""From power-on to the loop, and what happens when the loop ends. The board's own main.py calls `main()`."""

import gc
import json
import select
import sys
import time

from wattherd_firmware import schemas, storage
from wattherd_firmware.board import BoardLoop
from wattherd_firmware.hardware import WATCHDOG_MS, Hardware
from wattherd_firmware.pins import BOARDS
from wattherd_firmware.protocol import Refused, parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TICK_MS = 10
UNGUARDED_MS = 3000
"""The watchdog starts this long after a boot, so that any tool can get in first."""
MAINTENANCE_SECONDS = 600
CRASH_PAUSE_MS = 5000
COLLECT_BYTES = 16384
STATUS_PREFIX = "wattherd status "


class Console:
    """A "?" on the USB port is answered with one line of JSON. The loop goes on meanwhile."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._poll.register(sys.stdin, select.POLLIN)

    def asked(self) -> bool:
        return bool(self._poll.poll(0)) and sys.stdin.buffer.read(1) == b"?"

    def tell(self, status: "dict[str, Any]") -> None:
        print(STATUS_PREFIX + json.dumps(status))


def read_config() -> "dict[str, Any]":
    try:
        config: dict[str, Any] = parse(storage.load(storage.CONFIG_FILE) or "", schemas.CONFIG)
    except Refused:
        raise storage.DamagedFile("is missing or incomplete") from None
    if config["model"] not in BOARDS or len(config["key"]) != 64:
        raise storage.DamagedFile("is for another board")
    return config


def main() -> None:
    run(__import__("machine"), __import__("network"), time)


def run(machine: "Any", network: "Any", clock: "Any", hardware_type: "type[Hardware]" = Hardware) -> None:
    try:
        config = read_config()
    except storage.DamagedFile as damage:
        _unconfigured(f"its configuration {damage}", machine, clock)
        return
    pins, watchdog = BOARDS[config["model"]], None
    try:
        hardware, console = hardware_type(pins, machine, network, clock), Console()
        hardware.connect(config)
        board, booted = BoardLoop(hardware, config), hardware.now()
        restarted = machine.reset_cause() == machine.WDT_RESET  # A Pico's reset() works through its watchdog too.
        board.log("booted" + (" after being flashed, a crash or a hang" if restarted else ""))
        _log_crash(board)
        # Collecting early keeps what lives long, such as the log's lines, together at one end of the heap.
        getattr(gc, "threshold", int)(COLLECT_BYTES)
        while True:
            board.tick()
            if console.asked():
                console.tell(board.status())
            if watchdog:
                watchdog.feed()
            elif hardware.now() - booted > UNGUARDED_MS:
                watchdog = machine.WDT(timeout=WATCHDOG_MS)
            clock.sleep_ms(TICK_MS)
    except KeyboardInterrupt:
        if watchdog:
            _maintain(watchdog, machine.Timer(pins["timer"]))
    except Exception as error:
        _record_crash(repr(error))
        clock.sleep_ms(CRASH_PAUSE_MS)
        machine.reset()


def _maintain(watchdog: "Any", timer: "Any") -> None:
    """Keep the REPL usable after Ctrl-C. A watchdog cannot be stopped, so it is fed for a while, and then resets."""
    left = MAINTENANCE_SECONDS

    def feed(_: object) -> None:
        nonlocal left
        left -= 1
        if left > 0:
            watchdog.feed()

    timer.init(period=1000, mode=timer.PERIODIC, callback=feed)


def _unconfigured(why: str, machine: "Any", clock: "Any") -> None:
    """Flicker and say why, until a technician interrupts."""
    built_for = getattr(sys.implementation, "_machine", "")
    leds = [machine.Pin(pins["led"], machine.Pin.OUT) for pins in BOARDS.values() if pins["machine"] in built_for]
    console = Console()
    while True:
        for led in leds:
            led.value(clock.ticks_ms() // 60 % 2)
        if console.asked():
            console.tell({"fault": why})
        clock.sleep_ms(TICK_MS)


def _last_crash() -> "str | None":
    try:
        return storage.load(storage.CRASH_FILE)
    except storage.DamagedFile:
        return None


def _log_crash(board: BoardLoop) -> None:
    crash = _last_crash()
    if crash:
        board.log("crashed since it was flashed: " + crash)


def _record_crash(text: str) -> None:
    """Store the first crash only, so that a board that crashes at every boot does not wear out its flash."""
    print("wattherd crashed:", text)
    try:
        if _last_crash() is None:
            storage.save(storage.CRASH_FILE, text[:200])
    except OSError:
        return
