"""A technician who sets the lab's computers up with `wattherd node add`."""

import os

from tests.helpers import NO_AWS, until, wattherd
from tests.nodes.lab import PYTHON
from wattherd.site import read_site

HARMLESS = ["--python", PYTHON, "--set", "stop_command=/run/lab/press suspend", "--set", "criu="]
"""The default stop command is real, so no node of a test may ever have it."""
LISTING = """
cd /; find etc run/home var/lib tmp -path var/lib/sshd.log -o -path var/lib/systemctl-calls -o -printf '%p %y %m %U\\n'
find /run/upper /run/home -type f | sed s,^/run/upper,/etc, | xargs -r sha256sum 2>/dev/null; true
"""


class Technician:
    """Someone in an empty folder, whose own key opens the lab's computers."""

    def __init__(self, lab):
        self.folder, home = lab.folder / "site", lab.folder / "home"
        self.folder.mkdir()
        (home / ".ssh").mkdir(parents=True)
        (home / ".ssh/id_ed25519").write_bytes(lab.key.read_bytes())
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("WATTHERD_", "SSH_"))}
        self.env = {**kept, **NO_AWS, "HOME": str(home)}

    def tries(self, *words, answers=""):
        done = wattherd(*words, cwd=self.folder, env=self.env, input=answers)
        print(f"$ wattherd {' '.join(map(str, words))}\n{done.stderr}{done.stdout}")
        return done

    def types(self, *words, answers=""):
        done = self.tries(*words, answers=answers)
        assert done.returncode == 0
        return done

    @property
    def site(self):
        return read_site(self.folder / "site.toml")


def computer(lab, name, sshd="AuthorizedKeysFile .ssh/authorized_keys /run/lab/authorized_keys"):
    """A booted computer, whose sshd has these settings before the lab's."""
    pc = lab.node(name).boot()
    pc.shell(f"sed -i '1i {sshd}' /run/lab/sshd_config; pid=$(cat /run/sshd.pid); rm /run/sshd.pid; kill -HUP $pid")
    until(lambda: pc.shell("cat /run/sshd.pid 2>/dev/null || true"), "sshd to start again")
    # Like any real machine, it has a line in gshadow for each group, and backups of the accounts.
    pc.shell("grpconv")
    pc.shell("for f in passwd shadow group gshadow subuid subgid; do touch /etc/$f; cp -p /etc/$f /etc/$f-; done")
    return pc


def files(pc):
    return set(pc.shell(LISTING).splitlines())
