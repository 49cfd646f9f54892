"""The MPI example as a job on four instances, with no folder of its own."""

import time

from tests.cloud.counter import lines
from tests.helpers import until
from tests.nodes import mpi

WIDTH = 4


def submit(host, prepare_seconds, steps, pause, *options, reuse=True):
    """`pause` is each step's seconds, as a word of the shell. Without `reuse`, each start takes the time to prepare."""
    once, each_time = (prepare_seconds, 0) if reuse else (0, prepare_seconds)
    run = f"sleep {each_time}; exec mpiexec.mpich ./stencil run {steps} 0 {pause}"
    words = ["--cloud", "--nodes", str(WIDTH), "--ntasks-per-node", "1", "--checkpoint", "--send", "stencil"]
    words += ["--prepare", f"./stencil prepare {once}", "--", "sh", "-c", run]
    mpi.build("mpich", host.folder)
    done = host.wattherd("submit", *options, *words, env=host.env | mpi.OVER_TCP)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def await_line(host, job, first_words, number=1):
    """The words of the job's line that begins so, once it has printed so many of them."""

    def found():
        time.sleep(0.1)
        state = host.client.get(f"/api/jobs/{job}")["state"]
        seen = lines(host, job, first_words)[number - 1 :]
        assert seen or state in ("waiting", "running"), host.client.get(f"/api/jobs/{job}/log")["text"]
        return seen

    return until(found, f"{first_words!r} from job {job}", timeout=240)[0]
