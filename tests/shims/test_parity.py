"""One set of batch scripts and command lines gives the same on a real Slurm and on the look-alikes."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import until
from tests.shims.lab import Commands
from tests.slurm.cluster import Cluster
from tests.slurm.lab import until_slurm

pytestmark = pytest.mark.slurm
VARIABLES = """JOB_NAME JOB_USER JOB_PARTITION JOB_NODELIST NODELIST JOB_NUM_NODES NNODES NTASKS NPROCS NTASKS_PER_NODE
TASKS_PER_NODE CPUS_PER_TASK CPUS_ON_NODE JOB_CPUS_PER_NODE MEM_PER_NODE MEM_PER_CPU PROCID LOCALID NODEID SUBMIT_DIR
RESTART_COUNT ARRAY_JOB_ID ARRAY_TASK_ID ARRAY_TASK_COUNT ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_STEP STEP_ID"""
SHOW = (
    "".join(f'echo "{name}=${{SLURM_{name}-unset}}"\n' for name in VARIABLES.split()) + "echo $SLURMD_NODENAME $PWD\n"
)
SCRIPTS = {
    "plain": f'#SBATCH -w pc2 --mem 20M\n{SHOW}echo "$@" $COLOUR ${{0##*/}}; echo oops >&2',
    "array": f"#SBATCH -J scan -w pc1 -a 1-5:2%2 -c 2 --mem-per-cpu=10\n#SBATCH -o %x-%A_%3a.out -e %u-%a.err\n{SHOW}",
    "steps": """#SBATCH -w pc2 --ntasks-per-node=3 --mem 20M --output=steps.out
        echo $SLURM_NTASKS $SLURM_TASKS_PER_NODE $SLURM_CPUS_ON_NODE; scontrol show hostnames
        srun -l sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_STEP_ID' | sort
        echo piped | srun -n1 cat
        srun -n2 -o rank-%s-%t.txt sh -c 'echo $SLURM_LOCALID; exit $SLURM_PROCID' 2>/dev/null; echo status $?
        srun -n4 true 2>/dev/null; echo status $?""",
    "fails": "#SBATCH --open-mode=append -o kept.out -i given.txt\ncat; exit 3",
    "killed": "#SBATCH -o /dev/null\nkill -9 $$",
    "bare": "#SBATCH --export=SHAPE=round -D inner -o bare.out\necho ${COLOUR-unset} $SHAPE $PWD; umask",
    "signalled": """#SBATCH -o signalled.out -e /dev/null
        trap 'echo shell got USR1' USR1
        srun sh -c 'trap "echo step got USR2; exit" USR2; touch ready; while :; do sleep 0.1; done' &
        wait; wait""",
}
FORMAT = "%i|%j|%T|%t|%r|%C|%D|%l|%P|%k"


def scenario(slurm, folder):
    """Return what each command printed and each file holds, with jobs' names in place of their ids."""
    (folder / "inner").mkdir(parents=True)
    for name in ("given.txt", "kept.out", "steps.out"):
        (folder / name).write_text(f"was in {name}\n")
    seen, ids = {}, {}

    def say(*words, **options):
        done = slurm(*words, cwd=folder, status=None, env={"COLOUR": "blue"}, umask=0o027, **options)
        seen[" ".join(words)] = done.returncode, done.stdout
        return done.stdout

    def submit(name, *words, **options):
        ids[name] = re.search(r"\d+", say("sbatch", *words, **options))[0]

    def listed(id, format="%T"):
        return slurm("squeue", "-h", "-t", "all", "-j", id, "-o", format).stdout.strip()

    for name, text in SCRIPTS.items():
        (folder / name).write_text(f"#!/bin/bash\n{text}\n")
        submit(name, "--hold", name, "an argument", "-x")
        (folder / name).unlink()
    submit("piped", "--parsable", "-t", "1-2", "--comment=a b", "--begin=now+1hour", input="#!/bin/sh\ntrue\n")
    submit("rescue", "-d", f"afternotok:{ids['fails']}", "--wrap", "echo rescued")
    until_slurm(lambda: listed(ids["rescue"], "%r") + listed(ids["piped"], "%r") == "DependencyBeginTime", "reasons")
    say("squeue", "-j", ids["piped"], "-o", FORMAT)
    say("squeue", "--noheader", "--job", ids["array"], "--format=%i %t %r")
    say("squeue", "-r", "-n", "scan", "-O", "ArrayTaskID:.4,State:10,Name:|")
    say("squeue", "-j", "999999")
    odd = "#SBATCH--job-name=odd -a [1-2] --dependency= --gres=none --get-user-env -t 9 --time-min=5 -w pc[1-2]"
    slurm("sbatch", "-H", cwd=folder, input=f"#!/bin/sh\n{odd}\n")
    say("squeue", "-r", "-n", "odd", "--states=PD,CF,RF,RH,RQ,SE,SI,SO", "--noheader", "-o", "%K %D %l")
    slurm("sbatch", "-H", "-J", "odd", "-n8", "--wrap", "true", cwd=folder)
    say("squeue", "-n", "odd", "-h", "-S", "i", "-o", "%K %D")
    say("scancel", "-v", "--name", "odd")
    say("scancel", ids["piped"])
    say("scontrol", "release", ",".join(ids[name] for name in SCRIPTS))
    until((folder / "ready").exists, "the step")
    say("squeue", "-h", "-j", ids["signalled"], "-o", "%.8j %.2t %.6D")
    say("scancel", "-b", "-s", "USR1", ids["signalled"])
    until(lambda: (folder / "signalled.out").read_text(), "the script's handler")
    say("scancel", ids["signalled"], "--signal", "SIGUSR2")
    until_slurm(lambda: not slurm("squeue", "-h", "-j", ",".join(ids.values())).stdout, "the jobs to end")
    for name, id in ids.items():
        shown = slurm("scontrol", "show", "job", id).stdout
        seen[name] = listed(id, "%T %t"), re.findall(r"\b(?:JobName|JobState|ExitCode|Restarts|WorkDir)=\S+", shown)
    say("sbatch", "-W", "-Q", "-o", "/dev/null", "--wrap", "exit 7")
    say("sbatch", input="echo no first line\n")
    with (folder / "given.txt").open() as given:
        say("srun", "--mem=20M", "cat", stdin=given)
    say("sinfo", "-N", "-o", "%N %P %c %a %l")
    say("sinfo", "-s")
    say("scontrol", "show", "hostnames", "pc[08-10],big1")
    files = (path for path in folder.rglob("*") if path.is_file())
    seen |= {str(path.relative_to(folder)): path.read_text() for path in files}
    return {anonymous(key, ids, folder): anonymous(repr(value), ids, folder) for key, value in seen.items()}


def anonymous(text, ids, folder):
    names = {id: f"<{name}>" for name, id in ids.items()}
    return re.sub(r"\d{4,}", lambda found: names.get(found[0], found[0]), text.replace(str(folder), "FOLDER"))


def test_files_variables_and_states_are_the_same(rig, tmp_path):
    rig.slurm("scancel", rig.slurm("sbatch", "--parsable", "-H", "-a", "1-2000", "--wrap", "true").stdout.strip())
    nodes = dict.fromkeys(("pc1", "pc2"), "CPUs=4 RealMemory=1024")
    settings = "FirstJobId=1000\nPartitionName=main Nodes=pc[1-2] Default=YES"  # ids that no other number looks like
    with Cluster("24.11", nodes, settings) as cluster, ThreadPoolExecutor() as threads:
        for node in nodes:
            cluster.power_on(node)
        ours = threads.submit(scenario, rig.slurm, tmp_path / "ours")
        theirs = scenario(Commands(cluster.bin, cluster.env), tmp_path / "theirs")
    assert "ARRAY_TASK_ID=3" in theirs["scan-<array>_003.out"]
    assert ours.result() == theirs
