"""The technician's commands, against a real MicroPython REPL and a real host."""

import contextlib
import gc
import json
import os
import pty
import random
import select
import subprocess
import types
import weakref
import zipfile
from pathlib import Path

import pytest

from tests.boards.desk import UsbBoard, free_udp_port, site_text
from tests.helpers import WATTHERD, free_port, need, until, wattherd
from tests.host.rig import Rig
from wattherd.boards import flash, keys, usb
from wattherd.boards.admin import LocalAdmin, RemoteAdmin, open_admin
from wattherd.boards.check import diagnose, probe_board
from wattherd.boards.emulate import FakeMeters, emulated
from wattherd.client.http import Client, HostRefused
from wattherd.errors import UserError
from wattherd.meters.wiring import wire_config
from wattherd.site import parse_site, read_site
from wattherd.web.auth.accounts import Accounts
from wattherd_firmware import storage
from wattherd_firmware.pins import BOARDS
from wattherd_firmware.schemas import FIRMWARE

PICO = "w5500-evb-pico"


@pytest.fixture
def plug(tmp_path):
    """Plugs in a board with bare MicroPython. Its meter shows 432 W, unless its wires are swapped."""
    with contextlib.ExitStack() as stack:

        def plug(chip, swapped=False):
            configs = [] if swapped else [wire_config(parse_site(site_text()).meters[0])]
            meters = stack.enter_context(contextlib.closing(FakeMeters(configs, BOARDS[PICO])))
            meters.show(None, 432)
            board = UsbBoard(tmp_path / chip.hex(), chip, meters.ends["rs485"])
            stack.callback(lambda: board._closing or board.close())
            return board

        yield plug


def on(board):
    return "--port", board.port, "--model", PICO


@pytest.mark.firmware
def test_from_a_laptop_a_board_is_flashed_checked_and_replaced(tmp_path, plug):
    first = plug(b"\x01")
    (first.flash / "main.py").write_text("print('a program of the technician')")
    with Rig(tmp_path / "host", site_text()) as rig:
        laptop = {"WATTHERD_URL": rig.url, "WATTHERD_TOKEN": (rig.data / "token").read_text().strip()}

        def run(*arguments):
            return wattherd("board", *arguments, env=laptop, cwd=tmp_path)

        first.cable_bytes = 30_000
        cut = run("flash", "rack1", *on(first))
        assert (cut.returncode, "lost the board" in cut.stderr) == (2, True), cut.stderr
        assert not (first.flash / "main.py").exists()

        done = run("flash", "rack1", *on(first))
        print(done.stdout)
        assert (done.returncode, "meter office: 432 W" in done.stdout) == (0, True), done.stdout + done.stderr
        assert "technician" in (first.flash / "main.before-wattherd").read_text()
        assert all((first.flash / name).read_bytes() == code for name, code in flash.compile_firmware().items())
        rig.until(lambda status: status["meters"][0]["watts"] == 432)
        assert "online at 127.0.0.1" in run("log", "rack1").stdout
        assert json.loads(run("log", "rack1", "--port", first.port, "--json").stdout)[0]["text"] == "booted"

        again = json.loads(run("config", "rack1", "--write", "--wait", "0", "--json", *on(first)).stdout)
        assert (again["copied"] <= 2, again["revoked"]) == (True, False)

        old_config = (first.flash / "config.txt").read_bytes()
        first.close()
        second = plug(b"\x02", swapped=True)
        refused = run("flash", "rack1", *on(second))
        assert (refused.returncode, "wattherd board replace rack1" in refused.stderr) == (2, True)
        replaced = run("replace", "rack1", *on(second))
        print(replaced.stdout)
        assert (replaced.returncode, "is revoked" in replaced.stdout) == (1, True), replaced.stdout + replaced.stderr
        assert "ok  key" in replaced.stdout
        assert "A and B are swapped" in replaced.stdout

        (second.flash / "config.txt").write_bytes(old_config)
        second.cable_bytes = 0
        usb.ask_status(second.port)
        until(lambda: rig.client.get("/api/boards/rack1")["detail"]["refused_by_host"]["forged"], "the old key's codes")


@pytest.mark.firmware
def test_a_standalone_board_is_flashed_and_checked_with_no_host(tmp_path, plug):
    (tmp_path / "site.toml").write_text(site_text("standalone = true"))
    board = plug(b"\x03")
    done = wattherd("board", "flash", "rack1", "--site", "site.toml", "--json", *on(board), cwd=tmp_path)
    steps = {step["name"]: step for step in json.loads(done.stdout)["steps"]}
    assert (steps["host"]["ok"], steps["meter office"]["text"]) == (None, "432 W")

    (board.flash / "config.txt").write_text("wattherd 1 0\n{")
    board.cable_bytes = 0
    checked = wattherd("board", "check", "rack1", "--site", "site.toml", "--port", board.port, cwd=tmp_path)
    assert (checked.returncode, "its configuration is damaged" in checked.stdout) == (1, True), checked.stderr

    config = {"name": "rack1", "key": "x" * 64, "model": PICO, "port": free_udp_port()}
    (board.flash / "config.txt").write_bytes(storage.wrap(json.dumps(config)))
    board.cable_bytes = 0
    checked = wattherd("board", "check", "rack1", "--site", "site.toml", "--port", board.port, cwd=tmp_path)
    assert "firmware: it crashes at boot with ValueError('non-hex digit" in checked.stdout, checked.stderr


