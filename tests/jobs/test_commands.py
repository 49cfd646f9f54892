"""The job commands, against a real host."""

import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT, WATTHERD, free_port


def test_a_job_runs_in_the_callers_folder_and_environment_and_gives_its_status(run, tokens, tmp_path):
    script = 'pwd; echo "$COLOUR ${WATTHERD_TOKEN-no token}" >&2; exit 3'
    id = run("submit", "sh", "-c", script, env={"COLOUR": "blue", "WATTHERD_TOKEN": tokens["host"]}).stdout.strip()
    done = run("wait", id, "--json", status=3)
    assert json.loads(done.stdout)["state"] == "failed"
    assert f"job {id} failed with status 3" in done.stderr
    assert run("logs", id).stdout == f"{tmp_path}\nblue no token\n"


def test_logs_follow_a_job_and_a_dependent_one_says_why_it_waits(rig, run):
    first = run("submit", "-J", "slow\x1b[2J", "--wrap", r"printf 'a\377\n'; sleep 600").stdout.strip()
    second = run("submit", "-d", f"afterok:{first}", "true").stdout.strip()
    with subprocess.Popen([*WATTHERD, "logs", "-f", first], env=rig.env, stdout=subprocess.PIPE) as logs:
        try:
            assert logs.stdout.readline() == b"a\xff\n"
            rows = {line.split()[0]: line for line in run("jobs").stdout.splitlines()}
            assert "waiting" in rows[second]
            assert f"job {first}" in rows[second]
            assert "slow [2J" in rows[first]
            assert " Wh" in rows[first]
            assert "is still running" in run("wait", first, "--timeout", "0", status=124).stderr
        finally:
            assert run("cancel", first).stdout == f"Job {first} is cancelled.\n"
        assert logs.wait(60) == 0
    assert rig.client.get(f"/api/jobs/{second}", {"wait": 20})["state"] == "cancelled"


def test_an_array_numbers_its_tasks_and_exits_with_the_worst_status(run):
    done = run("submit", "-f", "-a", "0-4:2", "--wrap", "echo {} $WATTHERD_ARRAY_INDEX; exit {}", status=4)
    assert done.stdout == "0 0\n2 2\n4 4\n"
    shown = json.loads(run("jobs", done.stderr.split()[0], "--json", "--state", "failed").stdout)
    assert shown["tasks"] == {"done": 1, "failed": 2}
    assert [task["exit_code"] for task in shown["task_list"]] == [2, 4]


def test_lines_are_arguments_or_with_no_command_commands(run):
    assert run("submit", "-f", "--lines", "-", "echo", "got", input="a; b\n$HOME\n").stdout == "got a; b\ngot $HOME\n"
    assert run("submit", "-f", "--lines", "-", input="echo a; echo b\n").stdout == "a\nb\n"


def test_inputs_go_out_and_outputs_come_back(run, tmp_path):
    (tmp_path / "in").mkdir()
    for name, text in {
        "in/a.txt": "one",
        "in/b c.txt": "two",
        "loud": '#!/bin/sh\ntr a-z A-Z < "$1" > out.txt',
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "loud").chmod(0o755)
    id = run("submit", "--each", "in/*.txt", "--fetch", "out.*", "loud").stdout.strip()
    assert f"are in wattherd-{id}/" in run("wait", id).stderr
    assert [(tmp_path / f"wattherd-{id}/{n}/out.txt").read_text() for n in (1, 2)] == ["ONE", "TWO"]
    run("wait", f"{id}_2", "--into", ".")
    assert (tmp_path / "out.txt").read_text() == "TWO"


def test_a_batch_script_brings_its_options_and_the_command_line_wins(run, tmp_path):
    lines = [
        "#!/bin/sh",
        "#SBATCH --job-name=scan # its name",
        "#SBATCH -p long",
        "#SBATCH -c 64",
        "exit $1",
        "#SBATCH -x",
    ]
    (tmp_path / "job.sh").write_text("\n".join(lines))
    done = run("submit", "--json", "-W", "-c", "1", "job.sh", "6", status=6)
    assert json.loads(done.stdout)["name"] == "scan"
    assert "line 6" not in done.stderr
    (tmp_path / "job.sh").write_text("#!/bin/sh\n\n#SBATCH --licenses=matlab\n")
    assert "job.sh, line 3: wattherd has no option --licenses" in run("submit", "job.sh", status=2).stderr


def test_the_checkpointing_example_counts_right(run):
    example = ROOT / "examples/jobs/count_primes.py"
    assert "168 primes below 1000" in run("submit", "--checkpoint", "-f", sys.executable, example, 1000).stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["submit"], "nothing to run"),
        (["submit", "-a", "1-3", "--units", "5", "true"], "choose one"),
        (["submit", "--gres", "fpga:1", "true"], "no node has 1 of fpga"),
        (["submit", "-w", "pc[1", "true"], "bracket"),
        (["submit", "--each", "a.tif", "b.tif", "--", "true"], "in quotes"),
        (["submit", "echo", "caf\udce9"], "not text in UTF-8"),
        (["submit", "--mem", "1G", "--mem-per-cpu", "1G", "true"], "choose one"),
        (["submit", "make; make test"], "--wrap"),
        (["wait", "999999"], "999999"),
    ],
)
def test_bad_input_gets_one_clear_message(run, tmp_path, arguments, said):
    (tmp_path / "b.tif").touch()
    done = run(*arguments, status=2)
    assert said in done.stderr
    assert "Traceback" not in done.stderr


def test_a_host_that_is_not_there_is_reported_at_once(run):
    nowhere = {"WATTHERD_URL": f"127.0.0.1:{free_port()}"}
    assert "cannot reach a host" in run("submit", "true", status=2, env=nowhere).stderr


def test_the_commands_start_without_the_hosts_libraries():
    script = "import sys, wattherd.cli.jobs; print(*{'flask', 'pydantic', 'cloudpickle', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"
