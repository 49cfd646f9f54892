"""Checks of the codecs that run under CPython and under MicroPython alike. Run as a script, it does them all."""

import gc
import random
import struct
import sys
from binascii import unhexlify

from wattherd_firmware.meters import open_readers
from wattherd_firmware.meters.common import CAUSES, TICKS, MissingReading, crc16
from wattherd_firmware.meters.modbus import CounterQuery, PowerQuery
from wattherd_firmware.meters.models import MODELS, describe
from wattherd_firmware.meters.p1 import TelegramSplitter, telegram_energy, telegram_watts
from wattherd_firmware.meters.silence import SilenceDetector

# model: request, reply, watts
FRAMES = {
    "sdm120": ("0104000C0002B1C8", "010404449A5000F35B", 1234.5),
    "sdm630": ("0104003400023005", "010404C51C4000374E", -2500),
    "pzem-004t": ("01040000000A700D", "01041408FC7D0000001F80000186A0000101F40064000087F1", 7360),
    "em340": ("010400280002F1C3", "0104041DC0FFFE3DA4", -12345.6),
    "abb-b23": ("01035B140002972B", "0103040012D6874434", 12345.67),
    "iem3000": ("01030BF30002361C", "010304414800006E19", 12500),
    "pm5100": ("01030BF30002361C", "010304C2410000979F", -48250),
    "sdm72": ("0104003400023005", "01040445870C005BA1", 4321.5),
    "dsz15dzmod": ("0104003400023005", "0104040000170CF471", 5900),
    "em24": ("010400280002F1C3", "0104041206000F5EF9", 98765.4),
    "janitza": ("01034A52000273C2", "0103044814BB00DF67", 152300),
    "pac2200": ("01040041000221DF", "010404C5FD24004DB8", -8100.5),
    "dmg610": ("010400390002A1C6", "010404FFDC35329CEF", -23456.78),
    "7kt1665": ("010400390002A1C6", "010404000BADF8F754", 7654.32),
    "pro380": ("010350120002750E", "010304418A0000CFE5", 17250),
    "7m38": ("010409E80002F263", "01040445CC7A000DD7", 6543.25),
    "dtsu666": ("0103201200026FCE", "010304C707070074B6", -3456.7),
    "we-517": ("0103001C000205CD", "010304401800006FF4", 2375),
    "adw300": ("0103002400028400", "0103040001164225A2", 71234),
}
IMPORT = {"export": False, "ratio": [1000, 1]}
KILOWATT_HOURS = {"register": 0x48, "type": "float32", "ratio": [1_000_000, 1]}
OLD_TELEGRAM = (
    b"/XXX5OLD\r\n\r\n1-0:1.7.0(0000.59*kW)\r\n1-0:2.7.0(0000.00*kW)\r\n"
    b"0-1:24.3.0(161107190000)(00)(60)(1)(0-1:24.2.1)(m3)\r\n(00012.345)\r\n!\r\n"
)


def near(value, expected):
    return value is not None and abs(value - expected) <= 1e-6 * abs(expected)


def cause(function, *arguments):
    try:
        function(*arguments)
    except MissingReading as missing:
        return missing.args[0]
    return None


def sealed(body):
    return body + struct.pack("<H", crc16(body, 0xFFFF))


def float_reply(unit, watts):
    return sealed(struct.pack(">BBBf", unit, 4, 4, watts))


def telegram(*lines):
    body = b"/XXX5TEST\r\n\r\n" + b"".join(line + b"\r\n" for line in lines) + b"!"
    return body + f"{crc16(body, 0):04X}\r\n".encode()


def meter(name, model, **more):
    return dict(describe(model), name=name, driver="modbus", **more)


