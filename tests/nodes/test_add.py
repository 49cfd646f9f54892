"""`node add`, `check`, `node release` and `node remove` with no host, over real sshd."""

import json
import time

import pytest

from tests.helpers import need, until
from tests.nodes.host import Host
from tests.nodes.lab import BROADCAST, PYTHON, SHARED_FOLDER
from tests.nodes.technician import HARMLESS, Technician, computer, files

pytestmark = pytest.mark.ssh
WAKING_CARD = f"""\
#!{PYTHON} -IS
# Python on a machine whose card can wake it, which no virtual card can. The setting is kept in a file.
import ctypes, fcntl, pathlib, struct, sys
setting, real = pathlib.Path("/run/lab/wol"), fcntl.ioctl
def ioctl(handle, call, request):
    if call != 0x8946:
        return real(handle, call, request)
    info = (ctypes.c_uint32 * 3).from_address(struct.unpack_from("16sP", request)[1])
    if info[0] == 6:
        setting.write_text(str(info[2]))
    info[1], info[2] = 0x2F, int(setting.read_text())
fcntl.ioctl, sys.argv = ioctl, sys.argv[2:]
exec(sys.argv[0])
"""
TICKING = "import time\nfile = open('ticks', 'ab', 0)\nwhile True: time.sleep(0.02); file.write(b'.')"


def pace(ticks):
    """The share of the next moments in which the ticking job is let run."""
    first, began = ticks.stat().st_size, time.monotonic()
    time.sleep(1.5)
    return (ticks.stat().st_size - first) / 50 / (time.monotonic() - began)


def trials(done):
    return [(each["result"], each["text"]) for each in json.loads(done.stdout)["trials"]]


def test_a_node_that_can_wake_is_cycled_handed_back_and_woken_for_its_removal(lab):
    pc, you = computer(lab, "pc1"), Technician(lab)
    (lab.shared / "python").write_text(WAKING_CARD)
    (lab.shared / "python").chmod(0o755)
    pc.shell("mkdir -p /run/systemd/system; printf 0 > /run/lab/wol")
    before = files(pc)
    you.types("init")
    starter = (you.folder / "site.toml").read_text()
    add = ["node", "add", "pc1", "--address", pc.address, *HARMLESS, "--python", f"{SHARED_FOLDER}/python"]
    add += ["--set", "suspend=true", "--set", "stop_seconds=1", "--set", f"wake_broadcast={BROADCAST}", "--no-service"]

    refused = you.tries(*add, answers="y\nn\n")
    assert "turn on Wake-on-LAN" in refused.stderr
    assert (refused.returncode, files(pc), [path.name for path in you.folder.iterdir()]) == (2, before, ["site.toml"])
    assert (you.folder / "site.toml").read_text() == starter

    you.types(*add, "--yes")
    assert (pc.shell("cat /run/lab/wol"), you.site.groups[0].always_on) == ("32", False)
    assert pc.shell(f"{need('systemd-analyze')} verify /etc/systemd/system/wattherd-wake-pc1.service 2>&1") == ""
    assert "The site has pc1 already" in you.types(*add).stderr

    pc.shell("printf 0 > /run/lab/wol")
    found = trials(checked := you.tries("check", "--cycle", "pc1", "--yes", "--json"))
    assert "is a stand-in" in json.loads(checked.stdout)["warnings"][0]
    assert ("ok", "runs the jobs of host, any other owner as wattherd-jobs") in found
    assert [text[:27] for result, text in found if result == "failed"] == ["has Wake-on-LAN turned off,"]
    assert any("has no folder" in text for _, text in found)
    assert (found[-1][0], pc.events[:4]) == ("ok", ["boot", "suspend", "wake packet", "resume"])

    pc.shell("printf 32 > /run/lab/wol; /run/lab/press suspend")
    until(lambda: pc.state == "suspended")
    you.types("node", "remove", "pc1", "--yes")
    assert (files(pc) ^ before, pc.shell("cat /run/lab/wol")) == (set(), "0")
    assert "Found by" not in (you.folder / "site.toml").read_text()


def test_an_administrators_password_and_sudo_will_do_and_a_machine_that_fails_is_left_as_it_was(lab):
    need("sudo")
    password = "PasswordAuthentication yes\\nAuthorizedKeysFile .ssh/authorized_keys"
    pcs, you = (
        [computer(lab, "pc1", password), computer(lab, "pc2", f"PermitRootLogin no\\n{password}")],
        Technician(lab),
    )
    for pc in pcs:
        pc.shell("echo 'ann:pass word' | chpasswd -c SHA512; echo 'ann ALL=(ALL) ALL' > /etc/sudoers.d/ann")
        pc.shell("echo 127.0.1.1 $(hostname) > /etc/hosts; echo 'Defaults lecture=never' >> /etc/sudoers.d/ann")
    before = files(pcs[1])
    you.types("init")
    add = ["node", "add", "10.77.0.[10-11]", *HARMLESS, "--yes", "--json"]
    assert "add --password" in you.tries(*add).stderr

    done = you.tries(*add, "--user", "ann", "--sudo", "--password", answers="pass word\n")
    result = json.loads(done.stdout)
    assert (done.returncode, result["added"], list(you.site.nodes)) == (1, ["pc1"], ["pc1"])
    assert "PermitRootLogin" in result["errors"]["pc2"]
    assert {line for line in files(pcs[1]) ^ before if "sudo" not in line} == set()
    assert "pass word" not in (you.folder / "site.toml").read_text() + done.stderr


def test_check_fails_an_owner_with_no_account_and_release_needs_no_host(lab):
    pc = lab.node("pc1").boot()
    local = '[[nodes]]\nname = "here"\ndriver = "local"\nidle_watts = 1\nfull_watts = 2\nboot_seconds = 0\n'
    with Host(lab, lab.site_table([pc], accounts={"host": "ann"}, arch="riscv64", boot_seconds=2) + local) as host:
        host.hold("here", "on")
        for name in ("bob", "eve"):
            host.client.post("/api/users", {"name": name, "role": "user"})
        host.await_state("here", "running")
        found = trials(host.wattherd("check", "--cycle", "pc1", "--yes", "--json"))
        assert {("ok", "runs the jobs of host as ann"), ("ok", "runs the jobs of bob as bob")} <= set(found)
        assert [text.partition(";")[0] for result, text in found if result == "failed"] == [
            f"is {pc.shell('uname -m').strip()}, and the site file says riscv64",
            "fails the jobs of eve: it has no ordinary account named eve",
        ]
        assert (pc.events[:2], pc.state) == (["boot", "poweroff"], "on")
        assert [each["nodes"] for each in host.status()["overrides"]] == [["here"]]

        host.hold("pc1", "on")
        host.submit(PYTHON, "-c", TICKING, nodes="pc1")
        until((lab.shared / "ticks").exists, "the job to start")
        host.meter.watts = 920
        host.until(lambda status: status["fallback_duty"] < 0.5)
        host.stop()
        assert pace(lab.shared / "ticks") < 0.6
        assert json.loads(host.run("node", "release", "--yes", "--json"))["ended"] == ["here"]
        until(lambda: pace(lab.shared / "ticks") > 0.75, "the job to run freely")

        pc.cut_power()
        outcome = json.loads(host.run("node", "release", "--yes", "--json"))
        assert (outcome, pc.state) == ({"woken": ["pc1"], "missing": [], "ended": []}, "on")
        settings = json.loads((pc.disk / "wattherd-agent/pc1/private/settings.json").read_text())
        assert settings["system"]["stop_command"] == ""
