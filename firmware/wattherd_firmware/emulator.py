"""Stand-ins for a board's `machine`, `network` and `time`, with which the firmware runs on an ordinary computer.

The one argument is JSON: `bind`, the address to listen on; `uarts`, an open file descriptor for each UART's id; and
`pulses`, a descriptor on which each byte is a pulse at the pin of that number, and whose end is the end of the power.
It runs in a folder that stands for the flash.
"""

import json
import sys
import time

from wattherd_firmware.hardware import Hardware

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

RESET_STATUS = 75
"""The exit status that asks to be started again."""


class FakePeripheral:
    """A pin, a watchdog, a timer or a network card that takes everything and is always well."""

    OUT = IN = PULL_UP = IRQ_FALLING = IRQ_RISING = PERIODIC = 0

    def __init__(self, number: int = 0, *_: object, **__: object) -> None:
        self._number = number
        self.feed = self.init = self.active = self._nothing

    def _nothing(self, *_: object, **__: object) -> None:
        pass

    def value(self, *_: object) -> int:
        """Read high, as a pulse input does by the time that a late handler looks."""
        return 1

    def irq(self, handler: "Callable[[object], None]", trigger: int) -> None:
        FakeChip.handlers[self._number] = handler

    def status(self) -> int:
        return 2

    def isconnected(self) -> bool:
        return True

    def ifconfig(self, *_: object) -> "tuple[str]":
        return (FakeChip.settings["bind"].replace("0.0.0.0", "this machine's addresses"),)


class Uart:
    INV_RX = 1

    def __init__(self, number: int, **_: object) -> None:
        self._file = FakeChip.files[number]
        self.write = self._file.write
        self._arrived = b""

    def any(self) -> int:
        self._arrived += self._file.read(4096) or b""
        return len(self._arrived)

    def read(self, size: int = 4096) -> "bytes | None":
        self.any()
        data, self._arrived = self._arrived[:size], self._arrived[size:]
        return data or None

    def flush(self) -> None:
        pass


class FakeChip:
    """Stands in for `machine`, `network` and `time` at once."""

    Pin = WDT = Timer = WIZNET5K = FakePeripheral
    UART = Uart
    WDT_RESET = 3
    settings: "dict[str, Any]" = {}
    files: "dict[int, Any]" = {}
    handlers: "dict[int, Callable[[object], None]]" = {}

    def __init__(self, settings: "dict[str, Any]") -> None:
        FakeChip.settings = settings
        for number, descriptor in settings.get("uarts", {}).items():
            FakeChip.files[int(number)] = open(descriptor, "r+b", 0)  # noqa: SIM115
        self.ticks_ms: Callable[[], int] = getattr(time, "ticks_ms", lambda: int(time.monotonic() * 1000))
        self._pulses = open(settings["pulses"], "rb", 0) if "pulses" in settings else None  # noqa: SIM115

    def sleep_ms(self, milliseconds: int) -> None:
        time.sleep(milliseconds / 1000)
        pins = self._pulses.read(16) if self._pulses else None
        if pins == b"":
            sys.exit()
        for pin in pins or b"":
            if pin in self.handlers:
                self.handlers[pin](None)

    def reset_cause(self) -> int:
        return 0

    def reset(self) -> None:
        sys.exit(RESET_STATUS)


class EmulatedHardware(Hardware):
    """Listens on one chosen address, as a board has one and a computer may have many."""

    def address(self, numbers: str, port: int) -> "Any":
        return super().address(FakeChip.settings["bind"] if numbers == "0.0.0.0" else numbers, port)


def emulate() -> None:
    from wattherd_firmware.main import run

    computer = FakeChip(json.loads(sys.argv[-1]))
    run(computer, computer, computer, EmulatedHardware)
