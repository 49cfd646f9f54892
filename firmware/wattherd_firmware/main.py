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
BOOT_CRASH_PAUSE_MS = 30_000
"""A board that crashes before its loop waits this long, so that a technician can ask it why."""
COLLECT_BYTES = 16384
STATUS_PREFIX = "wattherd status "

_timers: "list[Any]" = []
"""A Pico stops a timer to which nothing refers, at the next collection."""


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
        while True:
            _show_fault({"fault": f"its configuration {damage}"}, BOOT_CRASH_PAUSE_MS, machine, clock)
    Runner(config, machine, clock).run(network, hardware_type)


class Runner:
    """Runs the loop under the watchdog. A crash restarts the board, and Ctrl-C gives the REPL."""

    def __init__(self, config: "dict[str, Any]", machine: "Any", clock: "Any") -> None:
        self._config, self._machine, self._clock = config, machine, clock
        self._pins = BOARDS[config["model"]]
        self._watchdog: Any = None
        self._has_booted = False

    def run(self, network: "Any", hardware_type: "type[Hardware]") -> None:
        try:
            try:
                self._loop(hardware_type(self._pins, self._machine, network, self._clock))
            except Exception as error:
                self._restart_after(error)
        except KeyboardInterrupt:
            if self._watchdog:
                _maintain(self._watchdog, self._machine.Timer(self._pins["timer"]))

    def _loop(self, hardware: Hardware) -> None:
        machine, console = self._machine, Console()
        hardware.connect(self._config)
        board, booted = BoardLoop(hardware, self._config), hardware.now()
        # A Pico's reset() works through its watchdog, and an ESP32's is a hard reset.
        restarted = machine.reset_cause() in (machine.WDT_RESET, getattr(machine, "HARD_RESET", None))
        board.log("booted" + (" after being flashed, a crash or a hang" if restarted else ""))
        _log_crash(board)
        # Collecting early keeps what lives long, such as the log's lines, together at one end of the heap.
        getattr(gc, "threshold", int)(COLLECT_BYTES)
        self._has_booted = True
        while True:
            board.tick()
            if console.asked():
                console.tell(board.status())
            if self._watchdog:
                self._watchdog.feed()
            elif hardware.now() - booted > UNGUARDED_MS:
                self._watchdog = machine.WDT(timeout=WATCHDOG_MS)
            self._clock.sleep_ms(TICK_MS)

    def _restart_after(self, error: Exception) -> None:
        """Say why for a while, and restart. A failure to say so, as for lack of memory, restarts it too."""
        try:
            gc.collect()
            text = repr(error)[:200]
            _record_crash(text)
            fault = {"fault": ("it crashed with " if self._has_booted else "it crashes at boot with ") + text}
            pause_ms = CRASH_PAUSE_MS if self._has_booted else BOOT_CRASH_PAUSE_MS
            _show_fault(dict(fault, crashed=True), pause_ms, self._machine, self._clock)
        except Exception:
            pass
        self._machine.reset()


def _maintain(watchdog: "Any", timer: "Any") -> None:
    """Keep the REPL usable after Ctrl-C. A watchdog cannot be stopped, so it is fed for a while, and then resets."""
    left = MAINTENANCE_SECONDS

    def feed(_: object) -> None:
        nonlocal left
        left -= 1
        if left > 0:
            watchdog.feed()

    _timers.append(timer)
    timer.init(period=1000, mode=timer.PERIODIC, callback=feed)


def _show_fault(status: "dict[str, Any]", milliseconds: int, machine: "Any", clock: "Any") -> None:
    """Flicker for so long, and give the status to a technician who asks."""
    built_for = getattr(sys.implementation, "_machine", "")
    leds = [machine.Pin(pins["led"], machine.Pin.OUT) for pins in BOARDS.values() if pins["machine"] in built_for]
    console = Console()
    for _ in range(milliseconds // TICK_MS):
        for led in leds:
            led.value(clock.ticks_ms() // 60 % 2)
        if console.asked():
            console.tell(status)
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
            storage.save(storage.CRASH_FILE, text)
    except OSError:
        return
