"""P1 telegrams as a port gives them. Each gets its right checksum too, since no changed one would pass otherwise."""

import math
from types import SimpleNamespace

from tests.meters.codec_checks import IMPORT, OLD_TELEGRAM, telegram
from wattherd_firmware.meters.common import CAUSES, MAX_MWH, crc16
from wattherd_firmware.meters.p1 import P1Reader

_METERS = [{"name": str(n), "phase": n, "counter": IMPORT | {"export": bool(n % 2)}} for n in range(4)]
SAMPLES = [
    OLD_TELEGRAM,
    telegram(
        *(b"1-3:0.2.8(50)", b"1-0:1.8.1(001234.567*kWh)", b"1-0:1.8.2(000012.000*kWh)", b"1-0:2.8.0(12*Wh)"),
        *(b"1-0:1.7.0(01.234*kW)", b"1-0:2.7.0(00.000*kW)", b"1-0:21.7.0(00.500*kW)", b"1-0:22.7.0(00.100*kW)"),
    ),
    telegram(b"1-0:1.8.0*255(000123.45678*kWh)", b"1-0:16.7.0*255(-000512.25*W)", b"1-0:76.7.0*255(+12*W)"),
]


def check(data):
    body = data[: data.rfind(b"!") + 1]
    pieces = iter([data[:20], data[20:], b"\n!\n", body + f"{crc16(body, 0):04X}\r\n".encode()])
    counters, reports = {}, []
    reader = P1Reader(_METERS, SimpleNamespace(read=lambda: next(pieces)), 1000, counters)
    for now in range(0, 4000, 1000):
        reader.poll(now, lambda *report: reports.append(report))
    for _, watts, cause in reports:
        assert cause in CAUSES if watts is None else math.isfinite(watts)
    assert all(0 <= energy <= MAX_MWH for energy in counters.values() if energy is not None)
    return any(watts is not None for _, watts, _ in reports)
