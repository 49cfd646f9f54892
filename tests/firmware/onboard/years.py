"""What a board must bear over years: cables, clocks, power cuts, flash wear and its heap."""

import gc
import json
import os
import random

import vfs
from world import CONFIG, Pin, VirtualPort, World, raises, running, table

from wattherd_firmware import main, storage
from wattherd_firmware.backlog import Backlog

WRAP = 1 << 30
OLIMEX = "olimex-esp32-poe"


def heap():
    gc.collect()
    return gc.mem_alloc()


def test_a_million_turns_do_not_grow_the_heap():
    """Each round has a wake, a stop, a dead meter, a pulled cable, forged codes, an absent host and a new table."""
    world = World(nodes=2, text=table(2, sample=10_000), start=WRAP - 5_000_000, loss=0.1)
    used, turns = [0] * 25, 0
    for n in range(len(used)):
        world.host.text = table(2, sample=10_000, patience=30_000 + n % 2)
        for phase in range(8):
            world.host.orders, world.host.up = "++" if phase == 0 else "--" if phase == 7 else "", phase not in (3, 4)
            world.meter.watts, world.nic.cable = None if phase == 1 else 250 * phase, phase != 2
            world.board.hear(b"WH\x01\x02\x05rack1" + os.urandom(90), None)
            world.run(52.5, 10)
            turns += 5250
        used[n] = heap()
    assert turns > 1_000_000
    assert world.nodes[0].starts == len(used)
    print("heap after each round:", used)
    # The median of eight rounds, since what is in flight differs. The least that could leak is 32 bytes a round.
    assert sorted(used[17:])[4] <= sorted(used[9:17])[4] + 64


def test_ticks_wrap_unnoticed():
    world = running(start=WRAP - 20_000)
    world.host.record(world.now, 28)
    world.order("-..", 30)
    assert world.states() == "srr"
    assert not world.said("no host")
    assert world.host.since < WRAP < world.now
    assert set(world.host.readings) == {1000}


def test_dhcp_waits_for_a_slow_link():
    world = World()
    world.nic.slow = 5000
    assert world.run(4).host.report is None
    assert world.run(6).host.report


def test_dhcp_is_begun_again_when_the_cable_comes_late():
    world = World()
    world.nic.cable, world.nic.slow = False, 5000
    world.boot()
    assert world.run(100).blinks() == (1, 1)
    world.nic.cable = True
    assert world.run(1).blinks() == (2, 2)
    assert world.run(40).host.report


def test_a_fixed_address_is_set_with_ifconfig_and_outlives_a_reset_of_the_chip():
    world = World(address=["10.0.0.9", "255.255.255.0", "10.0.0.1"])
    world.nic.server, world.host.up = False, False
    world.run(610, 250)
    assert world.nic.resets == 2
    assert world.nic.fixed == ("10.0.0.9", "255.255.255.0", "10.0.0.1", "10.0.0.9")
    world.host.up = True
    assert world.run(5).host.report


def test_an_olimex_needs_no_gateway():
    assert World(model=OLIMEX, address=["10.0.0.9", "255.255.255.0", "0.0.0.0"]).run(3).host.report


def check_an_empty_datagram_is_only_counted(model):
    world = running(model=model)
    world.to_board(b"", "a port scanner")
    assert world.run(30).host.report["nodes"] == "rrr"
    assert world.host.report["refused"][0] == 1


def test_an_empty_datagram_does_not_make_an_olimex_deaf():
    check_an_empty_datagram_is_only_counted(OLIMEX)


def test_an_empty_datagram_does_not_make_a_pico_deaf():
    check_an_empty_datagram_is_only_counted(CONFIG["model"])


def test_a_pulled_cable_does_not_make_nodes_stopped():
    world = running(nodes=2)
    world.nic.cable = False
    assert world.run(100).states() == "??"
    world.nic.cable = True
    assert world.run(10).host.report["nodes"] == "rr"
    assert world.host.report["backlog"] == 0


def test_the_led_tells_the_state():
    world = running()
    assert world.blinks() == (1, 15)
    world.meter.watts = None
    assert world.run(5).blinks() == (4, 4)
    world.host.up = False
    assert world.run(8).blinks() == (3, 3)


