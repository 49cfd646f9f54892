"""Tiers and usage on a real host, with real agents and jobs."""

import signal
import zipfile

import pytest

from tests.helpers import until
from tests.host.rig import SITE, Rig
from wattherd.store.totals import read_totals

pytestmark = pytest.mark.slow
THREE_NODES = SITE.replace("pc[1-2]", "pc[1-3]").replace("watts = 1000", "watts = 1000\nwindow_minutes = 0")
TARIFF = '[tariff]\ncurrency = "EUR"\nprice_per_kwh = 0.25\ncarbon_g_per_kwh = 400\n'


def duties(status):
    return [node["duty"] if node["state"] == "running" else None for node in status["nodes"]]


def submit(rig, **options):
    return rig.client.post("/api/jobs", options)["id"]


def test_a_lower_tier_is_slowed_first_and_stopped_first_and_the_top_one_lifts_no_limit(tmp_path):
    def ticks(name):
        return len((tmp_path / name).read_text()) if (tmp_path / name).exists() else 0

    def cap(watts):
        rig.client.post("/api/overrides", {"kind": "cap", "watts": watts, "minutes": 10})

    with Rig(tmp_path, THREE_NODES) as rig:
        tiers = {"pc1": "normal", "pc2": "slowed-first", "pc3": "slowed-last"}
        for node, tier in tiers.items():
            command = ["sh", "-c", f"while sleep 0.01; do printf . >>{tier}; done"]
            submit(rig, command=command, folder=str(tmp_path), nodes=node, tier=tier)
        rig.until(lambda status: duties(status) == [1, 1, 1] and all(map(ticks, tiers.values())))
        cap(290)
        slowed = rig.until(lambda status: min(duties(status)) < 0.5, "a node to be slowed")
        assert duties(slowed) == [1, pytest.approx(0.3, abs=0.1), 1]
        before = {tier: ticks(tier) for tier in tiers.values()}
        until(lambda: ticks("normal") > before["normal"] + 100, "the normal job to go on")
        assert ticks("slowed-first") - before["slowed-first"] < 75
        cap(50)
        assert duties(rig.until(lambda status: None in duties(status), "a node to stop"))[1] is None
        cap(30)
        status = rig.until(
            lambda status: duties(status)[0] is None and (duties(status)[2] or 1) < 1, "the next to stop"
        )
        assert duties(status) == [None, None, pytest.approx(0.1, abs=0.05)]


def test_a_job_counts_once_across_a_crash_and_the_rows_add_up_to_the_totals(tmp_path):
    def rows():
        return {row["kind"]: row for row in rig.client.get("/api/usage", {"by": "account"})["rows"]}

    with Rig(tmp_path, SITE.replace("cores = 1", "cores = 2") + "always_on = true\n" + TARIFF) as rig:
        script = "until [ -e end ]; do sleep 0.1; done; sleep 1; touch ended"
        id = submit(rig, command=["sh", "-c", script], folder=str(tmp_path), cores=2, account="grant7")
        until(lambda: rows().get("jobs", {}).get("kwh"), "the running job to be booked")
        rig.stop(signal.SIGKILL)
        (tmp_path / "end").touch()
        until((tmp_path / "ended").exists, "the job to end while the host is away")
        rig.start()
        job = until(lambda: (found := rig.client.get(f"/api/jobs/{id}"))["ended"] and found, "its end to be known")
        drawn = read_totals(rig.data).cluster_joules / 3.6e6
        found = until(lambda: (now := rows())["cluster"]["kwh"] > drawn and now, "the next booking")
        assert 3600 * found["jobs"]["core_hours"] == pytest.approx(2 * job["run_seconds"], abs=0.01)
        assert 0.2 * job["energy_wh"] < 1000 * found["jobs"]["kwh"] <= 1.001 * job["energy_wh"]
        assert found["jobs"]["kwh"] + found["idle"]["kwh"] == pytest.approx(found["cluster"]["kwh"])
        assert found["cluster"]["kwh"] <= read_totals(rig.data).cluster_joules / 3.6e6
        assert (found["jobs"]["cost"], found["jobs"]["co2_kg"]) == pytest.approx(
            (0.25 * found["jobs"]["kwh"], 0.4 * found["jobs"]["kwh"])
        )
        assert rig.wattherd("backup", "--site", rig.site_path, tmp_path / "lab.zip").returncode == 0
        with zipfile.ZipFile(tmp_path / "lab.zip") as backup:
            assert "data/usage.db" in backup.namelist()
        assert "usage.db" in (rig.data / "last-run" / "files.json").read_text()
