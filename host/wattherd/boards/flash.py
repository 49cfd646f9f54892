"""Puts the firmware, its configuration and its first table on a board."""

import hashlib
import ipaddress
import json
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import mpy_cross
from mpremote.transport_serial import SerialTransport

import wattherd_firmware
from wattherd.boards import usb
from wattherd.boards.admin import BoardAdmin
from wattherd.boards.session import printable
from wattherd.boards.tables import table_text
from wattherd.errors import UserError
from wattherd_firmware import storage
from wattherd_firmware.hardware import WATCHDOG_MS
from wattherd_firmware.main import MAINTENANCE_SECONDS
from wattherd_firmware.pins import BOARDS

PACKAGE = "wattherd_firmware"
SOURCE = Path(wattherd_firmware.__file__).parent
NOT_FOR_BOARDS = ("emulator.py",)
MAIN = "main.py"
MAIN_TEXT = b"from wattherd_firmware.main import main\nmain()\n"
MIN_MICROPYTHON = (1, 26)
CHUNK_BYTES = 512
_GET_ADDRESS = 0x8915  # Linux's SIOCGIFADDR

# Firmware 1 and 2 on a Pico lose the timer that feeds the watchdog, which would restart the board during a flash.
FEED_WATCHDOG = f"""
import machine, sys
if sys.platform == 'rp2':
    _watchdog, _seconds = machine.WDT(timeout={WATCHDOG_MS}), [{MAINTENANCE_SECONDS}]
    def _feed(timer):
        _seconds[0] -= 1
        if _seconds[0] > 0:
            _watchdog.feed()
    _timer = machine.Timer(-1)
    _timer.init(period=1000, mode=_timer.PERIODIC, callback=_feed)
"""
_TOOLS = """
import os, sys, machine, hashlib, binascii, gc
gc.collect()
def _sha(path):
    try:
        with open(path, 'rb') as f:
            h = hashlib.sha256()
            while b := f.read(256):
                h.update(b)
    except OSError:
        return ''
    return binascii.hexlify(h.digest()).decode()
def _quietly(do, *arguments):
    try:
        return do(*arguments)
    except OSError:
        return None
def _files(folder):
    found = []
    for entry in _quietly(lambda: list(os.ilistdir(folder))) or ():
        path = folder + '/' + entry[0]
        found += _files(path) if entry[1] & 0x4000 else [path]
    return found
def _read(path):
    with open(path, 'rb') as f:
        return f.read(2000)
"""


class Flashed(NamedTuple):
    board: str
    port: str
    model: str
    chip: str
    copied: int
    """How many files differed and were copied. All were verified."""
    files: int
    revoked: bool
    host: str | None


class FlashRequest(NamedTuple):
    board: str
    port: str | None = None
    model: str | None = None
    host: str | None = None
    replace: bool = False
    firmware: bool = True
    """Whether to write the firmware too, and not only the configuration and the table."""


def compile_firmware() -> dict[str, bytes]:
    """Return the bytecode by its path on the board, which has too little memory to compile the source itself."""
    files = {}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.mpy")
        for source in sorted(SOURCE.rglob("*.py")):
            name = source.relative_to(SOURCE)
            if str(name) not in NOT_FOR_BOARDS:
                run = mpy_cross.run("-o", str(output), "-s", str(name), str(source), stderr=subprocess.PIPE)
                errors = run.communicate(timeout=60)[1]
                if run.returncode:
                    raise UserError(f"{source} does not compile ({printable(errors.decode())}); install wattherd again")
                files[f"{PACKAGE}/{name.with_suffix('.mpy').as_posix()}"] = output.read_bytes()
    return files


def own_addresses() -> list[str]:
    """Return this machine's IPv4 addresses on its networks. They are known only on Linux."""
    if sys.platform != "linux":
        return []
    import fcntl

    addresses = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            try:
                reply = fcntl.ioctl(probe, _GET_ADDRESS, struct.pack("256s", name.encode()))
            except OSError:
                continue
            addresses.append(socket.inet_ntoa(reply[20:24]))
    return [address for address in addresses if not ipaddress.IPv4Address(address).is_loopback]


def host_address(hostname: str, loopback: bool = False) -> str:
    """Return where a board finds the host that this machine knows by that name. `loopback` suits an emulator."""
    cure = 'give the address that the board reaches it at with --host, or as host = "…" in [[boards]]'
    try:
        address = socket.gethostbyname(hostname)
    except OSError:
        raise UserError(f"{hostname} has no IPv4 address; {cure}") from None
    if loopback or not ipaddress.IPv4Address(address).is_loopback:
        return address
    own = own_addresses()
    if len(own) != 1:
        raise UserError(f"the host is this machine, which has {' and '.join(own) or 'no address'}; {cure}")
    return own[0]


def place_host(setup: Mapping[str, Any], given: str | None, find: Callable[[], str]) -> dict[str, Any]:
    """Return the configuration, with the host's address from `given`, the site file or `find`, in that order."""
    config = dict(setup["config"])
    if "host" in config:
        config["host"] = [given or config["host"][0] or find(), config["host"][1]]
    return config


