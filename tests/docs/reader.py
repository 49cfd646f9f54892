"""Someone who types a page's commands, in a folder that holds what the examples name.

No shell is involved, and the PATH holds only stand-ins, so nothing but wattherd itself is ever run.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from click.testing import CliRunner

from tests.docs import manual
from tests.hardware.machine import FakeMachine
from tests.helpers import WATTHERD, until
from tests.host.rig import HttpMeter
from tests.throttle.service import FREEZERS, Service
from wattherd.cli import wattherd
from wattherd.client.http import URL_FILE, Client
from wattherd.nodes.local import local_nodes
from wattherd.site import read_site

IN_THE_FOLDER = ("simulate", "simulation", "trial", "dock", "sweep", "solve", "make-mesh", "render.sh", "stencil")
ON_THE_PATH = ("make", "python3", "hostname", "gmx", "jupyter", "mpiexec")
FILES = {"molecules.txt": "CCO\nCCN\n", "commands.txt": "./trial\n", "model.py": "", "scans/1.tif": "", "data/1": ""}
EXPORTS = ("export.csv", "lastgang.csv")
QUARTERS = "".join(f"2026-03-02T{n // 4:02}:{n % 4 * 15:02}:00Z,{3000 + 200 * (n % 8)}\n" for n in range(24))
TAKE_IDS = ("jobs", "logs", "wait", "cancel", "requeue")


def furnish(folder):
    for name, text in (FILES | dict.fromkeys(EXPORTS, f"time,watts\n{QUARTERS}")).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin").mkdir()
    for name in (*IN_THE_FOLDER, *(f"bin/{name}" for name in ON_THE_PATH)):
        (folder / name).write_text("#!/bin/sh\necho 1 > result.csv\n")
        (folder / name).chmod(0o755)
    for name in ("sh", "echo"):
        (folder / "bin" / name).symlink_to(shutil.which(name))


def zone_in_which_it_is_evening():
    """A job that is due at 07:00 then has the night."""
    return f"LAB{(time.gmtime().tm_hour - 19 + 12) % 24 - 12:+}"


class Reader(contextlib.ExitStack):
    """Talks to the shared host, or to the page's own once it has run `serve`. Leaving it ends what it started."""

    def __init__(self, folder, site, shared_data, patch):
        super().__init__()
        self.folder, self.data, self._patch, self._job = folder, shared_data, patch, None
        furnish(folder)
        (folder / "site.toml").write_text(site)
        patch.chdir(folder)
        for name in [name for name in os.environ if name.startswith("WATTHERD_")]:
            patch.delenv(name)
        patch.setenv("WATTHERD_DATA", str(shared_data))
        patch.setenv("PATH", str(folder / "bin"))
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        patch.setenv("TZ", zone_in_which_it_is_evening())
        time.tzset()

    def type(self, call):
        name, rest = manual.split(call)
        if name in ("serve", "restore"):
            self.data = self.folder / "own-data"
            self._patch.setenv("WATTHERD_DATA", str(self.data))
        call = [*name.split(), *(self._here(name, word) for word in rest)]
        if name == "init":
            (self.folder / "site.toml").unlink()
        ways = {
            "serve": self._serve,
            "board emulate": self._emulate,
            "submit": self._submit,
            "throttle": self._throttle,
        }
        ways["cap"] = self._cap
        ways.get(name, self._run)(call)

    def _here(self, name, word):
        """The word, with this test's places and job in place of the example's."""
        if name in TAKE_IDS and word.isdigit():
            return self._job
        if word.startswith(("afterok:", "aftercorr:")):
            return f"{word.partition(':')[0]}:{self._job}"
        places = {"/var/lib/wattherd": self.data, "/etc/wattherd/site.toml": "site.toml", "/backup/lab.zip": "lab.zip"}
        places["~/wattherd-bin"] = "wattherd-bin"
        assert word in places or not word.startswith(("/", "~")), f"{word} needs a stand-in"
        return str(places.get(word, word))

    def _run(self, call):
        result = CliRunner().invoke(wattherd, call, prog_name="wattherd", catch_exceptions=False)
        assert result.exit_code == 0, f"wattherd {' '.join(call)}\n{result.output}"

    def _throttle(self, call):
        """Work that is running already is this test's own, in place of whatever the example names."""
        sleep = [sys.executable, "-c", "import signal; signal.pause()"]
        if "--pid" in call:
            process = self.enter_context(subprocess.Popen(sleep))
            self.callback(process.kill)
            call[call.index("--pid") + 1] = str(process.pid)
            self._interrupt_when_begun(call, {})
        elif {"--unit", "--cgroup"}.isdisjoint(call):
            subprocess.run([*WATTHERD, *call], check=True, timeout=120)
        elif FREEZERS:
            service = self.enter_context(Service(FREEZERS[0], Path(tempfile.mkdtemp(dir=self.folder)), sleep))
            own = {"--unit": "render.service", "--cgroup": service.name}
            call = [own.get(before, word) for before, word in zip(["", *call], call, strict=False)]
            self._interrupt_when_begun(call, {"PATH": service.path})

    def _cap(self, call):
        machine = FakeMachine(Path(tempfile.mkdtemp(dir=self.folder)))
        machine.add_package()
        meter = self.enter_context(contextlib.closing(HttpMeter()))
        call = [meter.url if before == "--meter" else word for before, word in zip(["", *call], call, strict=False)]
        self._interrupt_when_begun(call, machine.env)

    def _interrupt_when_begun(self, call, variables):
        options = {"env": os.environ | variables, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*WATTHERD, *call], **options) as process:
            said = next((line for line in process.stdout if not line.startswith(b"Found")), b"")
            process.terminate()
            assert process.wait(60) == 0, said

    def _submit(self, call):
        self._run(call)
        self._job = Client().get("/api/jobs?limit=1")["jobs"][0]["id"]
        self._run(["wait", self._job, "--timeout", "120"])

    def _leave_running(self, call, is_ready):
        process = self.enter_context(subprocess.Popen([*WATTHERD, *call], stdin=subprocess.DEVNULL))
        self.callback(process.send_signal, signal.SIGTERM)
        until(lambda: process.poll() is not None or is_ready(), f"wattherd {call[0]}")
        assert process.poll() is None

    def _serve(self, call):
        for agent in local_nodes(read_site(self.folder / "site.toml"), self.data).values():
            self.callback(agent.stop)
        self._leave_running([*call, "--listen", "127.0.0.1:0"], (self.data / URL_FILE).exists)

    def _emulate(self, call):
        def is_heard():
            return CliRunner().invoke(wattherd, ["board", "check", call[2]]).exit_code == 0

        self._leave_running(call, is_heard)
