"""What Slurm's commands print. Lines of dashes part the commands, and bars the columns."""

import math
import re

from tests.slurm.snapshots import lifecycle_of
from wattherd_scheduler.api.nodes import SlurmOptions
from wattherd_scheduler.slurm import demand, time_limits
from wattherd_scheduler.slurm.commands import SlurmClient, SlurmError
from wattherd_scheduler.slurm.matcher import Matcher, startable
from wattherd_scheduler.slurm.settings import read_settings
from wattherd_scheduler.slurm.snapshot import take_snapshot
from wattherd_scheduler.slurm.store import output_path

_NODES = """\
pc[1-2]|all|up|NO|mixed|2/6/0/8|8000|1000|fast,ib|gpu:a100:2(S:0-1)|gpu:a100:1(IDX:0)|100|UNLIMITED|none|
pc3|big|up|EXCLUSIVE|idle+reserved|0/4/0/4|8000+|0|(null)|(null)|(null)|0|2|wattherd: off|
"""
_RUNNING = """\
7|7|N/A|N/A|RUNNING|None|(null)|4294|0|1000|ada|scan|/w/scan.sh|checkpoint|%x-%4j.out|/w|pc1|1|1|0|1-02:03:04|3:04|\
1700000000|1700000010|1700090000|0:0|N/A|1700000000|grant7|normal|\
all|1|2|1|cpu=2,mem=1000M,node=1|(null)|gres/gpu:1|N/A|||(null)|1|N/A|*|N/A|N/A|0|OK|
"""
_PENDING = """\
8|8|1,3,10-20:2%4|N/A|PENDING|Resources|(null)|4290|0|1000|ada|sweep|/w/a.sh|(null)|%A_%3a.out|/w||1|1|2|30:00|0:00|\
1700000000|N/A|N/A|0|1700900000|1700000005|(null)|(null)|\
all,big|2-4|4|1|cpu=4,mem=1.50G,node=2|[fast*1&ib*1]|N/A|gres:gpu:2|pc2|pc[8-9]|(null)|2|gres/gpu=1|1|gres/gpu:1|\
gres/gpu:2|10M|NO|
"""
_RESERVATION = "ReservationName=course Nodes=pc3 Flags=SPEC_NODES State=ACTIVE\n"
_SET_ASIDE = "NodeName=pc1 CPUEfctv=3 CPUTot=4 MemSpecLimit=500\n"
_EXCLUDED = "7 \n8 pc[8-9]\n"
_COMMANDS = ("sinfo", "squeue", "reservation", "node", "--version", "--format=%A %x")
SAMPLES = [
    "---\n".join([_NODES, jobs, _RESERVATION, _SET_ASIDE, f"slurm {version}\n", _EXCLUDED]).encode()
    for jobs, version in ((_RUNNING, "24.11.5"), (_PENDING, "22.05.8"), (_RUNNING + _PENDING, "24.11.5"))
]


class Printed(SlurmClient):
    def __init__(self, data):
        super().__init__(SlurmOptions())
        self.outputs = dict(zip(_COMMANDS, data.decode(errors="replace").split("---\n"), strict=False))

    def run(self, program, *arguments):
        if program == "scontrol" or arguments[-1] in _COMMANDS:
            return self.outputs.get(arguments[-1], "")
        return self.outputs.get(program, "").replace("|", re.search(r"\|\w+\|", arguments[-1])[0])


def check(data):
    slurm = Printed(data)
    try:
        snapshot = take_snapshot(slurm, ["pc3"], read_settings(slurm))
    except SlurmError:
        return False
    matcher = Matcher(snapshot, dict.fromkeys(snapshot.nodes, 4), list(snapshot.nodes)[:1])
    wants = matcher.wants(startable(snapshot), snapshot.taken)
    found = demand.current_demand(lifecycle_of(snapshot.nodes, *snapshot.jobs), demand.PendingWork(wants), {}, 0.0)
    assert all(map(math.isfinite, found.busy.values()))
    time_limits.adjust(snapshot, {job.id: 60.0 for job in snapshot.jobs}, {job.id: 0.5 for job in snapshot.jobs}, {})
    assert all(job.label for job in snapshot.jobs)
    assert all(isinstance(output_path(job), str) for job in snapshot.jobs if job.nodes)
    return True
