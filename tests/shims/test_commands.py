"""The look-alikes where a real Slurm cannot show what is right: what they refuse, and what tools ask of them."""

import getpass
import subprocess
import sys
import time

import pytest

from tests.helpers import until, wattherd
from wattherd.web.auth.accounts import Accounts


@pytest.fixture
def slurm(rig, tmp_path):
    return lambda *words, **options: rig.slurm(*words, cwd=tmp_path, **options)


def sbatch(slurm, *words, **options):
    return slurm("sbatch", "--parsable", *words, **options).stdout.strip()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("sbatch --reservation=x --wrap true", "has no option --reservation"),
        ("sbatch -N 200 --wrap true", "--nodes=200"),
        ("sbatch --mail-type=END --wrap true", "--mail-user"),
        ("srun --x11 bash", "has no option --x11"),
        ("squeue --steps", "has no option --steps"),
        ("squeue -o %i,%z", "no field %z"),
        ("sacct -o JobID,Eligible", '"Eligible"'),
        ("sinfo --reservation", "has no option --reservation"),
        ("scontrol update JobId=1 Features=x", "cannot update Features"),
        ("scancel", "No job identification"),
    ],
)
def test_what_they_lack_is_refused_by_name(slurm, words, said):
    done = slurm(*words.split(), status=1)
    assert done.stderr.startswith(f"{words.split()[0]}: error: ")
    assert said in done.stderr


def test_the_status_lines_of_nextflow_parsl_and_snakemake(slurm):
    held, late = sbatch(slurm, "-H", "-J", "run7", "--wrap", "true"), sbatch(slurm, "-t", "0:01", "--wrap", "sleep 60")
    nextflow = ["squeue", "--noheader", "-o", "%i %t", "-t", "all", "-u", getpass.getuser()]
    until(lambda: {f"{held} PD", f"{late} TO"} <= set(slurm(*nextflow).stdout.splitlines()), "the time limit")
    parsl = slurm("sacct", "-X", "--noheader", "--format=jobid,state%20", "--job", f"{held},{late}").stdout
    assert parsl == f"{held:<12} {'PENDING':>20} \n{late:<12} {'TIMEOUT':>20} \n"
    snakemake = (
        "-X --parsable2 --clusters all --noheader --format=JobIdRaw,State -S 2020-01-01T00:00 -E now --name run7"
    )
    slurm("scancel", "--name", "run7", "--clusters=all")
    assert slurm("sacct", *snakemake.split()).stdout == f"{held}|CANCELLED\n"


def test_an_arrays_task_is_known_by_its_own_job_id_and_others_see_no_paths(rig, slurm):
    id = sbatch(slurm, "-H", "-a", "1-2500", "--wrap", "true")
    raw_id = slurm("squeue", "-h", "-j", f"{id}_3", "-o", "%A").stdout.strip()
    slurm("scancel", raw_id, f"{id}_[5-6]")
    assert slurm("squeue", "-h", "-j", id, "-o", "%i").stdout == f"{id}_[1-2,4,7-2500]\n"
    accounts = Accounts(rig.data)
    accounts.add("bob", "user")
    bob = {"WATTHERD_TOKEN": accounts.issue("bob", "token")}
    assert slurm("squeue", "-h", "-j", id, "-o", "%u %Z %o", env=bob).stdout == "host (null) (null)\n"
    assert "belongs to host" in slurm("scancel", id, env=bob, status=1).stderr
    gang = sbatch(slurm, "-H", "-N2", "-A", "grant7", "--wrap", "true")
    assert slurm("squeue", "-h", "-j", gang, "-o", "%D %C %r %a", env=bob).stdout == "2 2 JobHeldUser (null)\n"
    slurm("scancel", id, gang)


def test_a_script_requeues_itself_with_no_token_and_its_steps_share_its_cores(slurm, tmp_path):
    script = """#!/bin/sh
        echo run ${SLURM_RESTART_COUNT-0}
        [ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }
        for n in 1 2; do srun -n1 -c2 sh -c 'echo in; sleep 0.3; echo out' & done; wait"""
    slurm("sbatch", "-W", "-c3", "--export=NONE", "-o", "out", input=script)
    assert (tmp_path / "out").read_text().split("\n") == ["run 0", "run 1", "in", "out", "in", "out", ""]


