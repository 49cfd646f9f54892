"""Small inputs that would take gigabytes are refused before they are built."""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import ROOT
from tests.host.rig import SITE
from wattherd.errors import UserError
from wattherd.jobs.files import task_lines
from wattherd.site import read_site

NODES = '[[nodes]]\nname = "{}"\nidle_watts = 1\nfull_watts = 2\n'
SITES = {
    "a long prefix": (lambda: NODES.format("p" * 100_000 + "[1-99999]"), "a name is made of"),
    "many brackets": (lambda: NODES.format("p" + "[1]" * 1_000_000), "a name is made of"),
    "many commas": (lambda: NODES.format("a," * 2_000_000), "more than 100,000 nodes"),
    "a deep key": (lambda: "a." * 30_000 + "a = 1", "more than 20 parts"),
    "a deep quoted heading": (lambda: "[" + '"a".' * 30_000 + "a]", "more than 20 parts"),
    "many dotted keys": (lambda: "".join(f"k{n}{'.a' * 18} = 1\n" for n in range(10_000)), "100,000 dots"),
    "deep lists": (lambda: "a = " + "[" * 50_000, "is not TOML"),
    "many large tables": (lambda: NODES.format("g[1-99999]") * 2000, "past 100,000 nodes"),
    "many large limits": (lambda: '[[limits]]\nwatts = 1\nnodes = "g[1-99999]"\n' * 1500, "500,000 names in all"),
    "many tables": (lambda: "[[pools]]\n" * 5000, "past 2,000 of these"),
    "many wrong values": (lambda: NODES.format("a") + f"address = [{'1,' * 50_000}]", "50,000 wrong"),
    "many values": (lambda: f"a = [{'1,' * 3_000_000}]", "400,000 values"),
    "many unknown keys": (lambda: "".join(f"k{n} = 1\n" for n in range(50_000)), "200 faults"),
    "many unknown nodes": (
        lambda: NODES.format("g[1-99990]") + '[[limits]]\nwatts=1\nmeter="office"\nnodes="x"\n' * 1999,
        "200 faults",
    ),
    "many quotes": (lambda: '"' + '\\"' * 300_000, "is not TOML"),
}
LISTS = {
    "many lines": (lambda: "a\n" * 20_000_000, "more than 1,000,000 lines"),
    "many returns": (lambda: "\r" * 20_000_000, "has no lines"),
}


def refuse_all(folder):
    """Return each input's refusal and the processor's seconds for it. Run it under a cap on memory."""
    results = {}
    for name, (make, _) in (SITES | LISTS).items():
        (folder / "input").write_text(make() + ("" if name in LISTS else f"\n{SITE}"), newline="")
        began = time.process_time()
        try:
            task_lines(str(folder / "input")) if name in LISTS else read_site(folder / "input")
        except UserError as error:
            results[name] = str(error)[:2000], round(time.process_time() - began, 2)
    (folder / "input").unlink()
    return results


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    command = [sys.executable, "-m", "tests.pitfalls.test_small_inputs", tmp_path_factory.mktemp("inputs")]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, timeout=120, check=True).stdout)


@pytest.mark.parametrize("name", SITES | LISTS)
def test_it_is_refused_within_a_gigabyte(refusals, name):
    assert (SITES | LISTS)[name][1] in refusals[name][0]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
    print(json.dumps(refuse_all(Path(sys.argv[1])), indent=1))
