"""Setting a site up from Slurm, jobs that only Slurm has, and rented nodes."""

import json
import os
import threading

import pytest

from tests.helpers import until, wattherd
from tests.slurm.cluster import VERSIONS, Cluster
from tests.slurm.lab import WATTHERDS_LINES, powered, until_slurm
from wattherd.check.slurm import examine
from wattherd.errors import UserError
from wattherd.site import read_site
from wattherd_scheduler.api.cloud import Placement
from wattherd_scheduler.api.nodes import EngineOptions, NodeSpec, SlurmOptions
from wattherd_scheduler.slurm.commands import SlurmClient
from wattherd_scheduler.slurm.engine import SlurmEngine
from wattherd_scheduler.slurm.settings import read_settings
from wattherd_scheduler.slurm.snapshot import take_snapshot
from wattherd_scheduler.transport.local import LocalNode


def test_init_says_where_it_needs_slurm(tmp_path):
    done = wattherd("init", "--from-slurm", cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (done.returncode, "Run this where `sinfo` works" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.slurm
@pytest.mark.parametrize("version", VERSIONS)
def test_init_writes_the_nodes_and_the_lines_that_check_asks_for(version, tmp_path, monkeypatch):
    nodes = {"n009": "CPUs=4", "n010": "CPUs=4", "gpu1": "CPUs=8 RealMemory=2048 Gres=fpga:big:2"}
    with Cluster(version, nodes, "GresTypes=fpga\nPartitionName=all Nodes=ALL") as slurm:
        monkeypatch.setenv("PATH", f"{slurm.bin}:{os.environ['PATH']}")
        lines = json.loads(wattherd("init", "--from-slurm", "--json", cwd=tmp_path).stdout)["slurm_conf"]
        site = read_site(tmp_path / "site.toml")
        assert [(group.names, group.cores, group.memory_gb, group.resources) for group in site.groups] == [
            (("gpu1",), 8, 2, {"fpga": 2}),
            (("n009", "n010"), 4, None, {}),
        ]
        assert (site.settings.engine, site.nodes["n010"].address) == ("slurm", "127.0.0.1")
        assert [text.rpartition("write ")[2].split()[0] for _, text in examine(site)[1:]] == lines
        slurm.stop_controller()
        slurm.conf.write_text(slurm.conf.read_text() + "\n".join(lines))
        slurm.start_controller()
        assert [result for result, _ in examine(site)] == ["ok"]


@pytest.mark.slurm
@pytest.mark.parametrize("version", VERSIONS[:1])
def test_sbatch_jobs_are_shown_whatever_their_names_and_give_away_no_file(rig):
    slurm, name = rig.slurm, "a|b\n7|7|N/A|RUNNING"
    (secret := slurm.folder / "secret").write_text("the host's own")
    secret.chmod(0o600)
    array = slurm.sbatch(
        "-J", name, "--array=1-2", "-o", "%A-%a.txt", "--wrap", "echo task $SLURM_ARRAY_TASK_ID; exit 3"
    )
    prying = slurm.sbatch("--uid=65534", "--gid=65534", "-o", secret, "--wrap", "true")
    job = json.loads(rig.wattherd("wait", array, "--json").stdout)
    assert (job["name"], job["owner"], job["tasks"], job["exit_code"]) == (name, "root", {"failed": 2}, 3)
    assert rig.client.get(f"/api/jobs/{array}_2/log")["text"] == "task 2\n"
    rig.wattherd("wait", prying)
    with pytest.raises(UserError, match="which the host cannot read"):
        rig.client.get(f"/api/jobs/{prying}/log")


@pytest.mark.slurm
@pytest.mark.parametrize("version", VERSIONS)
def test_the_nodes_that_a_job_excludes_are_read(version):
    nodes = dict.fromkeys(("n1", "n2", "n3"), "CPUs=1")
    with Cluster(version, nodes, "PartitionName=all Nodes=ALL Default=YES") as slurm:
        for flags in (["--exclude=n[1-2]"], [], ["--exclude=n3", "--array=1-4"]):
            slurm.sbatch(*flags, "--wrap", "true")
        client = SlurmClient(SlurmOptions(bin=slurm.bin))
        jobs = take_snapshot(client, (), read_settings(client)).jobs
        assert [job.needs.excluded for job in jobs] == [("n1", "n2"), (), ("n3",)]


@pytest.mark.slurm
@pytest.mark.parametrize("version", VERSIONS)
def test_a_rented_node_runs_only_the_jobs_that_are_steered_to_it(version, tmp_path):
    nodes = {"home": "CPUs=1", "cloud1": "CPUs=1 State=CLOUD", "cloud2": "CPUs=1 State=CLOUD"}
    partitions = "PrivateData=cloud\nPartitionName=all Nodes=home Default=YES\nPartitionName=cloud Nodes=cloud[1-2]"
    agents = {name: LocalNode(name, tmp_path / name) for name in nodes}
    with Cluster(version, nodes, WATTHERDS_LINES + partitions) as slurm, powered(slurm, lambda n: agents[n].alive()):
        options = SlurmOptions(bin=slurm.bin, poll_seconds=0.5)
        engine = SlurmEngine(tmp_path / "jobs", [NodeSpec("home", agents["home"])], EngineOptions(slurm=options))
        engine.open(lambda *_: None)
        try:
            plain = slurm.sbatch("--wrap", "true")
            job = slurm.sbatch("--comment=cloud", "--time=10", "--wrap", "sleep 600")
            [seen] = until(engine.cloud_jobs, "the job to be seen")
            assert (seen.id, seen.seconds, seen.home_slots) == (job, 600, 0)
            agents["cloud1"].wake()
            engine.rent([NodeSpec("cloud1", agents["cloud1"], rented=True)])
            until(lambda: engine.rented_up() == {"cloud1"}, "the rented node")
            engine.steer({job: Placement(frozenset({"cloud1"}))})
            until(lambda: [stint.node for stint in engine.cloud_jobs()[0].running] == ["cloud1"], "the job to start")
            assert "cloud1" not in engine.demand().busy
            vacated = threading.Event()
            engine.steer({})
            engine.vacate("cloud1", "its instance is taken back", 20, vacated.set)
            assert vacated.wait(60)
            agents["cloud1"].stop()
            engine.rent([])
            until_slurm(
                lambda: (slurm.job(job), slurm.job(job, "Partition")) == ("PENDING", "all"), "the job to come home"
            )
            assert slurm.job(plain) == "PENDING"
        finally:
            engine.close()
            agents["cloud1"].stop()
