"""The host's switch, on the lab's computers. Their stop commands are harmless."""

import contextlib
import re
import socket
import subprocess

import pytest

from tests.helpers import until
from tests.meters.bmc import PASSWORD, USER, FakeBmc
from tests.meters.conftest import serving
from tests.nodes.lab import HOST_ADDRESS
from tests.nodes.sites import NODES, site_of
from wattherd.nodes import probe_node
from wattherd.nodes.specs import policy
from wattherd.nodes.switch import HostSwitch, SwitchTimeouts, answers, run_switch_command, send_wake
from wattherd.site import SiteError
from wattherd_scheduler.ssh import session


class Bench:
    """A switch with one node, and what it reports."""

    def __init__(self, lab, pc, **keys):
        self.site = site_of(lab.site_table([pc], **{"stop_seconds": 0, **keys}), lab.folder)
        self.heard = []
        timeouts = SwitchTimeouts(probe_seconds=0.3, slack_seconds=1, watch_seconds=0.1)
        self.switch = HostSwitch(self.site, self, lambda _: self.heard.append("given back"), timeouts)

    def news(self, node, state):
        self.heard.append(state)

    def stop(self):
        self.heard.clear()
        self.switch.stop("pc1")
        return until(lambda: self.heard, "the stop's outcome")[0]

    @property
    def alarm(self):
        return " ".join(alarm.text for alarm in self.switch.alarms())


@pytest.fixture
def pc(lab):
    return lab.node("pc1")


@pytest.mark.ssh
def test_a_packet_wakes_its_node_alone_and_a_cut_connection_is_a_good_stop(lab, pc):
    neighbour, bench = lab.node("pc2"), Bench(lab, pc, stop_command="/run/lab/press poweroff; sleep 60")
    bench.switch.wake("pc1")
    until(lambda: pc.state == "on")
    assert bench.stop() == "stopped"
    assert (pc.events, neighbour.events, bench.alarm) == (["wake packet", "boot", "poweroff"], [], "")


@pytest.mark.ssh
@pytest.mark.parametrize("interface", [None, "lan", HOST_ADDRESS])
def test_with_two_cards_the_packet_leaves_by_the_nodes(lab, pc, interface):
    lab.ip(
        "link add office type veth peer name nowhere",
        "address add 10.88.0.1/24 dev office",
        "link set office up",
        "link set nowhere up",
        "route add default dev office",
    )
    address = "10.88.0.9" if interface else pc.address  # the route to it gives no hint
    site = site_of(lab.site_table([pc], wake_broadcast=None, wake_interface=interface, address=address))
    send_wake(site.nodes["pc1"])
    until(lambda: "wake packet" in pc.events, "the packet")


@pytest.mark.ssh
def test_a_wake_that_cannot_be_sent_is_an_alarm(lab, pc):
    bench = Bench(lab, pc, wake_interface="eth7")
    bench.switch.wake("pc1")
    assert "pc1 got no wake packet to 10.77.0.255 by eth7 (No such device)" in until(lambda: bench.alarm)


@pytest.mark.ssh
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"stop_command": "true"}, "still answers after 1 s"),
        ({"stop_command": "kill $(cat /run/sshd.pid)"}, "still answers"),
        ({"stop_command": "echo not allowed; exit 1"}, "stop command that failed (not allowed)"),
        ({"mac": None}, "could not be woken again"),
    ],
)
def test_a_node_that_stays_on_is_never_reported_off(lab, pc, keys, words):
    bench = Bench(lab, pc.boot(), **keys)
    assert bench.stop() == "given back"
    assert words in bench.alarm
    assert pc.state == "on"


@pytest.mark.ssh
def test_a_plug_is_cut_only_after_a_clean_shutdown(lab, pc):
    bench = Bench(lab, pc, mac=None, on_command=pc.press("on"), off_command=pc.press("cut"))
    bench.switch.wake("pc1")
    until(lambda: pc.state == "on")
    assert bench.stop() == "stopped"
    assert pc.events == ["boot", "poweroff", "cut"]


@pytest.mark.ssh
def test_an_off_command_alone_takes_the_place_of_the_stop_command(lab, pc):
    bench = Bench(lab, pc.boot(), off_command=pc.press("cut"))
    site = site_of(re.sub("stop_command.*", "", lab.site_table([pc], off_command=pc.press("cut"), stop_seconds=0)))
    assert policy(site.nodes["pc1"], site).stop_command == ""
    bench.switch.prepare(site, contextlib.ExitStack())()
    assert bench.stop() == "stopped"
    assert pc.events == ["boot", "cut"]