class Bench:
    """The wiring of a board, and its loop on a clock that is about to wrap."""

    def __init__(self, configs, answer=None, period=1000):
        self.answer, self.arriving, self.reports = answer, [], []
        self.now = TICKS - 1500
        self.counters = {}
        self.readers = open_readers(configs, self, period, self.counters)

    def port(self, config):
        return self

    def watch(self, config, pulse):
        self.pulse = pulse

    def write(self, request):
        self.answer(self, request)

    def send(self, data, after=0):
        self.arriving.append([after, data])

    def read(self):
        due = b"".join(data for wait, data in self.arriving if wait <= 0)
        self.arriving = [item for item in self.arriving if item[0] > 0]
        return due or None

    def run(self, milliseconds):
        """What was reported in that time."""
        self.reports = []
        for _ in range(milliseconds // 10):
            for reader in self.readers:
                reader.poll(self.now, lambda *report: self.reports.append(report))
            self.now = (self.now + 10) & TICKS
            for item in self.arriving:
                item[0] -= 10
        return self.reports


def check_each_model_asks_and_decodes_its_literal_frame():
    assert set(FRAMES) == set(MODELS)
    assert crc16(b"123456789", 0xFFFF) == 0x4B37
    for model, (request, reply, watts) in FRAMES.items():
        query = PowerQuery(describe(model))
        assert query.rtu_request == unhexlify(request), model
        assert near(query.rtu_value(unhexlify(reply)), watts), model
        assert near(query.rtu_value(query.rtu_request + b"\0" + unhexlify(reply)), watts), model


def check_an_eltako_that_is_read_as_an_eastron_gives_no_reading():
    eastron = PowerQuery(describe("sdm630"))
    assert cause(eastron.rtu_value, unhexlify(FRAMES["dsz15dzmod"][1])) == "not-float"
    assert cause(eastron.rtu_value, sealed(struct.pack(">BBBi", 1, 4, 4, -5900))) == "no-value"
    assert eastron.rtu_value(float_reply(1, 0.0)) == eastron.rtu_value(float_reply(1, -0.0)) == 0


def check_export_in_a_signed_register_is_negative():
    query = PowerQuery(dict(describe(None), register=0, type="int16"))
    assert query.rtu_value(sealed(b"\x01\x04\x02\xff\xdc")) == -36


def check_what_is_not_a_value_has_a_cause():
    eastron, abb = PowerQuery(describe("sdm120")), PowerQuery(describe("abb-b23"))
    assert cause(eastron.rtu_value, unhexlify("018402C2C1")) == "refused"
    assert cause(eastron.rtu_value, sealed(b"\x01\x84\x0b")) == "busy"
    assert cause(eastron.rtu_value, sealed(unhexlify("0104047FC00000"))) == "no-value"
    assert cause(abb.rtu_value, sealed(unhexlify("0103047FFFFFFF"))) == "no-value"
    assert eastron.rtu_cause(b"") == eastron.rtu_cause(eastron.rtu_request) == "silent"
    assert eastron.rtu_cause(b"\xff\x00\x7f") == "garbled"
    assert eastron.rtu_cause(unhexlify("010404449A5001F35B")) == "checksum"


def check_a_late_tcp_reply_is_not_the_next_ones():
    query = PowerQuery(describe("sdm120"))
    late, right = (struct.pack(">HHHBBBf", number, 0, 7, 1, 4, 4, 100.0 * number) for number in (7, 8))
    assert query.tcp_request(8) == unhexlify("0008000000060104000C0002")
    assert query.tcp_value(late + right[:-1], 8) is None
    assert query.tcp_value(late + right, 8) == 800


def check_a_dead_meter_leaves_the_others_on_its_bus_alone():
    def answer(bench, request):
        if request[0] != 2:
            reply = float_reply(request[0], 100 * request[0])
            bench.send(reply[:4], 20)
            bench.send(reply[4:], 40)

    bench = Bench([meter(f"m{n}", "sdm630", id=n, scale=2) for n in (1, 2, 3)], answer)
    assert bench.run(3000) == [("m1", 200, ""), ("m2", None, "silent"), ("m3", 600, "")] * 3


def check_a_late_rtu_reply_is_not_taken_for_the_next_phase():
    def answer(bench, request):
        bench.send(float_reply(1, request[3]), 600 if request[3] == 0x0C else 150)

    bench = Bench([meter("a", "sdm630", register=0x0C), meter("b", "sdm630", register=0x0E)], answer)
    assert bench.run(1000) == [("a", None, "silent"), ("b", 0x0E, "")]


def check_a_board_reads_modbus_tcp_and_outlives_a_lost_connection():
    def answer(bench, request):
        if request[1] == 1:
            raise OSError
        bench.send(request[:4] + struct.pack(">HBBBf", 7, 1, 4, 4, 50), 10)

    bench = Bench([meter("a", "sdm120", address=["127.0.0.1", 502])], answer)
    assert bench.run(2000) == [("a", None, "port"), ("a", 50, "")]


def check_telegrams():
    vector = telegram(b"1-0:1.7.0(01.234*kW)", b"1-0:2.7.0(00.000*kW)")
    assert vector.endswith(b"!5ED9\r\n")
    assert near(telegram_watts(vector), 1234)
    assert near(telegram_watts(OLD_TELEGRAM), 590)
    assert near(telegram_watts(telegram(b"1-0:1.7.0(00.000*kW)", b"1-0:2.7.0(02.601*kW)")), -2601)
    assert near(telegram_watts(telegram(b"1-0:16.7.0*255(-00012.50*W)")), -12.5)
    assert cause(telegram_watts, vector.replace(b"1.234", b"1.235")) == "checksum"
    assert cause(telegram_watts, telegram(b"1-3:0.2.8(50)", b"1-0:1.7.0(1*W)")[:-6] + b"\r\n") == "checksum"
    assert cause(telegram_watts, telegram(b"0-1:24.2.1(12*GJ)")) == "no-power"
    assert cause(telegram_watts, telegram(b"1-0:1.7.0(nan*kW)")) == "bad-telegram"


def check_a_stream_joined_in_the_middle_and_broken_off():
    good = telegram(b"1-0:1.7.0(00.100*kW)")
    cutter = TelegramSplitter()
    found = [one for byte in good[9:] + good[:20] + good + OLD_TELEGRAM for one in cutter.feed(bytes([byte]))]
    assert found == [good, OLD_TELEGRAM]


def check_p1_with_an_unset_clock_a_bad_telegram_and_then_silence():
    def sent(total):
        return telegram(b"0-0:1.0.0(000101010000W)", b"1-0:1.7.0(" + total + b"*W)", b"1-0:41.7.0(7*W)")

    phase = {"name": "l2", "driver": "p1", "port": "ttl", "phase": 2}
    bench = Bench([dict(phase, name="all", phase=0), phase], period=10000)
    bench.send(sent(b"50"), 500)
    assert bench.run(1000) == [("all", 50, ""), ("l2", 7, "")]
    bench.send(sent(b"100") + sent(b"900").replace(b"900", b"999") + sent(b"300"))
    assert bench.run(10000) == [("all", 200, ""), ("l2", 7, "")]
    bench.send(sent(b"900").replace(b"900", b"999"))
    assert bench.run(10000)[0] == ("all", None, "checksum")
    assert bench.run(20000) == [("all", None, "no-telegram"), ("l2", None, "no-telegram")]
    bench.send(b"\xfe\x00" * 9)
    assert bench.run(10000)[0] == ("all", None, "bad-telegram")


def check_s0_counts_ignores_bounces_and_never_reads_a_cut_wire_as_zero():
    bench = Bench([{"name": "s", "driver": "s0", "port": "s0", "pulses_per_kwh": 1000}], period=10000)
    assert bench.run(100) == [("s", None, "counting")]
    reports = []
    for _ in range(9):
        bench.pulse(bench.now)
        bench.pulse((bench.now + 32) & TICKS)
        reports += bench.run(3600)
    assert [watts and round(watts) for _, watts, _ in reports] == [None, 1000, 1000]
    fading = bench.run(130000)
    assert 0 < fading[1][1] < fading[0][1] < 1000
    assert fading[-1] == ("s", None, "no-pulse")


def check_every_mark_for_no_value_is_a_missing_reading():
    marks = {
        "int16": ("8000", "7FFF"),
        "uint16": ("FFFF",),
        "int32": ("80000000", "7FFFFFFF", "7FFF0000", "7FFF1234"),
        "uint32": ("FFFFFFFF",),
        "float32": ("7FC00000", "FFFFFFFF", "7F800000", "FF800000", "7FA00001", "7F7FFFFF"),
    }
    for kind, values in marks.items():
        for raw in map(unhexlify, values):
            for words, sent in (("high-first", raw), ("low-first", raw[2:] + raw[:2])):
                counter = {"register": 0, "type": kind, "ratio": [1, 1]}
                config = dict(describe(None), register=0, type=kind, words=words, scale=0.001, counter=counter)
                for query in (PowerQuery(config), CounterQuery(config)):
                    assert cause(query.rtu_value, sealed(bytes((1, 4, len(raw))) + sent)) == "no-value", (kind, raw)
    minus_one = sealed(unhexlify("010404FFFFFFFF"))
    assert PowerQuery(dict(describe(None), register=0, type="int32")).rtu_value(minus_one) == -1


def check_counters_keep_every_digit_in_whole_numbers():
    for kind, raw, ratio, energy in (
        ("float32", "47F12065", [40_000_000, 1], 4_938_271_562_500),  # 123456.7890625 kWh
        ("float32", "00000000", [1_000_000, 1], 0),
        ("uint64", "0000000200000001", [10_000, 1], 85_899_345_930_000),
        ("uint32", "01000001", [1000, 3], 5_592_405_666),
        ("float32", "C0000000", [1, 1], None),
        ("uint64", "FFFFFFFFFFFFFFFF", [1, 1], None),
        ("int64", "0020000000000000", [1, 1], None),
    ):
        query = CounterQuery(dict(describe(None), counter={"register": 0, "type": kind, "ratio": ratio}))
        read = outcome(query.rtu_value, sealed(bytes((1, 4, len(raw) // 2)) + unhexlify(raw)))
        assert (read, type(read)) == (energy, type(energy)), raw


def check_a_silent_counter_costs_no_reading_is_asked_seldom_and_comes_back():
    asked, sound = [], []

    def answer(bench, request):
        if request[3] == 0x48:
            asked.append(request)
        if request[3] != 0x48 or sound:
            bench.send(float_reply(1, request[3]), 20)

    bench = Bench([meter("a", "sdm120", counter=KILOWATT_HOURS)], answer)
    assert bench.run(20_000) == [("a", 0x0C, "")] * 20
    assert (len(asked), bench.counters) == (5, {"a": None})
    sound.append(True)
    assert bench.run(20_000) == [("a", 0x0C, "")] * 20
    assert bench.counters == {"a": 72_000_000}


def check_a_telegrams_counter_is_its_total_or_all_its_tariffs():
    first, second = b"1-0:1.8.1(123456.789*kWh)", b"1-0:1.8.2(000000.002*kWh)"
    assert telegram_energy(telegram(first, second, b"1-0:1.8.3(4*Wh)"), IMPORT) == 123_456_795_000
    assert telegram_energy(telegram(b"1-0:1.8.0*255(00000001.0000005*kWh)", first, second), IMPORT) == 1_000_000
    assert telegram_energy(telegram(first), IMPORT) is None
    assert telegram_energy(telegram(first, b"1-0:1.8.2(x*kWh)"), IMPORT) is None
    assert telegram_energy(telegram(first, second), dict(IMPORT, export=True)) is None


def check_p1_that_speaks_once_a_minute_is_no_fault_until_it_falls_silent():
    sent = telegram(b"1-0:1.7.0(50*W)", b"1-0:1.8.0(7*Wh)")
    bench = Bench([{"name": "p", "driver": "p1", "port": "ttl", "counter": IMPORT}], period=10_000)
    for minute in range(4):
        bench.send(sent, 60_000 * minute + 55_000)
    assert bench.run(385_000) == [("p", 50, "")] * 4
    assert bench.counters == {"p": 7000}
    assert bench.run(10_000) == [("p", None, "no-telegram")]


def limit_after(intervals, stated_ms=None):
    silence, now = SilenceDetector(stated_ms, 15_000, 150_000), TICKS - 1500
    for interval in [0] + intervals:  # noqa: RUF005
        now = (now + interval) & TICKS
        silence.heard(now)
    assert not silence.overdue((now + silence.limit_ms - 1) & TICKS)
    assert silence.overdue((now + silence.limit_ms) & TICKS)
    assert silence.overdue(now)
    return silence.limit_ms


def check_silence_is_two_and_a_half_usual_intervals():
    assert limit_after([]) == limit_after([1000] * 3) == 150_000
    assert limit_after([30_000] * 2) == 75_000
    assert limit_after([200] * 100) == 15_000
    assert limit_after([30_000] * 9, stated_ms=500) == 500
    assert limit_after([30_000] * 9 + [600_000, 30_000]) == 75_000, "an outage"
    assert limit_after([30_000, 7_200_000, 30_000]) == 75_000, "an early outage"
    assert limit_after(([60_000] + [1000] * 20) * 20) == 150_000, "bursts"
    assert limit_after([10_000] * 50 + [300_000] * 2) == 750_000, "it slows down"
    assert limit_after([60_000] * 20 + [10_000] * 130) == 25_000, "it speeds up"


def noise(most):
    return bytes([random.getrandbits(8) for _ in range(random.getrandbits(16) % most)])


def damaged(data):
    at = random.getrandbits(16) % len(data)
    flipped = data[:at] + bytes([data[at] ^ 1 << random.getrandbits(3)]) + data[at + 1 :]
    return (data[:at], flipped, data[:at] + noise(4) + data[at:], noise(60))[random.getrandbits(2)]


def outcome(function, *arguments):
    """The watts, or None. A crash, or a cause with no words, fails."""
    try:
        return function(*arguments)
    except MissingReading as missing:
        words = CAUSES[missing.args[0]]
    assert words
    return None


def check_fuzzed_modbus_gives_the_right_watts_or_none():
    random.seed(1)
    for model, (_, reply, watts) in sorted(FRAMES.items()):
        query, frame = PowerQuery(describe(model)), unhexlify(reply)
        for _ in range(400):
            data = damaged(frame)
            read = outcome(query.rtu_value, data)
            assert read is None or near(read, watts), data
            assert query.rtu_cause(data) in CAUSES
            outcome(query.rtu_value, sealed(damaged(frame[:-2])))
            outcome(query.tcp_value, damaged(struct.pack(">HHH", 1, 0, len(frame) - 2) + frame[:-2]), 1)


def check_fuzzed_telegrams_give_the_right_watts_or_none():
    random.seed(2)
    good = telegram(b"1-3:0.2.8(50)", b"1-0:1.7.0(01.234*kW)", b"1-0:2.7.0(00.000*kW)")
    cutter = TelegramSplitter()
    for _ in range(1500):
        for found in cutter.feed(damaged(good)):
            read = outcome(telegram_watts, found)
            assert read is None or near(read, 1234), found
        outcome(telegram_watts, damaged(damaged(OLD_TELEGRAM) + b"!"))
        energy = telegram_energy(damaged(b"\n1-0:1.8.0(0.5*kWh)\r\n!"), IMPORT)
        assert energy is None or energy >= 0


def heap_growth():
    """Bytes that the readers keep after thousands of polls, endless noise on the P1 port included."""
    bus = Bench([meter("a", "sdm120")], lambda bench, _: bench.send(float_reply(1, 5)), period=50)
    p1 = Bench([{"name": "p", "driver": "p1", "port": "ttl"}], period=50)
    used = []
    for _ in range(2):
        for _ in range(1000):
            p1.send(b"/" + b"x" * 99)
            bus.run(50), p1.run(50)
        gc.collect()
        used.append(gc.mem_alloc())
    return used[1] - used[0]


CHECKS = sorted(name for name in globals() if name.startswith("check_"))

if __name__ == "__main__":
    for name in CHECKS:
        globals()[name]()
    print(sys.implementation.name, len(CHECKS), heap_growth())
