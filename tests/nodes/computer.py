"""The main board of one of the lab's computers. It runs in the node's network namespace until its input ends.

Like a real one it has no IP address while it is off, and its card looks at every frame for a wake packet.
The system that it boots has its own PID namespace, no way to the real init, and no right to reboot.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

ALL_FRAMES = 3
PR_SET_PDEATHSIG, PR_CAPBSET_DROP, CAP_SYS_BOOT = 1, 24, 22

BOOT = r"""
set -e
exec 9<"$FOLDER"
own=/proc/self/fd/9
bind() { mount --no-canonicalize --bind "$1" "$2"; }
hostname "$NAME"
mount -t tmpfs -o mode=755 none /run
mkdir -p /run/sshd /run/lab /run/etc /run/upper /run/work /run/home/ann /run/home/bob
touch /run/utmp /run/lab/buttons
bind $own/buttons /run/lab/buttons
cp $own/host_key /run/lab/
mount -t tmpfs -o mode=755 none /srv
mkdir /srv/shared
bind "$SHARED" /srv/shared
bind $own/disk /var/lib
mount -t tmpfs -o mode=755 none /var/log
mount -t tmpfs none /var/tmp
mount -t sysfs none /sys
for real in bus/pci class/kfd class/drm class/powercap devices/system/cpu/cpufreq; do  # so that no agent limits them
    [ ! -d /sys/$real ] || mount -t tmpfs none /sys/$real
done
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work none /etc
echo "$BOOT_ID" > /run/lab/boot_id
bind /run/lab/boot_id /proc/sys/kernel/random/boot_id

printf '#!/bin/sh\necho "$1" > /run/lab/buttons\n' > /run/lab/press
printf '#!/bin/sh\necho "$*" >> /var/lib/systemctl-calls\n' > /run/lab/systemctl
chmod +x /run/lab/press /run/lab/systemctl
for program in /usr/bin/systemctl /bin/systemctl /sbin/poweroff /sbin/shutdown /sbin/halt /sbin/reboot; do
    [ ! -e $program ] || bind /run/lab/systemctl $program
done

cat > /etc/passwd <<END
root:*:0:0::/run/home:/bin/sh
sshd:*:100:65534::/run/sshd:/bin/false
ann:*:61001:61001::/run/home/ann:/bin/sh
bob:*:61002:61002::/run/home/bob:/bin/sh
nobody:*:65534:65534::/:/bin/false
END
printf 'root:x:0:\ntty:x:5:\nann:x:61001:\nbob:x:61002:\nlab:x:61000:ann\nnogroup:x:65534:\n' > /etc/group
sed 's/:.*/:*:20000::::::/' /etc/passwd > /etc/shadow
chown ann:ann /run/home/ann
chown bob:bob /run/home/bob
echo "$AUTHORIZED_KEY" > /run/lab/authorized_keys
cat > /run/lab/sshd_config <<END
HostKey /run/lab/host_key
AuthorizedKeysFile /run/lab/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
StrictModes no
PidFile /run/sshd.pid
END
cd /
exec 9<&- 8<"$TOOLS"
mount -t tmpfs none /tmp
[ -d "$TOOLS" ] || { mkdir -p "$TOOLS"; bind /proc/self/fd/8 "$TOOLS"; }
exec 8<&-
"$SSHD" -f /run/lab/sshd_config -E /var/lib/sshd.log
until [ -s /run/sshd.pid ]; do sleep 0.01; done
echo up
while :; do sleep 1000 & wait; done
"""


class Computer:
    def __init__(self, settings):
        self.settings, self.folder = settings, Path(settings["folder"])
        self.state, self.system, self.asleep = "off", None, []

    def on(self):
        if self.state == "off":
            self.boot()
        elif self.state == "suspended":
            self.note("resume")
            self.signal(self.asleep, signal.SIGCONT)
            self.become("on")

    def boot(self):
        self.note("boot")
        self.become("booting")
        environment = {key.upper(): value for key, value in self.settings.items()}
        environment |= {"BOOT_ID": str(uuid.uuid4()), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
        uptime = [f"--{clock}={10 - int(time.monotonic())}" for clock in ("monotonic", "boottime")]
        spaces = ["--pid", "--mount", "--uts", "--time", *uptime, "--mount-proc", "--kill-child"]
        self.system = subprocess.Popen(
            [self.settings["unshare"], *spaces, "bash", "-c", BOOT],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=tie_down,
            start_new_session=True,
        )
        said = self.system.stdout.readline()
        assert said == b"up\n", f"the node did not boot: {said}"
        self.init = int(Path(f"/proc/{self.system.pid}/task/{self.system.pid}/children").read_text())
        (self.folder / "pid").write_text(str(self.init))
        self.become("on")

    def poweroff(self):
        """As abrupt as a shutdown can be: the command's own connection is cut."""
        self.note("poweroff")
        self.halt()

    def cut(self):
        self.note("cut")
        self.address("flush")
        self.halt()

    def suspend(self):
        self.note("suspend")
        self.address("flush")
        self.asleep = [pid for pid, state in self.processes() if state != "T"]
        self.signal(self.asleep, signal.SIGSTOP)
        self.become("suspended")

    def halt(self):
        if self.system:
            os.kill(self.init, signal.SIGKILL)
            self.system.communicate(timeout=60)
            self.system = None
        self.become("off")

    def processes(self):
        found = [self.init]
        for pid in found:
            with contextlib.suppress(OSError):
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    found += map(int, (thread / "children").read_text().split())
                yield pid, Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]

    def signal(self, pids, number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def become(self, state):
        self.address(f"replace {self.settings['address']}/24 broadcast +" if state == "on" else "flush")
        if state == "on":
            subprocess.run([self.settings["ip"], "route", "replace", "default", "dev", "eth0"], check=True)
        self.state = state
        (self.folder / "state.new").write_text(state)
        (self.folder / "state.new").replace(self.folder / "state")

    def address(self, change):
        subprocess.run([self.settings["ip"], "address", *change.split(), "dev", "eth0"], check=True)

    def note(self, event):
        with (self.folder / "events").open("a") as file:
            file.write(event + "\n")


def tie_down():
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL) == 0
    assert libc.prctl(PR_CAPBSET_DROP, CAP_SYS_BOOT) == 0


def main():
    settings = json.loads(sys.argv[1])
    computer = Computer(settings)
    magic = b"\xff" * 6 + bytes.fromhex(settings["mac"].replace(":", "")) * 16
    card = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_FRAMES))
    card.bind(("eth0", 0))
    os.mkfifo(computer.folder / "buttons")
    buttons = os.open(computer.folder / "buttons", os.O_RDWR)
    print("ready", flush=True)
    while sys.stdin not in (ready := select.select([sys.stdin, buttons, card], [], [])[0]):
        if card in ready and magic in card.recv(2048):
            computer.note("wake packet")
            computer.on()
        if buttons in ready:
            for button in os.read(buttons, 4096).decode().split():
                getattr(computer, button)()
    computer.halt()


if __name__ == "__main__":
    main()
