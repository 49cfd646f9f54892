"""Long work in a process of its own: a task goes in on standard input, and its news comes out as lines of JSON."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from wattherd.control.messages import MeterFinding, MeterTiming
from wattherd.errors import UserError

State = Literal["waiting", "running", "done", "failed"]
UNFINISHED = ("waiting", "running")
NICENESS = 10
"""Well behind control, and yet not starved on a host that also runs jobs."""


def follow(module: str, task: Mapping[str, Any], hear: Callable[..., bool]) -> None:
    """Run the module on the task, for as long as `hear`, which gets each piece of news as keywords, returns True."""
    command = [sys.executable, "-P", "-m", module]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin
        assert process.stdout
        try:
            os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
            with process.stdin:
                json.dump(task, process.stdin)
            for line in process.stdout:
                if not hear(**json.loads(line)):
                    break
        finally:
            process.kill()


def carry_out(work: Callable[[dict[str, Any]], Mapping[str, object]], most_seconds: int, cure: str) -> None:
    """The other end of `follow`. `work` takes the task and gives the last news. `cure` is for running too long."""

    def too_long(*_: object) -> None:
        raise UserError(f"it took more than {most_seconds // 60} minutes, the limit; {cure}")

    for number in (signal.SIGPIPE, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, too_long)
    signal.alarm(most_seconds)
    with contextlib.suppress(OSError):  # where memory runs out, this process goes and control stays
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        _tell(state="done", progress=1.0, **work(json.load(sys.stdin)))
    except UserError as error:
        _tell(state="failed", error=str(error))


def meter_findings(task: Mapping[str, Any]) -> tuple[MeterFinding, ...]:
    """Return the task's `meter_findings`, from the lists that JSON made of them."""
    return tuple(MeterFinding(name, MeterTiming(*timing), *rest) for name, timing, *rest in task["meter_findings"])


def tell_progress(share: float) -> None:
    _tell(progress=share)


def _tell(**news: object) -> None:
    print(json.dumps(news), flush=True)
