"""A machine of files: a sysfs of its own, and NVIDIA cards in the stand-in for NVML."""

import ctypes
import functools
import hashlib
import mmap
import os
import subprocess
from pathlib import Path

from tests.helpers import ROOT, need
from wattherd_scheduler.hardware.device import SYSFS_VARIABLE

NOT_SUPPORTED, NO_PERMISSION, GPU_IS_LOST, VERSION_MISMATCH = 3, 4, 15, 18
A100 = "NVIDIA A100-SXM4-40GB"
_NUMBERS = """memory_mb min_mw max_mw default_mw limit_mw bmc_mw idle_mw wanted_mw pid error set_error energy_error
ignores_limits microjoules counted_us set_us sets highest_set_mw"""


class FakeCard(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char * 64), *((name, ctypes.c_int64) for name in _NUMBERS.split())]

    @property
    def limit(self):
        return self.limit_mw / 1000


class FakeDriver(ctypes.Structure):
    _fields_ = [*((name, ctypes.c_int64) for name in ("count", "loads", "init_error")), ("cards", FakeCard * 16)]


@functools.cache
def library():
    """Build the stand-in, unless that has been done, and return its path."""
    source = Path(__file__).with_name("fake_nvml.c")
    path = ROOT / ".tools" / f"nvml-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}" / "libnvidia-ml.so.1"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        subprocess.run([need("gcc"), "-shared", "-fPIC", "-Wall", "-Werror", "-o", draft, source], check=True)
        draft.replace(path)
    return path


class FakeMachine:
    """A process with `env` in its environment finds this machine's hardware, and no other."""

    def __init__(self, folder):
        self.sys, self.records = folder / "sys", folder / "run" / "wattherd-limits"
        self.sys.mkdir(parents=True)
        self.env = {SYSFS_VARIABLE: str(self.sys)}
        self.cards = []
        self._state = folder / "nvml"

    def write(self, folder, **files):
        (self.sys / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (self.sys / folder / name).write_text(f"{value}\n")
        return self.sys / folder

    def add_nvidia(self, model=A100, memory_mb=40960, lowest=100, highest=400, limit=None):
        if not self.cards:
            self._state.write_bytes(bytes(ctypes.sizeof(FakeDriver)))
            with self._state.open("r+b") as file:
                self.driver = FakeDriver.from_buffer(mmap.mmap(file.fileno(), 0))
            self.env |= {"FAKE_NVML": str(self._state), "LD_LIBRARY_PATH": str(library().parent)}
        self.write(f"bus/pci/devices/0000:{len(self.cards) + 1:02x}:00.0", vendor="0x10de", **{"class": "0x030200"})
        card = self.driver.cards[len(self.cards)]
        card.name, card.memory_mb, card.idle_mw = model.encode(), memory_mb, 50_000
        card.min_mw, card.max_mw, card.default_mw = lowest * 1000, highest * 1000, highest * 1000
        card.limit_mw = (limit or highest) * 1000
        self.cards.append(card)
        self.driver.count = len(self.cards)
        return card

    def limits(self):
        return [card.limit for card in self.cards]

    def reload_driver(self):
        """The limits and the energy counters are lost, and every process must initialise NVML again."""
        for card in self.cards:
            card.limit_mw, card.microjoules = card.default_mw, 0
        self.driver.loads += 1

    def add_amd(self, memory_mb=24560, lowest=0, highest=300):
        """Return the card's hwmon folder. The topology's node 0 is the processor."""
        number = len(list(self.sys.glob("class/drm/renderD*"))) + 1
        self.write("class/kfd/kfd/topology/nodes/0", properties="cpu_cores_count 16\nsimd_count 0")
        facts = f"simd_count 192\ngfx_target_version 90010\ndrm_render_minor {127 + number}"
        self.write(f"class/kfd/kfd/topology/nodes/{number}", properties=facts)
        pci = f"devices/pci0000:00/0000:{number:02x}:00.0"
        device = self.write(pci, mem_info_vram_total=memory_mb << 20, gpu_busy_percent=0)
        (self.write(f"class/drm/renderD{127 + number}") / "device").symlink_to(device)
        caps = {f"power1_cap{which}": highest * 10**6 for which in ("", "_max", "_default")}
        return self.write(f"{pci}/hwmon/hwmon3", power1_cap_min=lowest * 10**6, power1_average=20 * 10**6, **caps)

    def add_package(self, rated=150, long_term=150, short_term=180):
        """Return its folder. With no `rated` it has only the energy counter, as AMD's have."""
        number = len(list(self.sys.glob("class/powercap/intel-rapl:?")))
        zone = f"class/powercap/intel-rapl:{number}"
        self.write(f"{zone}:0", name="core", energy_uj=0)
        if rated:
            for n, (name, watts) in enumerate((("long_term", long_term), ("short_term", short_term))):
                values = {"name": name, "power_limit_uw": watts * 10**6, "max_power_uw": 0 if n else rated * 10**6}
                self.write(zone, **{f"constraint_{n}_{key}": value for key, value in values.items()})
        return self.write(zone, name=f"package-{number}", enabled=1, energy_uj=0, max_energy_range_uj=262143328850)

    def add_clock(self, lowest=800_000, highest=3_600_000, **files):
        number = len(list(self.sys.glob("devices/system/cpu/cpufreq/policy*")))
        policy = f"devices/system/cpu/cpufreq/policy{number}"
        return self.write(policy, scaling_min_freq=lowest, scaling_max_freq=highest, **files)


def number(path):
    return int(path.read_text())
