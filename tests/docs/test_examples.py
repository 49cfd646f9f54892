"""Every `wattherd` command in the manual's blocks of shell is run, page by page and in order."""

import subprocess
import sys
import time

import pytest

from tests.docs import manual
from tests.docs.reader import Reader
from tests.helpers import ROOT, free_port
from tests.host.rig import Rig

ELSEWHERE = {
    "board flash": "boards/test_tools.py::test_from_a_laptop_a_board_is_flashed_checked_and_replaced",
    "cloud advise": "cloud/test_advise.py::test_the_three_cheapest_are_ranked_by_the_whole_job",
    "demo": "demo/test_demo.py::test_without_a_terminal_it_computes_pi_exits_and_leaves_nothing",
    "init --from-slurm": "slurm/test_site.py::test_init_writes_the_nodes_and_the_lines_that_check_asks_for",
    "meter add": "meters/test_add.py::test_the_first_meter_replaces_the_stand_in_and_the_comments_stay",
    "check --cycle": "nodes/test_add.py::test_a_node_that_can_wake_is_cycled_handed_back_and_woken_for_its_removal",
    **dict.fromkeys(
        ("node add", "node remove", "node release", "node take"),
        "nodes/test_first_site.py::test_six_commands_run_a_job_under_the_limit_and_remove_leaves_no_trace",
    ),
    "node calibrate": "nodes/test_commands.py::test_calibration_finds_a_nodes_watts_and_writes_them",
    "node install": "nodes/test_commands.py::test_an_installed_agent_is_started_by_its_unit_and_by_nothing_else",
    "submit --cloud": "cloud/test_end_to_end.py::test_a_job_bursts_survives_revocations_falls_back_to_on_demand",
}
"""These need a board on USB, AWS, Slurm, a node's root or minutes. Here they are parsed, and that test runs them."""
SITE = """\
[site]
sample_seconds = 0.2
allow_root_jobs = true

[[meters]]
name = "office"
measures = "office"
driver = "command"
command = ["echo", "100"]

[[limits]]
watts = 6000

[[nodes]]
name = "pc[01-02]"
driver = "local"
cores = 8
memory_gb = 32
gpus = 2
idle_watts = 60
full_watts = 80
boot_seconds = 1
"""
GUIDES = "docs/guides.md"
TECHNICIAN, RESEARCHER = f"{GUIDES}#for-the-lab-technician", f"{GUIDES}#for-the-researcher"
READ_ALONE = [
    *(page for page in manual.PAGES if page != GUIDES),
    *(f"{GUIDES}#{guide}" for guide in manual.sections(manual.text(GUIDES))),
]
"""Each guide has its own reader, who begins in a new folder."""
FIRST_SITE = [call for line in manual.blocks(TECHNICIAN, "sh")[0].splitlines() for call in manual.calls_in(line)]
"""The commands of a first site, which the test of `node add` runs on real computers."""


def board():
    return f"[[boards]]\nport = {free_port()}\nhost_port = {free_port()}\n"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("host"), f'{SITE}{board()}name = "rack1"\n') as rig:
        yield rig


@pytest.fixture
def reader(host, page, tmp_path):
    site = SITE
    if page == TECHNICIAN:
        site = "[site]\nsample_seconds = 0.5\n" + manual.blocks(page, "toml")[0].replace("[[boards]]\n", board())
    with pytest.MonkeyPatch.context() as patch, Reader(tmp_path, site, host.data, patch) as reader:
        yield reader
    time.tzset()


def is_run_elsewhere(call):
    name, rest = manual.split(call)
    return name in ELSEWHERE or any(f"{name} {word}" in ELSEWHERE for word in rest)


@pytest.mark.parametrize("page", [page for page in READ_ALONE if manual.calls(page)])
def test_a_pages_commands_work(page, reader):
    calls = manual.calls(page)
    first_site = calls.index(FIRST_SITE[0]) if FIRST_SITE[0] in calls else len(calls)
    for place, call in enumerate(calls):
        if is_run_elsewhere(call) or first_site <= place < first_site + len(FIRST_SITE):
            name, rest = manual.split(call)
            manual.commands()[name].make_context(name, rest).close()
        else:
            reader.type(call)


@pytest.mark.parametrize("page", [RESEARCHER])
def test_the_researchers_python_prints_what_it_says(page, reader):
    (script,) = manual.blocks(page, "python")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=True)
    assert script.endswith(f"# {done.stdout}")


@pytest.mark.parametrize("test", ELSEWHERE.values())
def test_the_test_that_runs_a_command_instead_exists(test):
    file, name = test.split("::")
    assert f"\ndef {name}" in (ROOT / "tests" / file).read_text()


@pytest.mark.parametrize("page", manual.PAGES)
def test_no_command_hides_in_another_kind_of_block(page):
    lines = [line for block in manual.blocks(page, "", "bash", "shell", "text") for line in block.splitlines()]
    assert [line for line in lines if line.removeprefix("$ ").startswith("wattherd ")] == []


def test_calls_are_found_wherever_they_stand_in_a_line():
    line = "A=$(wattherd user list) sudo /opt/bin/wattherd service | tee x && ssh pc wattherd; wattherd jobs # all"
    assert manual.calls_in(line) == [["user", "list"], ["service"], ["jobs"]]
