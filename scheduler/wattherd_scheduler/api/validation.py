"""The checks that a job request must pass on either engine. Each raises JobError with the cure."""

import re
import signal
from collections import Counter
from collections.abc import Sequence

from wattherd_scheduler.api.jobs import JOB_OPTIONS, JobError, JobRequest
from wattherd_scheduler.api.nodes import Capacity, Shape
from wattherd_scheduler.api.tiers import TIER_RANKS
from wattherd_scheduler.protocol.framing import MAX_DATA
from wattherd_scheduler.util.gpus import is_gpu
from wattherd_scheduler.util.rlimits import LIMITS, UNLIMITED

MAX_QUEUED = 2_000_000
MAX_TEXT = 1 << 20
MAX_BATCH_SPAN = 4_000_000
"""Each place in a batch array takes a job id. This is also the most that Slurm allows."""
_MAX_WORD = 128 << 10
_RANGES = {name: rules.between for name, rules in JOB_OPTIONS.items() if rules.between}
_LENGTHS = {name: rules.max_length for name, rules in JOB_OPTIONS.items() if rules.max_length}
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class CheckedRequests(list[JobRequest]):
    """Requests that have passed `check`, so that a layer below need not check them again."""


def check_all(requests: Sequence[JobRequest]) -> CheckedRequests:
    """Check each request, unless that has been done."""
    if isinstance(requests, CheckedRequests):
        return requests
    for request in requests:
        check(request)
    return CheckedRequests(requests)


def check(request: JobRequest) -> None:
    """Check the request in itself, whatever the site has."""
    for name, (least, most) in _RANGES.items():
        value = getattr(request, name)
        if value is not None and not least <= value <= most:
            raise JobError(f"{name} must be from {least:,} to {most:,}, not {value}")
    for name, most in _LENGTHS.items():
        if len(getattr(request, name)) > most:
            raise JobError(f"{name} is too long: {len(getattr(request, name)):,}, and the most is {most:,}")
    if request.deadline and not (request.expected_seconds or request.time_limit):
        raise JobError("a job with a deadline must say how long a task takes; give --expect or --time")
    if request.tier not in TIER_RANKS:
        raise JobError(f"there is no tier {str(request.tier)[:40]!r}; choose one of {', '.join(TIER_RANKS)}")
    _check_kind(request)
    _check_gang(request)
    _check_text(request)
    _check_items(request)
    _check_files(request)
    _check_process(request)
    _check_mail(request)
    _check_terminal(request)


def check_fits(request: JobRequest, nodes: Sequence[Capacity]) -> None:
    """Check that one of the site's nodes could run a task, or say which need none meets. The cloud may meet any."""
    shape = Shape.of(request)
    if unknown := (shape.nodes | shape.barred) - {node.name for node in nodes}:
        raise JobError(f"the site has no node {min(unknown)!r}; `wattherd status` lists the nodes")
    if shape.barred and not (nodes := [node for node in nodes if node.name not in shape.barred]):
        raise JobError("the job excludes every node; leave some out of --exclude")
    if request.cloud:
        return
    if any(node.slots(shape) for node in nodes):
        _check_width(shape, nodes)
        return
    nodes = [node for node in nodes if node.name in shape.nodes or not shape.nodes]
    if not nodes:
        raise JobError("no node runs jobs; give the site file's [[nodes]] a driver")
    needs = [("cores", shape.cores, [node.cores for node in nodes])]
    needs += [("MB of memory", shape.memory_mb, [node.memory_mb or shape.memory_mb for node in nodes])]
    needs += [(f"of {name}", count, [n.resources.get(name, 0) for n in nodes]) for name, count in shape.resources]
    for what, count, offers in needs:
        if count > max(offers):
            raise JobError(f"no node has {count:,} {what}; the most on one node is {max(offers):,}")
    models = sorted({card for node in nodes for card in node.cards})
    if shape.gpu_model and not any(node.slots(shape._replace(cores=1, memory_mb=0, arch="")) for node in nodes):
        raise JobError(f"no node has the {shape.gpu_model} cards that the job asks for; there are {', '.join(models)}")
    kinds = {node.arch for node in nodes}
    if shape.arch and not kinds & {shape.arch, ""}:
        raise JobError(f"no node is {request.arch}; there are {', '.join(sorted(kinds))}")
    raise JobError("no one node has all the cores, memory, resources and architecture that the job asks for")


def _check_width(shape: Shape, nodes: Sequence[Capacity]) -> None:
    if shape.width == 1:
        return
    kinds = Counter(node.arch for node in nodes if node.slots(shape))
    most = kinds.pop("", 0) + max(kinds.values(), default=0)
    if most < shape.width:
        raise JobError(f"--nodes={shape.width}: the most nodes of one architecture that suit the job is {most}")


def _check_gang(request: JobRequest) -> None:
    if request.node_count > 1 and (request.function or request.units):
        raise JobError("only a command or an array of commands can run on several nodes; leave out --nodes")
    most = request.node_count * (request.ntasks or 1)
    if request.total_ntasks and not request.node_count <= request.total_ntasks <= most:
        raise JobError(f"total_ntasks must be from {request.node_count} to {most}, which is ntasks on each node")


