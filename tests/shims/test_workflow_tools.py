"""The real Snakemake, submitit and Dask-jobqueue finish their work while its node is switched off under them.

All three begin on pc1, where their work never ends. It ends once it has been started again on pc2.
"""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT, need, until
from tests.host.rig import SITE
from tests.shims.lab import hold, host_with_shims

pytestmark = pytest.mark.slurm
TOOLS = ROOT / ".tools" / "workflows" / "bin"
WORK = """
import os, pathlib, time
def work(n):
    pathlib.Path(f"begun{n}").touch()
    while os.environ["WATTHERD_NODE"] == "pc1":
        time.sleep(0.1)
    return n * n
"""
SUBMITIT = """
import submitit
executor = submitit.AutoExecutor("logs")
executor.update_parameters(timeout_min=60)  # a stop sends these USR2, and they requeue themselves
jobs = executor.map_array(work, [2, 3])
executor.update_parameters(timeout_min=5, slurm_signal_delay_s=3)  # this one would give up at USR2
jobs.append(executor.submit(work, 4))
print(executor.cluster, [job.result() for job in jobs])
executor.update_parameters(slurm_additional_parameters={"chdir": "/no/such/folder"})
job = executor.submit(work, 4)
job._results_timeout_s = 1
while job.get_info(mode="force").get("State") in (None, "PENDING", "RUNNING"):
    time.sleep(0.5)
print(job.state, type(job.exception()).__name__)
"""
DASK = """
from dask_jobqueue import SLURMCluster
from distributed import Client
here = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
flags = ["--host 127.0.0.1", "--dashboard-address 127.0.0.1:0"]
with SLURMCluster(cores=1, memory="1GB", nanny=False, scheduler_options=here, worker_extra_args=flags) as cluster:
    cluster.scale(jobs=1)
    with Client(cluster) as client:
        print(client.gather(client.map(work, [2, 3])))
"""
SNAKEFILE = """
rule square:
    output: "square.txt"
    threads: 2
    resources: mem_mb=900, runtime=10
    shell: "touch begun2; while [ $WATTHERD_NODE = pc1 ]; do sleep 0.1; done; echo $WATTHERD_CORES >{output}"
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Each tool's folder and what it printed, and the jobs as sacct has them."""
    folder, python = tmp_path_factory.mktemp("tools"), need(str(TOOLS / "python"))
    tools = {
        "submitit": ([python, "main.py"], "main.py", WORK + SUBMITIT),
        "dask": ([python, "main.py"], "main.py", WORK + DASK),
        "snakemake": (
            [TOOLS / "snakemake", "--profile", ROOT / "examples/snakemake", "--seconds-between-status-checks=1"],
            *("Snakefile", SNAKEFILE),
        ),
    }
    with (
        host_with_shims(folder / "host", SITE.replace("cores = 1", "cores = 7")) as rig,
        contextlib.ExitStack() as ends,
    ):
        hold(rig, "pc2", "off")
        env = rig.slurm.env | {
            "HOME": str(folder),
            "PATH": f"{rig.slurm.env['PATH']}:{os.path.dirname(sys.executable)}",
        }
        processes = {}
        for name, (command, file, text) in tools.items():
            (folder / name).mkdir()
            (folder / name / file).write_text(text)
            processes[name] = ends.enter_context(
                subprocess.Popen(command, cwd=folder / name, env=env, stdout=subprocess.PIPE)
            )
            ends.callback(processes[name].kill)
        begun = {"submitit": 3, "dask": 1, "snakemake": 1}
        until(lambda: {name: len([*(folder / name).glob("begun*")]) for name in tools} == begun, "all to begin", 120)
        hold(rig, "pc2", "on")
        hold(rig, "pc1", "off")
        printed = {
            name: (each.communicate(timeout=180)[0].decode(), each.returncode) for name, each in processes.items()
        }
        return folder, printed, rig.slurm("sacct", "-nPo", "JobName,State,Restarts,NodeList").stdout.splitlines()


def test_submitit_gets_its_results_and_hears_of_a_job_that_never_began(outcome):
    _, printed, jobs = outcome
    assert printed["submitit"] == ("slurm [4, 9, 16]\nFAILED UncompletedJobError\n", 0)
    assert jobs.count("submitit|COMPLETED|1|pc2") == 3


def test_dask_gets_its_results_and_cancels_its_worker(outcome):
    _, printed, jobs = outcome
    assert printed["dask"] == ("[4, 9]\n", 0)
    assert {"dask-worker|CANCELLED|1|pc2", "dask-worker|COMPLETED|1|pc2"} & set(jobs)


def test_snakemake_makes_its_file_with_the_rules_threads(outcome):
    folder, printed, jobs = outcome
    assert (printed["snakemake"][1], (folder / "snakemake" / "square.txt").read_text()) == (0, "2\n")
    assert "square|COMPLETED|1|pc2" in jobs