@pytest.mark.parametrize(("first_line", "export"), [("#!/bin/bash -l", "ALL"), ("#!/bin/bash --login", "NONE")])
def test_a_login_shell_keeps_the_look_alikes_whatever_its_profile_does(rig, slurm, tmp_path, first_line, export):
    (tmp_path / ".profile").write_text('PATH=/usr/bin:/bin; greet() { echo "$@"; }\n')
    script = f'{first_line}\ngreet "$1" $(command -v srun); exit 3\n'
    flags = ("-W", f"--export={export},HOME={tmp_path}", "-o", "out")
    slurm("sbatch", *flags, "-", "hello", input=script, status=3)
    assert (tmp_path / "out").read_text().splitlines()[-1] == f"hello {rig.slurm.bin}/srun"


def test_srun_by_itself_runs_a_job_and_gives_its_status(slurm):
    done = slurm("srun", "-n2", "-l", "sh", "-c", "echo $SLURM_NTASKS; exit 5", status=5)
    assert sorted(done.stdout.splitlines()) == ["0: 2", "1: 2"]


def test_mail_comes_once_for_a_whole_array(rig, slurm):
    id = sbatch(slurm, "-a", "1-3", "-J", "scan", "--mail-type=FAIL", "--mail-user=ada@example.org", "--wrap", "exit 4")
    mails = until(lambda: [mail for mail in rig.mailbox if mail.rcpt_tos == ["ada@example.org"]], "the mail")
    assert len(mails) == 1
    assert f"scan: job {id} failed with status 4 (3 failed".encode() in mails[0].content


def test_they_hide_no_real_slurm_unasked(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "sbatch").write_text("a real one")
    env = {"PATH": f"{tmp_path}/bin:{tmp_path}/real"}
    assert "never replaced" in wattherd("shims", "--hide-slurm", tmp_path / "real", env=env).stderr
    assert "--hide-slurm" in wattherd("shims", tmp_path / "bin", env=env).stderr
    assert not (tmp_path / "bin").exists()
    assert "hides the real Slurm" in wattherd("shims", "--hide-slurm", tmp_path / "bin", env=env).stdout


def test_those_that_tools_poll_import_little():
    modules = ", ".join(f"wattherd.shims.{name}" for name in ("squeue", "sacct", "scancel", "scontrol"))
    script = f"import sys, {modules}; print(*{{'click', 'dataclasses', 'pydantic'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "\n"


def test_an_estimated_start_reaches_squeue(slurm):
    begin = time.strftime("%Y-%m-%dT%H:%M:30", time.localtime(time.time() + 7200))
    id = sbatch(slurm, "--begin", begin, "-t", "10", "--wrap", "true")
    until(lambda: begin in slurm("squeue", "--start", "-j", id).stdout, "the estimate")
    assert slurm("squeue", "--start").stdout.split()[5:8] == ["START_TIME", "NODES", "SCHEDNODES"]
    slurm("scancel", id)


def test_srun_spreads_steps_over_a_job_s_nodes(slurm, tmp_path):
    script = """#!/bin/sh
#SBATCH -N 2 -n 3 -o out
squeue -h -j $SLURM_JOB_ID -o '%D %C %N'
srun -l sh -c 'echo $WATTHERD_NODE $SLURM_NODEID $SLURM_LOCALID $SLURM_TASKS_PER_NODE' | sort
for n in 1 2; do
    srun -N1 -n2 sh -c 'touch on-$WATTHERD_NODE; until [ -e on-pc1 -a -e on-pc2 ]; do sleep 0.05; done' &
done
wait
srun -K -N2 -n2 sh -c '[ $SLURM_PROCID = 1 ] && exec sleep 600; exit 3' || srun -N3 true
"""
    slurm("sbatch", "--wait", input=script, status=1)
    listed, *ranks, refusal = (tmp_path / "out").read_text().splitlines()
    first, second = (rank.split()[1] for rank in ranks[1:])
    assert (listed, {first, second}) == ("2 4 pc[1-2]", {"pc1", "pc2"})
    assert ranks == [f"0: {first} 0 0 2,1", f"1: {first} 0 1 2,1", f"2: {second} 1 0 2,1"]
    assert "the step needs 3, and may use 2" in refusal
