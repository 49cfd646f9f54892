"""From `init` to a job under a held limit, and back: on three unequal computers, with no file edited by hand."""

import os
import subprocess
import time

import pytest

from tests.helpers import WATTHERD, need, until
from tests.host.rig import HttpMeter
from tests.nodes.lab import PYTHON, SHARED_FOLDER
from tests.nodes.technician import HARMLESS, Technician, computer, files
from wattherd.client.http import Client

pytestmark = pytest.mark.ssh
CORES = len(os.sched_getaffinity(0))
GRAPHICS_CARD = """
mount -t tmpfs none /sys/class; cd /sys/class; ln -s ../devices/virtual/net net
mkdir -p kfd/kfd/topology/nodes/1 drm/renderD128/device/hwmon/hwmon0
printf 'simd_count 240\\ndrm_render_minor 128\\ngfx_target_version 90010\\n' > kfd/kfd/topology/nodes/1/properties
cd drm/renderD128/device; echo 17000000000 > mem_info_vram_total; echo 100000000 > hwmon/hwmon0/power1_cap
"""
TICKING = "import os, time\nwhile True: time.sleep(0.02); os.write(1, b'%d\\n' % os.getuid())"
"""A task that prints its uid up to 50 times a second, for as long as it is let run."""
TASKS = 1 + 2 * CORES


def test_six_commands_run_a_job_under_the_limit_and_remove_leaves_no_trace(lab):
    pcs = [computer(lab, f"pc{number}") for number in (1, 2, 3)]
    pcs[0].shell(f"taskset -cp {min(os.sched_getaffinity(0))} $(cat /run/sshd.pid)")
    pcs[1].shell("mkdir -p /run/systemd/system /run/home/.ssh; printf '# no line end' > /run/home/.ssh/authorized_keys")
    pcs[2].shell(GRAPHICS_CARD)
    before, you, meter = [files(pc) for pc in pcs], Technician(lab), HttpMeter()

    you.types("init", "--limit", "250 W", "--window", "0")
    you.types("meter", "add", meter.url, "--field", "watts", "--measures", "office", "--yes")
    added = you.types("node", "add", "10.77.0.[10-12]", *HARMLESS, answers="y\ny\n")

    for pc in pcs:
        printed = subprocess.check_output([need("ssh-keygen"), "-lf", pc.folder / "host_key.pub"], text=True)
        assert printed.split()[1] in added.stderr
    nodes = list(you.site.nodes.values())
    assert [(node.name, node.address, node.mac) for node in nodes] == [(pc.name, pc.address, pc.mac) for pc in pcs]
    assert [(node.group.cores, node.group.cards) for node in nodes] == [(1, 0), (CORES, 0), (CORES, 1)]
    assert all(node.group.stop_command == "/run/lab/press suspend" for node in nodes)
    assert "enable --now wattherd-agent-pc2.service" in pcs[1].systemctl_calls
    assert "# Every limit holds." in (you.folder / "site.toml").read_text()

    meter.watts = 250 - sum(0.6 * node.group.idle_watts + 0.4 * node.group.full_watts for node in nodes)
    with subprocess.Popen([*WATTHERD, "serve", "--listen", "127.0.0.1:0"], cwd=you.folder, env=you.env) as host:
        try:
            until((you.folder / "wattherd-data/url").exists, "the host")
            job = you.types(
                "submit", "-a", f"1-{TASKS}", "--chdir", SHARED_FOLDER, "--", PYTHON, "-c", TICKING
            ).stdout.strip()
            client = Client(data=you.folder / "wattherd-data")
            held_then_released(you, client, job)
            uids = {pc.shell("id -u wattherd-jobs").strip() for pc in pcs}
            assert {uid for log in logs(client, job) for uid in log} == uids
            you.types("node", "remove", "pc2", "--yes")
            assert [node["name"] for node in client.get("/api/status")["nodes"]] == ["pc1", "pc3"]
            assert "stop it first" in you.tries("node", "remove", "pc[1,3]", "--yes").stderr
        finally:
            host.terminate()
            meter.close()
    you.types("node", "remove", "pc[1,3]", answers="y\n")
    assert [files(pc) ^ listed for pc, listed in zip(pcs, before, strict=True)] == [set()] * 3
    assert [pc.shell("pgrep -fl '[a]gent-|[g]etuid' || true") for pc in pcs] == [""] * 3
    assert [set(pc.events) - {"wake packet"} for pc in pcs] == [{"boot"}] * 3


def logs(client, job):
    return [client.get(f"/api/jobs/{job}_{number}/log")["text"].split() for number in range(1, TASKS + 1)]


def held_then_released(you, client, job):
    def status_when_busy():
        status = client.get("/api/status")
        return all(node["busy"] == 1 for node in status["nodes"]) and any(logs(client, job)) and status

    def slowest_pace():
        """The share of two seconds in which the slowest task ran."""
        first, began = logs(client, job), time.monotonic()
        time.sleep(2)
        ticks = min(len(after) - len(before) for before, after in zip(first, logs(client, job), strict=True))
        return ticks / 50 / (time.monotonic() - began)

    status = until(status_when_busy, "every core to have a task")
    assert status["office_watts"] + sum(node["watts"] for node in status["nodes"]) <= 250
    assert slowest_pace() < 0.6
    you.types("node", "release", "--yes")
    until(lambda: slowest_pace() > 0.75, "every task to run freely")
    assert "released" in [alarm["key"] for alarm in client.get("/api/status")["alarms"]]
    you.types("node", "take")
    until(lambda: slowest_pace() < 0.6, "a task to be slowed again")