def _check_kind(request: JobRequest) -> None:
    if bool(request.command) == bool(request.function) or (request.command and not request.command[0]):
        raise JobError("a job needs a command or a function, and not both")
    if request.prepare and not request.command:
        raise JobError("only a command can have a step that prepares it")
    if request.resumes and request.checkpoint:
        raise JobError("a job resumes from its own files or from a checkpoint, and not both; leave out one of the two")
    if request.resumes and request.folder is None:
        raise JobError("the task's own folder does not outlast a stop, so it cannot resume from it; use --checkpoint")
    if not request.owner:
        raise JobError("a job needs an owner")
    if request.items and request.units:
        raise JobError("a job is an array or divisible work, and not both")
    if not re.fullmatch(r"(\d{1,2}\.\d{1,3})?", request.python):
        raise JobError('python must be a version such as "3.11"')
    if not all(0 <= count <= 10**6 for count in request.resources.values()):
        raise JobError("a resource's count must be from 0 to 1,000,000")
    if sum(is_gpu(name) for name, count in request.resources.items() if count) > 1:
        raise JobError("the job asks for cards in two ways; give one number, with one model at most, as gpu:a100:2")
    pickles = [request.function, request.arguments, *(item.arguments for item in request.items)]
    if max(map(len, pickles)) > MAX_DATA:
        raise JobError(f"a function or its arguments may take {MAX_DATA >> 20} MB at most; send the data as a file")


def _check_text(request: JobRequest) -> None:
    """Check the request's texts. As on any Unix, a command or the environment may hold bytes that are not UTF-8."""
    words = [*request.command, *request.environment, *request.environment.values(), *request.import_path]
    words += [*request.outputs, request.folder or "", request.interpreter, request.prepare, *request.resources]
    words += [request.stdin, request.stdout, request.stderr]
    if sum(map(len, words)) > MAX_TEXT or max(map(len, words)) > _MAX_WORD:
        raise JobError("the command and environment may take 1 MB, and 128 kB a word; put the rest in a file")
    if "\0" in "".join(words) or any("=" in name or not name for name in request.environment):
        raise JobError("the command or environment holds a NUL character, or a variable's name holds =")
    if _NOT_TEXT.search(request.owner + request.name + request.key + request.arch):
        raise JobError("the job's name holds a character that is not text")
    if not (request.account + request.qos + request.partition + request.comment).isprintable():
        raise JobError("the job's account, qos, partition or comment holds a character that cannot be printed")
    if request.folder is not None and not request.folder.startswith("/"):
        raise JobError(f"the folder {request.folder[:200]!r} must be an absolute path")


def _check_items(request: JobRequest) -> None:
    if len({item.number for item in request.items}) < len(request.items):
        raise JobError("an array names a number twice")
    for item in request.items:
        if not 0 <= item.number <= 10**15 or not 0 <= (item.size or 0) <= 1e18:
            raise JobError(f"task {item.number}: its number and size must not be negative or above 10^15")
        if item.text and (len(item.text) > _MAX_WORD or _NOT_TEXT.search(item.text)):
            raise JobError(f"task {item.number}: its line is over 128 kB or is not text; save the list as UTF-8")


def check_signal(name: str) -> None:
    if f"SIG{name}" not in signal.Signals.__members__:
        raise JobError(f"{name[:20]!r} is not a signal; write its name without SIG, as in USR1")


def _check_process(request: JobRequest) -> None:
    if request.signal:
        check_signal(request.signal)
    if not all(name in LIMITS and UNLIMITED <= soft < 1 << 63 for name, soft in request.limits.items()):
        raise JobError(f"limits may name {', '.join(LIMITS)}, each with a count or -1 for no limit")
    if request.ntasks and request.cores % request.ntasks:
        raise JobError(f"{request.cores} cores cannot be divided among {request.ntasks} tasks")
    if request.array and request.array.places > MAX_BATCH_SPAN:
        raise JobError(f"a batch array's numbers may span {MAX_BATCH_SPAN:,} at most; number its tasks from 0 or 1")
    if request.units and (request.stdout or request.stderr):
        raise JobError("the chunks of divisible work would overwrite one output file; read them with wattherd logs")
    is_relative = any(path and path[0] != "/" for path in (request.stdout, request.stderr))
    if is_relative and request.folder is None and not request.outputs:
        raise JobError("an output file in the task's own folder would be lost; fetch it, or give its whole path")


def _check_terminal(request: JobRequest) -> None:
    if not request.terminal:
        return
    if not all(0 <= extent <= 0xFFFF for extent in request.terminal):
        raise JobError("a terminal's rows and columns must be from 0 to 65,535")
    if request.requeue:
        raise JobError("a terminal ends when its node stops; set requeue to false")
    others = ("items", "units", "retries", "checkpoint", "resumes", "prepare", "cloud", "stdin", "stdout", "stderr")
    if given := [name for name in others if getattr(request, name)]:
        raise JobError(f"a job in a terminal runs once, for the person who types into it; leave out {given[0]}")


def _check_mail(request: JobRequest) -> None:
    if request.mail_user and not re.fullmatch(r"\w[\w.+%'=-]*(@[\w.-]+)?", request.mail_user, re.ASCII):
        raise JobError(f"{request.mail_user[:80]!r} is not one mail address; write it as ada@example.org")


def _check_files(request: JobRequest) -> None:
    files = request.input_files
    if (files or request.outputs) and request.folder is not None:
        raise JobError("a job with input or output files runs in a folder of its own; give it no folder")
    for name in (*(file.name for file in files), *request.outputs):
        if name.startswith("/") or ".." in name.split("/") or "\0" in name or not name.strip("./") or len(name) > 4000:
            raise JobError(f"{name[:200]!r} must be a path inside the job's folder, with no .. in it")
