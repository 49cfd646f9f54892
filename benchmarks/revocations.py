"""Time and cost of the MPI example on four spot instances, of which one is revoked, beside a study of a weather model.

All is real but EC2, for which the tests' stand-in serves. It needs root and the programs that .ci/run installs. Each
case takes about two minutes.
"""

import argparse
import contextlib
import io
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.cloud import stencil
from tests.cloud.aws import ENVIRONMENT, Aws
from tests.cloud.counter import lines
from tests.cloud.sites import SITES
from tests.helpers import until
from tests.nodes import mpi
from tests.nodes.lab import Lab

PREPARE_SECONDS, STEPS, STEP_SECONDS, NOTICE_SECONDS = 30, 90, 0.5, 15
SPOT_SHARES = (3.36 / 5.97, 15.1 / 55.3)
"""The spot price as a share of on-demand: in the study's run on four nodes, and as its revoked run implies."""


class Case(NamedTuple):
    title: str
    revoked_at: float | None
    """How far the model proper has come. With None, the job has on-demand instances from the beginning."""
    reuse: bool = True
    notice: bool = True
    study: str = ""


CASES = {
    "base": Case("On demand alone", None),
    "start": Case("At the start", 0.05),
    "middle": Case("In the middle", 0.5),
    "end": Case("At the end", 0.8, study="Cost −62.2%"),
    "silent": Case("In the middle, with no notice", 0.5, notice=False),
    "start-again": Case("At the start, prepared again", 0.05, reuse=False, study="+55.3%, +15.1%"),
    "end-again": Case("At the end, prepared again", 0.8, reuse=False, study="Cost −12.5%"),
}


def revoke(aws, case):
    """Take one instance back, and have no spot capacity from then on."""
    aws.refuse = lambda asked: "InstanceMarketOptions.MarketType" in asked and "InsufficientInstanceCapacity"
    machine = aws.machines[0 if case.revoked_at < 0.5 else 2]
    if case.notice:
        machine.metadata.give_notice(NOTICE_SECONDS)
        time.sleep(NOTICE_SECONDS)
    aws.take_back(machine)


def run(engine, case):
    """Return the seconds from the submission to the checksum, and the instances' seconds in each market until then."""
    keys = {"max_instances": stencil.WIDTH + 1, "idle_seconds": 60, "poll_seconds": 1, "revocations_per_hour": 0.001}
    keys |= {"on_demand_after_seconds": 0} if case.revoked_at else {"markets": ["on-demand"]}
    with (
        tempfile.TemporaryDirectory() as folder,
        Lab(folder) as lab,
        lab.inside(),
        contextlib.closing(Aws(lab)) as aws,
        SITES[engine](lab, aws, **keys) as host,
    ):
        expected = mpi.checksum_of_one_rank(host.folder / "alone", STEPS)
        job = stencil.submit(host, PREPARE_SECONDS, STEPS, STEP_SECONDS, "--checkpoint-every", "10s", reuse=case.reuse)
        began = time.time()
        if case.revoked_at:
            stencil.await_line(host, job, "began at")
            time.sleep(case.revoked_at * STEPS * STEP_SECONDS)
            revoke(aws, case)
        checksum = stencil.await_line(host, job, "checksum")[1]
        ended = time.time()
        view = until(lambda: (seen := host.client.get(f"/api/jobs/{job}"))["ended"] and seen, "the job to end")
        starts = len(lines(host, job, "began at") + lines(host, job, "resumed after"))
        assert (checksum, view["state"], view["failures"]) == (expected, "done", 0)
        assert (len(lines(host, job, "prepared")), starts) == (1, 2 if case.revoked_at else 1)
        result = {"seconds": ended - began, "spot": 0.0, "on-demand": 0.0, "instances": len(aws.machines)}
        result["load"] = os.getloadavg()[0]
        for machine in aws.machines:
            result[machine.market] += (machine.ended or ended) - machine.launched
        return result | {"checksum": checksum, "resumed": [int(line[3]) for line in lines(host, job, "resumed after")]}


def cell(result, base):
    costs = [(result["on-demand"] + share * result["spot"]) / base["on-demand"] for share in SPOT_SHARES]
    changes = (f"{ratio - 1:+.0%}".replace("-", "−") for ratio in (result["seconds"] / base["seconds"], *costs))
    return "{:.0f} s, {}; {} ({})".format(result["seconds"], *changes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=SITES, action="append", help="run only this engine")
    parser.add_argument("--case", choices=CASES, action="append", help="run only this case")
    parser.add_argument("--results", type=Path, help="keep each result in this folder, and run only what it lacks")
    given = parser.parse_args()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(ENVIRONMENT)
    folder = given.results or Path(tempfile.mkdtemp(prefix="revocations-"))
    folder.mkdir(parents=True, exist_ok=True)
    for engine in given.engine or SITES:
        for name in given.case or CASES:
            if not (path := folder / f"{engine}.{name}.json").exists():
                with contextlib.redirect_stdout(io.StringIO()) as log, contextlib.ExitStack() as on_failure:
                    on_failure.callback(lambda log=log: print(log.getvalue(), file=sys.stderr))
                    path.write_text(json.dumps(run(engine, CASES[name])))
                    on_failure.pop_all()
            print(engine, name, path.read_text(), flush=True)

    results = {path.stem: json.loads(path.read_text()) for path in folder.glob("*.json")}
    print("\nTime; and cost with spot at {:.0%} ({:.0%}) of the price on demand:\n".format(*SPOT_SHARES))
    print(f"| Revoked | {' | '.join(SITES)} | The study |\n| --- | --- | --- | --- |")
    for name, case in CASES.items():
        pairs = [(results.get(f"{engine}.{name}"), results.get(f"{engine}.base")) for engine in SITES]
        print(f"| {case.title} | {' | '.join(cell(*pair) if all(pair) else '' for pair in pairs)} | {case.study} |")


if __name__ == "__main__":
    main()
