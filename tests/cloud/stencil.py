"""The MPI example as a job on four instances, with no folder of its own."""

import subprocess

from tests.cloud.counter import lines
from tests.helpers import ROOT, need, until

WIDTH = 4
# All instances share one kernel, in which MPICH would otherwise look for shared memory.
OVER_TCP = "UCX_TLS=tcp,self"


def build(folder):
    """Compile the example into the folder."""
    subprocess.run([need("mpicc.mpich"), "-O2", "-o", folder / "stencil", ROOT / "examples/mpi/stencil.c"], check=True)


def checksum_alone(folder, steps):
    """The checksum of an undisturbed run of one rank."""
    script = f"./stencil prepare 0 && ./stencil run {steps} 0"
    return subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True, text=True).stdout.split()[-1]


def submit(host, prepare_seconds, steps, pause, reuse=True):
    prepare, run = f"./stencil prepare {prepare_seconds}", f"mpiexec.mpich ./stencil run {steps} 0 {pause}"
    words = ["--cloud", "--nodes", str(WIDTH), "--ntasks-per-node", "1", "--checkpoint", "--send", "stencil"]
    words += ["--prepare", prepare, "--", *run.split()] if reuse else ["--", "sh", "-c", f"{prepare} && exec {run}"]
    done = host.wattherd("submit", "--export", "NONE", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def await_line(host, job, first_words, number=1):
    """The words of the job's line that begins so, once it has printed so many of them."""

    def found():
        state = host.client.get(f"/api/jobs/{job}")["state"]
        seen = lines(host, job, first_words)[number - 1 :]
        assert seen or state in ("waiting", "running"), host.client.get(f"/api/jobs/{job}/log")["text"]
        return seen

    return until(found, f"{first_words!r} from job {job}", timeout=240)[0]