@pytest.mark.ssh
def test_a_bmc_wakes_and_stops_its_node_but_never_the_hosts_own_machine(lab, pc, monkeypatch):
    def press(reset):
        subprocess.run(["sh", "-c", pc.press("on" if reset == "On" else "cut")], check=True)

    with serving() as server:
        bmc = FakeBmc(server, press)
        keys = {"bmc": server.url, "bmc_user": USER, "bmc_secret_env": "BMC", "stop_seconds": 0}
        bench = Bench(lab, pc, **keys)
        site = site_of(re.sub("stop_command.*", "", lab.site_table([pc], **keys)), lab.folder)
        bench.switch.reload(site)
        monkeypatch.setenv("BMC", "wrong")
        bench.switch.wake("pc1")
        assert "pc1 has a BMC that cannot be used" in until(lambda: bench.alarm)
        monkeypatch.setenv("BMC", PASSWORD)
        until(lambda: bench.switch.wake("pc1") or (pc.state == "on" and not bench.alarm))
        assert probe_node(site.nodes["pc1"], site).faults == ()
        bmc.system["PowerState"] = "Off"
        assert "its BMC says that it is off" in probe_node(site.nodes["pc1"], site).faults[0]
        bmc.system["PowerState"] = "On"
        assert Bench(lab, pc, **keys, address=HOST_ADDRESS).stop() == "given back"
        assert bench.stop() == "stopped"
    assert (bmc.resets, pc.events) == (["On", "GracefulShutdown"], ["boot", "cut"])


@pytest.mark.parametrize(
    ("lines", "fault"),
    [
        ('bmc = "https://a"', "lists 1 for 2 nodes"),
        ('bmc = ["https://a", "https://b"]', "needs a login"),
        ('bmc = ["https://a", "https://a"]', "same address twice"),
        ('bmc = ["https://a", "https://me:pw@b"]', "holds a login"),
        ('bmc = ["https://a", "http://b"]\nbmc_ca_file = "ca.pem"', "bmc_ca_file protects nothing"),
        ('bmc_user = "me"', "means nothing without bmc"),
    ],
)
def test_a_fault_in_the_keys_of_a_bmc_is_named(lines, fault):
    with pytest.raises(SiteError, match=fault):
        site_of(NODES + lines)


@pytest.mark.ssh
def test_a_hung_node_is_cut_off_by_its_plug(lab, pc, monkeypatch):
    monkeypatch.setattr(session, "CONNECT_SECONDS", 0.3)
    pc.boot().cable(False)
    assert Bench(lab, pc, on_command=pc.press("on"), off_command=pc.press("cut")).stop() == "stopped"
    until(lambda: pc.events == ["boot", "cut"])


@pytest.mark.ssh
def test_the_hosts_own_kernel_is_not_stopped_by_any_switch(lab, pc):
    pc.boot().shell("umount /proc/sys/kernel/random/boot_id")
    for keys in ({}, {"off_command": pc.press("cut")}, {"off_command": pc.press("cut"), "address": HOST_ADDRESS}):
        bench = Bench(lab, pc, **keys)
        bench.stop()
        assert "the machine that the host runs on" in bench.alarm
        assert bench.heard == ["given back"]
    assert pc.events == ["boot"]


@pytest.mark.ssh
def test_a_person_who_has_just_logged_in_keeps_the_node_on(lab, pc):
    with lab.log_in(pc.boot(), "ann"):
        bench = Bench(lab, pc)
        assert bench.stop() == "given back"
        assert (bench.alarm, pc.state) == ("", "on")
        pc.shell("touch -a -d '2 hours ago' /dev/$(who | awk '{print $2}')")
        assert Bench(lab, pc, login_idle_minutes=60).stop() == "stopped"


def test_a_refusal_from_a_tunnel_is_not_an_answer_from_the_node():
    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        node = site_of(NODES + f'address = ["127.0.0.1", "x"]\nssh_port = {tunnel.getsockname()[1]}').nodes["pc1"]
        assert answers(node, 5)
    assert not answers(node, 5)


def test_a_switch_command_gets_the_nodes_own_words(tmp_path):
    site = site_of(NODES + "outlet = [7, 8]\non_command = 'echo {name} {address} \"{outlet}\" > said'")
    run_switch_command("on_command", site.nodes["pc2"], tmp_path)
    assert (tmp_path / "said").read_text() == "pc2 pc2 8\n"


@pytest.mark.parametrize(
    ("command", "seconds", "words"),
    [
        ("seq 100000; echo wrong password >&2; exit 3", 60, r"failed \(status 3: wrong password\)"),
        ("sleep 600", 0.1, "did not end within 0.1 s"),
    ],
)
def test_a_switch_command_that_fails_says_how(tmp_path, command, seconds, words):
    with pytest.raises(OSError, match=words):
        run_switch_command("on_command", site_of(NODES + f"on_command = '{command}'").nodes["pc1"], tmp_path, seconds)


@pytest.mark.parametrize(
    ("lines", "command"),
    [
        ('driver = "ssh"', "systemctl poweroff"),
        ('driver = "ssh"\nsuspend = true', "systemctl suspend"),
        ('driver = "ssh"\nalways_on = true', ""),
        ('driver = "local"\nstop_command = "true"', ""),
    ],
)
def test_only_a_remote_node_that_may_stop_is_told_how(lines, command):
    site = site_of(NODES + lines)
    assert policy(site.nodes["pc1"], site).stop_command == command