@pytest.mark.firmware
def test_flashing_over_a_released_firmware_leaves_none_of_its_modules(tmp_path, plug, monkeypatch):
    with zipfile.ZipFile(Path(__file__).with_name("samples") / "firmware-1.zip") as archive:
        archive.extractall(tmp_path / "released")
    board, admin = plug(b"\x05"), LocalAdmin(parse_site(site_text("standalone = true")), tmp_path)

    def flash_it():
        flash.flash(admin, flash.FlashRequest("rack1", board.port, PICO), print)
        files = (path for path in (board.flash / flash.PACKAGE).rglob("*") if path.is_file())
        return {str(path.relative_to(board.flash)): path.read_bytes() for path in files}

    with monkeypatch.context() as patch:
        patch.setattr(flash, "SOURCE", tmp_path / "released" / flash.PACKAGE)
        assert "wattherd_firmware/herd.mpy" in flash_it()
    until(lambda: usb.ask_status(board.port, 30)["firmware"] == "1", "the released firmware")
    assert flash_it() == flash.compile_firmware()
    until(lambda: usb.ask_status(board.port, 30)["firmware"] == FIRMWARE, "today's firmware")


@pytest.mark.firmware
def test_micropython_for_another_board_is_refused(tmp_path, plug):
    with pytest.raises(UserError, match=r'(?s)MicroPython for "linux.*W5500_EVB_PICO'):
        flash.flash(
            LocalAdmin(parse_site(site_text()), tmp_path), flash.FlashRequest("rack1", plug(b"\x04").port), print
        )
    assert keys.read_keys(tmp_path) == {}


@pytest.mark.firmware
def test_bytecode_that_the_board_cannot_read_is_not_flashed(tmp_path, plug, monkeypatch):
    monkeypatch.setattr(flash, "compile_firmware", lambda: {"wattherd_firmware/main.mpy": b"M\x07\x00\x1f"})
    admin = LocalAdmin(parse_site(site_text()), tmp_path)
    with pytest.raises(UserError, match=r"pip install 'mpy-cross==1\.\d+\.\*'"):
        flash.flash(admin, flash.FlashRequest("rack1", plug(b"\x06").port, PICO), print)


def test_a_flash_feeds_a_picos_watchdog_itself_with_a_timer_that_outlives_a_collection():
    class Timer:
        PERIODIC = 1

        def __init__(self, number):
            running.add(self)

        def init(self, period, mode, callback):
            self.tick = callback

    running, feeds = weakref.WeakSet(), []
    machine = types.SimpleNamespace(
        Timer=Timer, WDT=lambda timeout: types.SimpleNamespace(feed=lambda: feeds.append(1))
    )
    modules = {"machine": machine, "sys": types.SimpleNamespace(platform="rp2")}
    repl = {"__builtins__": {"__import__": lambda name, *_: modules[name]}}
    exec(flash.FEED_WATCHDOG, repl)
    gc.collect()
    (timer,) = running
    for _ in range(700):
        timer.tick(timer)
    assert len(feeds) == 599


def test_a_board_without_micropython_is_told_how_to_get_it(monkeypatch):
    monkeypatch.setattr(usb, "REPL_SECONDS", 0.05)
    ends = pty.openpty()
    with pytest.raises(UserError, match=r"(?s)no MicroPython answers.*BOOTSEL.*esptool"), usb.repl(os.ttyname(ends[1])):
        pass
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(("name", "words"), [("absent", "No such file"), ("plain", "not a serial port")])
def test_a_port_that_cannot_be_opened_is_told(tmp_path, name, words):
    (tmp_path / "plain").touch()
    with pytest.raises(UserError, match=words):
        usb.ask_status(str(tmp_path / name))


def test_a_status_that_is_cut_or_garbled_on_the_cable_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with emulated(LocalAdmin(parse_site(site_text()), tmp_path), "rack1", {}, {}) as board:
        whole, chance = json.dumps(board.status()).encode(), random.Random(4)
    assert usb.read_status(whole)["name"] == "rack1"
    for cut in range(len(whole)):
        assert usb.read_status(whole[:cut]) is None
        if status := usb.read_status(whole[:cut] + chance.randbytes(1) + whole[cut + 1 :]):
            assert diagnose(UserError("there is no host"), status)


