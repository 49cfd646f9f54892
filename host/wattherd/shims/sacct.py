"""The look-alike of sacct. It lists jobs and arrays' tasks, as `sacct -X` does, and never their steps."""

import argparse
import os
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wattherd.client.http import Client
from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.shims import entries
from wattherd.shims.entries import Entry, duration, moment
from wattherd.shims.flags import Parser, job_ids, parsed, split, whose
from wattherd_scheduler.util.batch_names import CLUSTER

DEFAULT_FORMAT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
BRIEF_FORMAT = "JobID,State,ExitCode"
_UNMEASURED = ("MaxRSS", "AveRSS", "MaxVMSize", "AveVMSize", "TotalCPU", "UserCPU", "SystemCPU", "AveCPU")
"""wattherd does not record these, so they are left empty."""


class SacctField(NamedTuple):
    """One thing that sacct can show of a job, with its default width."""

    name: str
    width: int
    """A negative width puts the text on the left."""
    value: Callable[[Entry], object]


FIELDS = [
    SacctField("Account", 10, lambda e: e.option("account")),
    SacctField("AllocCPUS", 10, lambda e: e.cores),
    SacctField("AllocNodes", 10, lambda e: e.node_count),
    SacctField("AllocTRES", 10, lambda e: e.tres if e.node else ""),
    SacctField("Cluster", 10, lambda e: CLUSTER),
    SacctField("Comment", 14, lambda e: e.option("comment")),
    SacctField("ConsumedEnergy", 14, lambda e: round(e.task["energy_wh"] * 3600)),
    SacctField("ConsumedEnergyRaw", 17, lambda e: round(e.task["energy_wh"] * 3600)),
    SacctField("CPUTime", 10, lambda e: duration(int(e.seconds) * e.cores, True)),
    SacctField("CPUTimeRAW", 10, lambda e: int(e.seconds) * e.cores),
    SacctField("DerivedExitCode", 15, lambda e: e.exit_code),
    SacctField("Elapsed", 10, lambda e: duration(e.seconds, True)),
    SacctField("ElapsedRaw", 10, lambda e: int(e.seconds)),
    SacctField("End", 19, lambda e: moment(e.task["ended"])),
    SacctField("ExitCode", 8, lambda e: e.exit_code),
    SacctField("JobID", -12, lambda e: e.id),
    SacctField("JobIDRaw", -12, lambda e: e.raw_id),
    SacctField("JobName", 10, lambda e: e.task["name"]),
    SacctField("NCPUS", 10, lambda e: e.cores),
    SacctField("NNodes", 8, lambda e: e.node_count),
    SacctField("NodeList", 15, lambda e: e.node_list or "None assigned"),
    SacctField("NTasks", 8, lambda e: e.ntasks or ""),
    SacctField("Partition", 10, lambda e: e.partition),
    SacctField("Priority", 10, lambda e: e.task["priority"]),
    SacctField("QOS", 10, lambda e: e.option("qos")),
    SacctField("Reason", 22, lambda e: e.reason),
    SacctField("ReqCPUS", 8, lambda e: e.cores),
    SacctField("ReqMem", 10, lambda e: e.memory),
    SacctField("ReqNodes", 8, lambda e: e.node_count),
    SacctField("ReqTRES", 10, lambda e: e.tres),
    SacctField("Restarts", 8, lambda e: e.task["restarts"]),
    SacctField("Start", 19, lambda e: moment(e.started)),
    SacctField("State", 10, lambda e: e.state),
    SacctField("StdErr", 20, lambda e: e.stream("stderr")),
    SacctField("StdOut", 20, lambda e: e.stream("stdout")),
    SacctField("Submit", 19, lambda e: moment(e.task["submitted"])),
    SacctField("Timelimit", 10, lambda e: e.time_limit(True)),
    SacctField(
        "TimelimitRaw", 12, lambda e: -int(-e.options["time_limit"] // 60) if e.options.get("time_limit") else ""
    ),
    SacctField("User", 9, lambda e: e.task["owner"]),
    SacctField("WorkDir", 20, lambda e: e.option("folder")),
    *(SacctField(name, 10, lambda e: "") for name in _UNMEASURED),
]


def main(arguments: list[str]) -> int:
    flags = _parser().read(arguments)
    if flags.helpformat:
        print("\n".join(sorted(field.name for field in FIELDS)))
        return 0
    default = BRIEF_FORMAT if flags.brief else os.environ.get("SACCT_FORMAT") or DEFAULT_FORMAT
    fields = [_field(word) for word in flags.format or split(default)]
    rows = [[one_line(str(field.value(entry))) for field in fields] for entry in _fetch(flags)]
    rows[:0] = [] if flags.noheader else [[field.name for field in fields]]
    if flags.parsable or flags.parsable2:
        lines = [flags.delimiter.join(row) + ("" if flags.parsable2 else flags.delimiter) for row in rows]
    else:
        rows[1:1] = [] if flags.noheader else [["-" * abs(field.width) for field in fields]]
        lines = [_aligned(row, fields) for row in rows]
    print("".join(f"{line}\n" for line in lines), end="")
    return 0


def _parser() -> Parser:
    parser = Parser("sacct", "List jobs, ended ones too.")
    parser.words("-j", "--jobs")
    parser.words("-u", "--user", "--uid", dest="user")
    parser.switch("-a", "--allusers")
    parser.words("--name")
    parser.words("-s", "--state")
    entries.add_filters(parser, partition="-r", nodelist="-N")
    parser.add_argument("-S", "--starttime")
    parser.add_argument("-E", "--endtime")
    parser.switch("--array", help="list each waiting task of an array")
    parser.words("-o", "--format", "--fields", dest="format")
    parser.switch("-e", "--helpformat")
    parser.switch("-b", "--brief")
    parser.switch("-n", "--noheader")
    parser.switch("-p", "--parsable")
    parser.switch("-P", "--parsable2")
    parser.add_argument("--delimiter", default="|")
    parser.switch("-X", "--allocations", "-L", "--allclusters", "--local", "--noconvert", help="has no effect")
    return parser


def _fetch(flags: argparse.Namespace) -> list[Entry]:
    """Return what Slurm's defaults give: your own jobs since midnight, or the named jobs of anyone at any time."""
    ids = job_ids(flags.jobs)
    midnight = time.mktime((*time.localtime()[:3], 0, 0, 0, 0, 0, -1))
    start = _time("--starttime", flags.starttime) if flags.starttime else None if ids else midnight
    end = _time("--endtime", flags.endtime) if flags.endtime else None
    query = {"ids": ids, "names": flags.name, "ended_after": start, "waiting": "apart" if flags.array else "together"}
    owners = {} if flags.allusers else whose(flags.user, me=not (flags.user or ids))
    found = entries.narrow(entries.fetch(Client(), flags.state, **query, **owners), flags)
    found.sort(key=lambda entry: (int(entry.job), not entry.index.isdigit(), entry.index.zfill(20)))
    return [entry for entry in found if end is None or entry.task["submitted"] <= end + 1]


def _time(flag: str, text: str) -> float:
    """Parse a time as --begin does, but take a time of day to be today's."""
    from wattherd.jobs import values

    is_time_of_day = re.fullmatch(r"[0-9]{2}:[0-9]{2}(:[0-9]{2})?", text)
    text = time.strftime(f"%Y-%m-%dT{text}") if is_time_of_day else {"midnight": "today"}.get(text, text)
    return float(parsed(flag, text, values.begin))


def _field(word: str) -> SacctField:
    """Return the field for `State` or `state%20`. As in Slurm, the beginning of its name is enough."""
    name, _, width = word.strip().lower().partition("%")
    fitting = sorted((field for field in FIELDS if field.name.lower().startswith(name)), key=lambda f: len(f.name))
    if not (name and fitting and re.fullmatch(r"(-?[1-9][0-9]{0,3})?", width)):
        raise UserError(f'Invalid field requested: "{word[:80]}"; sacct --helpformat lists those that wattherd has')
    return fitting[0]._replace(width=int(width)) if width else fitting[0]


def _aligned(row: Sequence[str], fields: Sequence[SacctField]) -> str:
    cells = []
    for text, field in zip(row, fields, strict=True):
        width = abs(field.width)
        text = text if len(text) <= width else f"{text[: width - 1]}+"
        cells.append(f"{text:<{width}} " if field.width < 0 else f"{text:>{width}} ")
    return "".join(cells)
