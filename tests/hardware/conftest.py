import ctypes

import pynvml
import pytest

from tests.hardware.machine import FakeMachine, library


def pytest_itemcollected(item):
    """Mark the tests whose fixtures build the stand-in for NVML."""
    if {"nvidia", "node"} & set(item.fixturenames):
        item.add_marker(pytest.mark.hardware)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with no hardware yet, which this process and its children see."""
    made = FakeMachine(tmp_path / "machine")
    monkeypatch.setenv(*next(iter(made.env.items())))
    return made


@pytest.fixture
def nvidia(machine, monkeypatch):
    """The same with two cards, of which an administrator has lowered the second to 300 W."""
    machine.add_nvidia(), machine.add_nvidia(limit=300)
    for name, value in machine.env.items():
        monkeypatch.setenv(name, value)
    # This process's loader has read its path already. A copy of the library is a fresh one.
    copy = machine.sys.parent / "libnvidia-ml.so.1"
    copy.write_bytes(library().read_bytes())
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(copy))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return machine
