"""A service in a real cgroup of the test's making, with stand-ins for the systemctl and docker that tell of it."""

import os
import subprocess

from tests.helpers import until
from tests.throttle.rig import AVAILABLE, asleep, cgroup_of
from wattherd_scheduler.throttle.governor import ForeignCgroup

FREEZERS = [mechanism for mechanism in AVAILABLE if mechanism != "signals"]
SYSTEMCTL = """#!/bin/sh
case "$4" in
render.service) printf 'ControlGroup={name}\\nLoadState=loaded\\n' ;;
stopped.service) printf 'ControlGroup=\\nLoadState=loaded\\n' ;;
*) printf 'ControlGroup=\\nLoadState=not-found\\n' ;;
esac
"""
DOCKER = """#!/bin/sh
[ "$4" = render ] && exec echo {pid}
echo "Error response from daemon: No such container: $4" >&2
exit 1
"""


class Service:
    """With `path` as the PATH, it is render.service and docker:render. `name` is its path among the cgroups."""

    def __init__(self, mechanism, scratch, command=("sleep", "600")):
        self.mechanism = mechanism
        self.folder = cgroup_of(os.getpid(), mechanism) / f"test-service-{os.urandom(4).hex()}"
        self.folder.mkdir()
        self.process = subprocess.Popen(command, start_new_session=True)
        (self.folder / "cgroup.procs").write_text(str(self.process.pid))
        with open(f"/proc/{self.process.pid}/cgroup") as entries:
            self.name = next(line.strip().split(":", 2)[2] for line in entries if self.folder.name in line)
        (scratch / "bin").mkdir()
        for program, script in (("systemctl", SYSTEMCTL), ("docker", DOCKER)):
            (scratch / "bin" / program).write_text(script.format(name=self.name, pid=self.process.pid))
            (scratch / "bin" / program).chmod(0o755)
        self.path = f"{scratch / 'bin'}:{os.environ['PATH']}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        ForeignCgroup(str(self.folder)).thaw()
        self.process.wait()
        until(self._remove, "the cgroup to empty")

    def is_asleep(self):
        return asleep(self.process.pid, self.mechanism)

    def _remove(self):
        try:
            self.folder.rmdir()
        except OSError:
            return False
        return True