def test_a_site_file_on_a_laptop_never_stands_in_for_the_named_host(tmp_path, monkeypatch):
    monkeypatch.setenv("WATTHERD_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("WATTHERD_TOKEN", "token")
    (tmp_path / "site.toml").write_text(site_text())
    with pytest.raises(UserError, match="cannot reach"), open_admin(tmp_path / "site.toml", tmp_path) as admin:
        admin.issue("rack1", "01", False)
    assert keys.read_keys(tmp_path) == {}


def test_the_board_is_found_among_other_serial_ports(monkeypatch):
    def ports(*ids):
        found = [types.SimpleNamespace(device=f"/dev/tty{n}", vid=vid, pid=pid) for n, (vid, pid) in enumerate(ids)]
        monkeypatch.setattr(usb.list_ports, "comports", lambda: found)

    ports((0x0403, 0x6001), (None, None), (0x2E8A, 0x0005))
    assert usb.find_port() == "/dev/tty2"
    ports((0x1A86, 0x7523), (0x2E8A, 0x0005))
    with pytest.raises(UserError, match="--port"):
        usb.find_port()
    ports()
    with pytest.raises(UserError, match="BOOTSEL"):
        usb.find_port()


@pytest.mark.parametrize(("own", "found"), [(["10.1.1.5"], "10.1.1.5"), (["10.1.1.5", "172.17.0.1"], None), ([], None)])
def test_a_board_is_never_sent_to_loopback_for_its_host(monkeypatch, own, found):
    monkeypatch.setattr(flash, "own_addresses", lambda: own)
    if found:
        assert flash.host_address("127.0.0.1") == found
    else:
        with pytest.raises(UserError, match="--host"):
            flash.host_address("127.0.0.1")


METERS = "".join(
    f'[[meters]]\nname = "{name}"\nmeasures = "office"\nboard = "rack1"\n{keys}\n'
    for name, keys in {
        "a": 'driver = "modbus"\nmodel = "sdm630"\ntimeout_seconds = 5',
        "b": 'driver = "modbus"\nmodel = "em340"\nid = 2\nscale = -1\ntimeout_seconds = 5',
        "c": 'driver = "p1"',
        "d": 'driver = "s0"\npulses_per_kwh = 10000',
    }.items()
)


def test_the_emulator_reads_each_kind_of_meter_and_is_checked_with_no_host(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    site = parse_site(site_text(meters=METERS).replace('nodes = "pc[1-2]"\n', ""))
    with emulated(LocalAdmin(site, tmp_path), "rack1", {None: 700, "b": 800, "d": 1000}, {}) as board:
        assert board.interpreter.startswith("Python")
        until(lambda: not any(meter[3] for meter in board.status()["meters"]), "every meter")
        steps = {step.name: step for step in probe_board(site, "rack1", tmp_path, 30)}
    assert [step for step in steps.values() if not step.ok] == []
    assert [steps[f"meter {name}"].text for name in "abc"] == ["700 W", "800 W", "700 W"]


def test_the_emulator_reads_a_meter_on_a_real_serial_port(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    site, (meter, adapter) = parse_site(site_text()), pty.openpty()
    with emulated(LocalAdmin(site, tmp_path), "rack1", {None: 1}, {"rs485": os.ttyname(adapter)}) as board:

        def answer():
            if select.select([meter], [], [], 0)[0] and os.read(meter, 256).endswith(bytes.fromhex("0104000C0002B1C8")):
                os.write(meter, bytes.fromhex("010404449A5000F35B"))
            return board.status()["meters"][0][2]

        assert until(answer) == 12345
    os.close(meter)
    os.close(adapter)


@pytest.mark.firmware
def test_an_emulated_board_switches_local_nodes_for_a_host(tmp_path):
    with Rig(tmp_path, site_text()) as rig:
        env = {**rig.env, "PATH": os.path.dirname(need("micropython"))}
        command = [*WATTHERD, "board", "emulate", "rack1", "--watts", "100"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=env, text=True, **pipes) as board:
            try:
                rig.wattherd("submit", "--", "sleep", "600")
                until(lambda: "running" in RemoteAdmin(rig.client).health("rack1").detail.get("nodes", {}).values())
                board.stdin.write("lots\n2 kW\n")
                board.stdin.flush()
                until(lambda: any("is stopped" in text for _, text in RemoteAdmin(rig.client).log("rack1")))
                rig.until(lambda status: all(node["state"] == "stopped" for node in status["nodes"]))
            finally:
                board.terminate()
            said = board.communicate(timeout=30)[0]
        assert board.returncode == 0
        assert all(words in said for words in ("under MicroPython", '"lots" is not a power', "is stopping"))

        viewer = Accounts(rig.data)
        viewer.add("ada", "user")
        with pytest.raises(HostRefused) as refusal:
            RemoteAdmin(Client(rig.url, viewer.issue("ada", "token"))).issue("rack1", "01", True)
        assert refusal.value.status == 403
        secret = keys.read_keys(rig.data)["rack1"].secret
        shown = rig.wattherd("board", "config", "rack1").stdout
        print(shown)
        assert "2 nodes up to 760 W" in shown
        assert secret not in rig.wattherd("board", "config", "rack1", "--json").stdout + rig.log
        assert 'did you mean "rack1"' in rig.wattherd("board", "log", "rak1").stderr

        before = keys.node_settings(read_site(rig.site_path), rig.data, "pc1")
        assert rig.wattherd("board", "revoke", "rack1").returncode == 0
        assert keys.node_settings(read_site(rig.site_path), rig.data, "pc1")["key"] != before["key"]