def test_the_olimex_runs_the_same_firmware_on_its_own_pins():
    world = running(model=OLIMEX)
    pins = {name: pin.number for name, pin in world.lan.items() if isinstance(pin, Pin)}
    assert pins == {"mdc": 23, "mdio": 18, "power": 12, "ref_clk": 17}
    assert (world.meter.opened[1]["tx"].number, world.meter.opened[1]["rx"].number) == (4, 36)
    assert world.host.report["meters"][0][2:4] == [1000, ""]


def test_p1_is_inverted_and_s0_pulses_are_timed_across_the_wrap():
    p1 = {
        "tag": 1,
        "name": "p",
        "driver": "p1",
        "port": "ttl",
        "baud": 115200,
        "bits": 8,
        "parity": "N",
        "stop_bits": 1,
    }
    s0 = {"tag": 2, "name": "s", "driver": "s0", "port": "s0b", "pulses_per_kwh": 1000}
    world = World(table(meters=[p1, s0], rules=[]), start=WRAP - 10_000).run(2)
    assert (world.meter.opened[1]["invert"], world.meter.opened[1]["rxbuf"]) == (world.meter.INV_RX, 4096)
    for _ in range(5):
        world.run(3.6)
        Pin.drive(7, (0, 1), late=True)
    assert [meter[2] for meter in world.run(2).host.report["meters"] if meter[0] == 2] == [10_000]


def test_a_long_pulse_with_a_slow_release_counts_once():
    s0 = {"tag": 2, "name": "s", "driver": "s0", "port": "s0", "pulses_per_kwh": 1000}
    world = World(table(meters=[s0], rules=[]), model=OLIMEX).run(2)
    for _ in range(6):
        world.run(3.5)
        Pin.drive(13, (0, 1, 0))
        world.run(0.1)
        Pin.drive(13, (1, 0, 1, 0, 1))
    assert world.run(2).host.report["meters"][0][2] == 10_000


def test_a_meter_that_speaks_once_a_minute_is_sound_until_it_falls_silent():
    p1 = {"tag": 7, "name": "p", "driver": "p1", "port": "ttl", "baud": 9600, "bits": 7, "parity": "E", "stop_bits": 1}
    p1["counter"] = {"export": False, "ratio": [1000, 1]}
    world = World(table(meters=[p1])).run(2)
    Pin.levels[world.meter.enable] = 0
    for _ in range(4):
        world.meter.reply = b"/X\r\n1-0:1.7.0(1*kW)\r\n1-0:1.8.0(123456.789*kWh)\r\n!\r\n"
        assert not world.run(60).board.meters.has_error
    assert (world.host.report["meters"][0][3:], world.host.report["energy"]) == (["", 0], [[7, 123_456_789_000]])
    assert world.run(95).board.meters.has_error


