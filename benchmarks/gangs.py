"""The MPI example on nodes in network namespaces: its checksum under each fault, and its speed at half duty.

sudo .venv/bin/python benchmarks/gangs.py faults
sudo .venv/bin/python benchmarks/gangs.py speed
"""

import argparse
import contextlib
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.helpers import NO_AWS, need, until
from tests.nodes import mpi
from tests.nodes.host import HEAD
from tests.nodes.lab import SHARED_FOLDER, Lab, run
from wattherd.nodes.specs import node_specs
from wattherd.site import read_site
from wattherd_scheduler.api.jobs import JobRequest
from wattherd_scheduler.builtin.engine import BuiltinEngine
from wattherd_scheduler.transport import bundle

FAULTS = ("undisturbed", "throttled", "moved by a rise of the office", "after a node's crash")
STEPS, SAVE_EVERY, PAUSE = 600, 50, 0.02
SKEW = """
import os, time
if os.uname().nodename == "pc2":
    time.monotonic = lambda clock=time.monotonic: clock() + {}
"""
"""The lab's clocks differ by whole seconds, which are whole periods of the throttle. Real ones do not."""
ON_OWN_CORE = "taskset -c ${PMI_RANK:-$OMPI_COMM_WORLD_RANK}"
"""The nodes share this machine's cores, and two ranks on one core would spend their time waiting for each other."""
MEMBER, ALIGNED = "wattherd_scheduler/agent/gang/member.py", b"min(self._clock_offsets)"


@contextlib.contextmanager
def open_lab():
    with tempfile.TemporaryDirectory() as folder, Lab(folder) as lab, lab.inside():
        yield lab


def play(site, flavour, fault):
    """Run the example under one fault, and return the job and its output."""
    host = site.host
    job = site.submit(flavour, f"{STEPS} {SAVE_EVERY} {PAUSE}")
    nodes = site.await_run(job, 1)
    if fault == "throttled":
        site.throttle(nodes)
    elif fault == "moved by a rise of the office":
        site.rise(nodes)
    elif fault == "after a node's crash":
        site.nodes[nodes[1]].cable(False)
        site.nodes[nodes[1]].cut_power()
    until(lambda: host.job(job)["ended"], "the job to end", timeout=300)
    host.meter.watts = mpi.QUIET_OFFICE
    host.hold(nodes[0], "auto")
    return host.job(job), host.output(job)


def faults(flavour):
    with open_lab() as lab, mpi.Site.open(lab) as site:
        site.host._echo = False
        expected = mpi.checksum_of_one_rank(lab.folder / "alone", STEPS)
        print(f"{flavour}: one rank without wattherd gives {expected}")
        for fault in FAULTS:
            job, output = play(site, flavour, fault)
            verdict = "the same" if job["state"] == "done" and mpi.checksum(output) == expected else "DIFFERENT"
            facts = f"{job['restarts']} restarts, {job['failures']} failures, {job['ended'] - job['started']:.0f} s"
            print(f"  {fault}: {verdict}, on {job['node']},{','.join(job['peers'])}, {facts}", flush=True)


@contextlib.contextmanager
def two_nodes(skew, is_aligned):
    """Yield a lab and an engine whose agents' clocks are `skew` seconds apart."""
    sources = dict(bundle._sources())
    sources["wattherd_scheduler/__init__.py"] += SKEW.format(skew).encode()
    assert ALIGNED in sources[MEMBER]
    sources[MEMBER] = sources[MEMBER].replace(ALIGNED, ALIGNED if is_aligned else b"0.0")
    bundle.build_id.cache_clear()
    bundle.zipapp.cache_clear()
    with mock.patch.object(bundle, "_sources", return_value=sources), open_lab() as lab:
        nodes = [lab.node("pc1").boot(), lab.node("pc2").boot()]
        head = HEAD.format(root="false", measures="office").replace("METER_URL", "http://127.0.0.1/never-read")
        (lab.folder / "site.toml").write_text(head + lab.site_table(nodes))
        engine = BuiltinEngine(lab.folder / "queue", node_specs(read_site(lab.folder / "site.toml"), lab.folder))
        states = {}
        engine.open(states.__setitem__)
        try:
            for node in nodes:
                engine.expect(node.name)
            until(lambda: len(states) == 2, "the agents")
            yield lab, engine
        finally:
            engine.close()


def steps_a_second(engine, flavour, duty, steps):
    engine.set_duty({"pc1": duty, "pc2": duty}, duty)
    command = (need(f"mpiexec.{flavour}"), "sh", "-c", f"exec {ON_OWN_CORE} ./stencil run {steps} 0")
    request = JobRequest("ada", command=command, folder=SHARED_FOLDER, node_count=2, environment=mpi.OVER_TCP)
    (id,) = engine.jobs.submit([request])
    assert engine.jobs.wait(id, 120).state == "done", engine.jobs.log(id)
    seconds = re.search(rb"steps in ([0-9.]+) s", engine.jobs.log(id)[0])
    assert seconds, engine.jobs.log(id)
    return steps / float(seconds[1])


def speed(flavour, skew, is_aligned, steps, rounds):
    """Alternate full and half duty, so that whatever else the machine does falls on both."""
    with two_nodes(skew, is_aligned) as (lab, engine):
        mpi.build(flavour, lab.shared)
        run("./stencil", "prepare", "0", cwd=lab.shared)
        pairs = [[steps_a_second(engine, flavour, duty, steps) for duty in (1.0, 0.5)] for _ in range(rounds)]
    shares = [half / full for full, half in pairs]
    kind = "aligned" if is_aligned else "not aligned"
    print(
        f"{flavour}, clocks {skew * 1000:.0f} ms apart, {kind}: {statistics.median(shares):.1%} of"
        f" {statistics.median(full for full, _ in pairs):,.0f} steps a second ({min(shares):.1%} to {max(shares):.1%})",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("faults", "speed"))
    parser.add_argument("--mpi", choices=mpi.FLAVOURS)
    parser.add_argument("--steps", type=int, default=10_000, help="of each run that measures speed")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ.update(NO_AWS)
    for flavour in [options.mpi] if options.mpi else mpi.FLAVOURS:
        if options.what == "faults":
            faults(flavour)
        else:
            for is_aligned in (True, False):
                speed(flavour, 0.05, is_aligned, options.steps, options.rounds)


if __name__ == "__main__":
    main()