def settings_files(config: Mapping[str, Any], table: Mapping[str, Any]) -> dict[str, bytes]:
    return {storage.CONFIG_FILE: storage.wrap(json.dumps(config)), storage.TABLE_FILE: storage.wrap(table_text(table))}


def flash(admin: BoardAdmin, request: FlashRequest, say: Callable[[str], None]) -> Flashed:
    """Flash the board on USB, and restart it."""
    setup = admin.setup(request.board)
    config = place_host(setup, request.host, lambda: host_address(admin.hostname))
    files = compile_firmware() if request.firmware else {}
    port = request.port or usb.find_port()
    with usb.repl(port) as board:
        board.exec(FEED_WATCHDOG)
        board.exec(_TOOLS)
        try:
            model, chip = _identify(board, port, request, files)
            issued = admin.issue(request.board, chip, request.replace)
        except UserError:
            _restart(board)
            raise
        say(f"Found a {model} on {port}, chip {chip}.")
        files |= settings_files(config | {"model": model, "key": issued["key"]}, setup["table"])
        copied = _install(board, files, request.firmware)
        say(f"Copied {copied} of {len(files) + 1} files, and verified all.")
        _restart(board)
    host = ":".join(map(str, config["host"])) if "host" in config else None
    return Flashed(request.board, port, model, chip, copied, len(files) + 1, issued["revoked"], host)


def _restart(board: SerialTransport) -> None:
    board.exec_raw_no_follow("import time; time.sleep_ms(100); machine.reset()")


def _identify(
    board: SerialTransport, port: str, request: FlashRequest, bytecode: Mapping[str, bytes]
) -> tuple[str, str]:
    """Return the model and the chip's id, once it is clear that this board can be the one that was asked for."""
    fields = "[getattr(sys.implementation, name, 0) for name in ('version', '_machine', '_mpy')]"
    version, built_for, mpy = board.eval(fields)
    if version[:2] < MIN_MICROPYTHON:
        raise UserError(f"{port} has MicroPython {version[0]}.{version[1]}, which is too old.\n{usb.how_to_install()}")
    if any(code[1] != mpy & 0xFF for code in bytecode.values()):  # a compiled file's second byte is its version
        cure = f"install the compiler that matches it: pip install 'mpy-cross=={version[0]}.{version[1]}.*'"
        raise UserError(f"the MicroPython on {port} reads other bytecode than mpy-cross makes; {cure}")
    model = request.model or next((name for name, pins in BOARDS.items() if pins["machine"] in built_for), None)
    if model is None:
        wrong = f'{port} has MicroPython for "{printable(built_for)}". If it is wired like a known board, give --model.'
        raise UserError(f"{wrong}\n{usb.how_to_install()}")
    holder = _flashed_as(board)
    if holder not in (None, request.board) and not request.replace:
        cure = f"plug in the right one, or make this one {request.board} with wattherd board replace {request.board}"
        raise UserError(f"the board on {port} is {holder}; {cure}")
    if not request.firmware and board.eval(f"_quietly(_read, {MAIN!r})") != MAIN_TEXT:
        raise UserError(f"the board on {port} has no firmware; run wattherd board flash {request.board}")
    return model, board.eval("machine.unique_id()").hex()


def _flashed_as(board: SerialTransport) -> str | None:
    try:
        return printable(
            json.loads(storage.unwrap(board.eval(f"_quietly(_read, {storage.CONFIG_FILE!r})") or b""))["name"]
        )
    except storage.DamagedFile:
        return None


def _install(board: SerialTransport, files: Mapping[str, bytes], firmware: bool) -> int:
    """Write the files, remove the modules that they do not include, and return how many were copied.

    main.py is removed first and written last, so that a board whose flash was cut short runs nothing.
    """
    main = board.eval(f"_quietly(_read, {MAIN!r})")
    if main is not None:
        board.exec(f"os.remove({MAIN!r})" if main == MAIN_TEXT else f"os.rename({MAIN!r}, 'main.before-wattherd')")
    for folder in sorted({path.rpartition("/")[0] for path in files} - {""}):
        board.exec(f"_quietly(os.mkdir, {folder!r})")
    for stale in {*board.eval(f"_files({PACKAGE!r})"), storage.CRASH_FILE} - files.keys() if firmware else ():
        board.exec(f"_quietly(os.remove, {stale!r})")
    return sum(_put(board, path, content) for path, content in [*files.items(), (MAIN, MAIN_TEXT)])


def _put(board: SerialTransport, path: str, content: bytes) -> bool:
    """Copy a file if it differs, and return whether it did. It gets its name once the board has read it back."""
    wanted = hashlib.sha256(content).hexdigest()
    if board.eval(f"_sha({path!r})") == wanted:
        return False
    board.fs_writefile("upload.new", content, CHUNK_BYTES)
    if board.eval("_sha('upload.new')") != wanted:
        raise UserError(f"{path} did not reach the board intact; try another cable, and run this command again")
    board.exec(f"os.rename('upload.new', {path!r})")
    return True