def test_a_full_backlog_keeps_the_energy_of_the_whole_outage():
    backlog, energy = Backlog(memoryview(bytearray(180 * 12))), 0
    for n in range(50_000):
        power = 1000 * (n // 5000) + random.randint(0, 999)
        backlog.add(n * 10_000, power)
        energy += power
    rows = backlog.oldest(180)
    spans = [(rows[n + 1][0] - rows[n][0]) // 10_000 for n in range(len(rows) - 1)]
    assert (rows[0][0], rows[-1]) == (0, (499_990_000, power))
    assert abs(sum(spans[n] * rows[n][1] for n in range(len(spans))) + power - energy) < energy // 2000
    assert max(spans) < 50_000 // 60, spans


def test_a_table_that_changes_all_day_does_not_wear_the_flash():
    world, saves, save = World(), [], storage.save
    storage.save = lambda path, text: saves.append(1) or save(path, text)
    for n in range(360):
        world.host.text = table(patience=30_000 + n)
        world.run(10, 250)
    assert len(saves) <= 12
    world.run(600, 250)
    assert storage.load(storage.TABLE_FILE) == world.host.text


class Flash:
    """Under real littlefs. The power fails in the middle of the write after `left` more."""

    def __init__(self):
        self.data, self.left = bytearray(b"\xff" * 512 * 24), -1

    def readblocks(self, block, buffer, offset=0):
        buffer[:] = self.data[block * 512 + offset :][: len(buffer)]

    def writeblocks(self, block, buffer, offset=0):
        size = len(buffer) if self.left else len(buffer) // 2
        if self.left != -2:
            self.data[block * 512 + offset : block * 512 + offset + size] = buffer[:size]
        self.left = self.left - 1 if self.left > 0 else -2 if self.left == 0 else self.left

    def ioctl(self, operation, block):
        if operation == 6 and self.left != -2:
            self.data[block * 512 : block * 512 + 512] = b"\xff" * 512
        return {4: 24, 5: 512}.get(operation, 0)


def test_power_lost_in_any_write_leaves_the_old_table_or_the_new():
    old, new, found = table(2), table(5), set()
    for writes in range(40):
        flash = Flash()
        vfs.VfsLfs2.mkfs(flash)
        vfs.mount(vfs.VfsLfs2(flash), "/flash")
        storage.save("/flash/table.txt", old)
        flash.left = writes
        try:  # noqa: SIM105
            storage.save("/flash/table.txt", new)
        except OSError:
            pass
        vfs.umount("/flash")
        flash.left = -1
        vfs.mount(vfs.VfsLfs2(flash), "/flash")
        found.add(storage.load("/flash/table.txt"))
        vfs.umount("/flash")
    assert found == {old, new}


class Reset(BaseException):
    pass


class Timer:
    """As on a Pico, only the program's own references keep it running."""

    PERIODIC = 1

    def init(self, period, mode, callback):
        self.tick = callback


def timer_is_kept(timer):
    """Whether a module's global refers to it, which is all that outlives `main.run`."""
    return any(value is timer or (type(value) is list and timer in value) for value in main.__dict__.values())


class Technician(main.Console):
    """Asks all the time."""

    heard = None

    def asked(self):
        return True

    def tell(self, status):
        Technician.heard = status


class Machine(World):
    """For `main.run`. After `seconds`, the next sleep raises `end`."""

    WDT_RESET, HARD_RESET, cause = 3, 2, 1

    def __init__(self, seconds, end):
        super().__init__()
        self.last, self.end, self.fed, self.timeout = self.now + 1000 * seconds, end, [0, 0], None
        storage.save(storage.CONFIG_FILE, json.dumps(CONFIG))

    def sleep_ms(self, milliseconds):
        self.now += milliseconds
        if self.end and self.now > self.last:
            end, self.end = self.end, None
            raise end

    def WDT(self, timeout):
        self.timeout, self.fed = timeout, [self.now, 0]
        return self

    def feed(self):
        self.fed = [self.now, max(self.fed[1], self.now - self.fed[0])]

    def Timer(self, number):
        self.timer = Timer()
        return self.timer

    def reset_cause(self):
        return self.cause

    def reset(self):
        raise Reset


def test_the_watchdog_is_fed_until_maintenance_has_lasted_ten_minutes():
    machine = Machine(20, KeyboardInterrupt())
    main.run(machine, machine, machine, VirtualPort)
    assert machine.timeout <= 8388
    assert machine.fed[1] <= 10
    assert timer_is_kept(machine.timer)
    began = machine.now
    for _ in range(700):
        machine.now += 1000
        machine.timer.tick(None)
    assert 590_000 < machine.fed[0] - began <= 600_000


def test_a_crash_restarts_the_board_and_is_written_down_once():
    for error in (MemoryError("first"), ValueError("second")):
        machine = Machine(1, error)
        raises(Reset, main.run, machine, machine, machine, VirtualPort)
        assert "first" in storage.load(storage.CRASH_FILE)


def test_a_board_that_crashes_at_boot_says_why_before_it_tries_again():
    def dead_chip():
        raise OSError("esp_eth_driver_install failed")

    machine, main.Console = Machine(100, None), Technician
    machine.WIZNET5K, began = dead_chip, machine.now
    raises(Reset, main.run, machine, machine, machine, VirtualPort)
    assert Technician.heard["fault"].startswith("it crashes at boot with OSError('esp_eth_driver_install failed'")
    assert machine.now - began == main.BOOT_CRASH_PAUSE_MS


def test_an_esp32s_own_reset_is_logged_as_a_restart():
    machine, main.Console = Machine(0.1, KeyboardInterrupt()), Technician
    machine.cause = machine.HARD_RESET
    main.run(machine, machine, machine, VirtualPort)
    assert Technician.heard["log"][0][2] == "booted after being flashed, a crash or a hang"
