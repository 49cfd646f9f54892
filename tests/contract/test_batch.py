"""A batch script that `wattherd submit` is given does what sbatch would have it do, whichever engine runs it."""

import os
import resource
import stat

from tests.helpers import until

HANDLER = """\
import pathlib, signal, sys, time
def save(*_):
    time.sleep(0.5)
    pathlib.Path("saved").touch()
    sys.exit()
signal.signal(signal.SIGTERM, save)
pathlib.Path("ready").touch()
time.sleep(600)
"""


def script(folder, *lines):
    (folder / "job.sh").write_text("\n".join(["#!/bin/bash", *lines, ""]))
    return "job.sh"


def test_an_array_script_picks_its_samples_and_prints_to_its_files_from_its_copy(run, tmp_path):
    gate = run("submit", "--wrap", "until [ -e go ]; do sleep 0.05; done").stdout.strip()
    lines = ["#SBATCH -J scan -a 2-6:2 -c 2 -A grant7", "#SBATCH --out=logs/%x-%A_%2a.out -e logs/%j.err"]
    shown = "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT $SLURM_CPUS_PER_TASK $OMP_NUM_THREADS $SLURM_JOB_ACCOUNT"
    script(tmp_path, *lines, f"echo {shown} $SLURM_SUBMIT_DIR $1", "echo $SLURM_JOB_ID >&2")
    id = run("submit", "-d", gate, "job.sh", "word").stdout.strip()
    (tmp_path / "job.sh").unlink()
    (tmp_path / "go").touch()
    run("wait", id)
    printed = {path.name: path.read_text() for path in tmp_path.glob("logs/*.out")}
    assert printed == {f"scan-{id}_0{n}.out": f"{n}/3 2 2 grant7 {tmp_path} word\n" for n in (2, 4, 6)}
    assert [path.read_text() == f"{path.stem}\n" for path in tmp_path.glob("logs/*.err")] == [True] * 3
    assert f"{tmp_path}/logs/scan-{id}_04.out" in run("logs", f"{id}_4").stdout


def test_the_umask_and_the_soft_limits_travel(run, tmp_path):
    def restrict():
        os.umask(0o077)
        resource.setrlimit(resource.RLIMIT_NOFILE, (123, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    run("submit", "-W", "-o", "out", "--wrap", "touch f; ulimit -Sn", preexec_fn=restrict)
    assert [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("f", "out")] == [0o600, 0o600]
    assert (tmp_path / "out").read_text() == "123\n"


def test_every_process_has_the_grace_at_a_cancel(run, tmp_path):
    (tmp_path / "train.py").write_text(HANDLER)
    id = run("submit", script(tmp_path, "#SBATCH -J train", "python3 train.py", "true")).stdout.strip()
    until((tmp_path / "ready").exists, "the handler")
    run("cancel", id)
    until((tmp_path / "saved").exists, "the handler to finish")


def test_the_script_is_warned_of_its_time_limit_and_even_an_orphan_has_the_grace(run, tmp_path):
    (tmp_path / "train.py").write_text(HANDLER)
    lines = ["#SBATCH -t 0:02 --signal=B:USR1@1", "trap 'touch warned' USR1", "(python3 train.py &)"]
    lines.append("while :; do sleep 0.1; done")
    run("submit", "-W", script(tmp_path, *lines), status=124)
    assert (tmp_path / "warned").exists()
    assert (tmp_path / "saved").exists()


def test_a_job_whose_output_cannot_be_opened_fails_and_says_so(run, tmp_path):
    (tmp_path / "logs").touch()
    done = run("submit", "-W", "-o", "logs/%j.out", "touch", "ran", status=127)
    assert "cannot open the output file logs/" in done.stderr
    assert not (tmp_path / "ran").exists()
