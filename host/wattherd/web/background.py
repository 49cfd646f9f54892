"""Runs simulations in the background, one at a time, each in a child process at a low priority.

The task goes to the child's standard input as JSON, and the child prints each `Update` as a line of JSON.
"""

import contextlib
import dataclasses
import importlib
import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Literal, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter

from wattherd.errors import UserError

Task = TypeVar("Task")
Result = TypeVar("Result")
RunState = Literal["waiting", "running", "done", "failed"]
ReportProgress = Callable[[float], None]
NICENESS = 10
"""The child stays well behind control, and yet is not starved on a host that also runs jobs."""
CHILD_PROGRAM = f"import sys, {__name__}; {__name__}.run_child(sys.argv[1])"


@dataclasses.dataclass(frozen=True)
class RunKind(Generic[Task, Result]):
    """One kind of background work, with its limits. It must be its module's `RUN_KIND`, where the child finds it."""

    noun: str
    """What messages call one run, such as "preview"."""
    work: Callable[[Task, ReportProgress], Result]
    """The function that the child calls. The annotations of its `task` and its result say how JSON is read."""
    max_seconds: int
    timeout_cure: str
    max_unfinished: int
    max_finished: int


class Update(BaseModel, Generic[Result]):
    """How far a run has come."""

    model_config = ConfigDict(ser_json_inf_nan="constants", defer_build=True)
    state: RunState
    progress: float = 0.0
    result: Result | None = None
    error: str = ""


@dataclasses.dataclass
class BackgroundRun(Generic[Task, Result]):
    id: str
    who: str
    task: Task
    latest: Update[Result]

    @property
    def is_finished(self) -> bool:
        return self.latest.state in ("done", "failed")


class BackgroundRunner(Generic[Task, Result]):
    """Queues the runs of one kind, and keeps the latest for their results."""

    def __init__(self, kind: RunKind[Task, Result]) -> None:
        self._kind = kind
        self._runs: dict[str, BackgroundRun[Task, Result]] = {}
        self._lock, self._one_at_a_time = threading.RLock(), threading.Lock()

    def get(self, id: str) -> BackgroundRun[Task, Result] | None:
        return self._runs.get(id)

    def recent(self) -> list[BackgroundRun[Task, Result]]:
        """Return the runs that are kept, newest first."""
        with self._lock:
            return list(reversed(self._runs.values()))

    def check_room(self, who: str) -> None:
        """Raise `UserError` if other people's runs fill the queue."""
        kind = self._kind
        if sum(run.who != who and not run.is_finished for run in self.recent()) >= kind.max_unfinished:
            raise UserError(f"{kind.max_unfinished} other {kind.noun}s are being made, the limit; try again later")

    def start(self, who: str, task: Task, cleanup: Callable[[], None] = lambda: None) -> BackgroundRun[Task, Result]:
        """Queue the task in place of any unfinished one of the same person. `cleanup` is called when the run ends."""
        run: BackgroundRun[Task, Result] = BackgroundRun(secrets.token_hex(8), who, task, Update(state="waiting"))
        with self._lock:
            self.check_room(who)
            for earlier in self.recent():
                if earlier.who == who:
                    self._fail(earlier, f"A newer {self._kind.noun} took its place.")
            for earlier in [each for each in self.recent() if each.is_finished][self._kind.max_finished :]:
                del self._runs[earlier.id]
            self._runs[run.id] = run
        threading.Thread(target=self._execute, args=(run, cleanup), name=self._kind.noun, daemon=True).start()
        return run

    def _update(self, run: BackgroundRun[Task, Result], update: Update[Result]) -> bool:
        """Record the update and return True, unless the run has finished already."""
        with self._lock:
            if run.is_finished:
                return False
            run.latest = update
            return True

    def _fail(self, run: BackgroundRun[Task, Result], error: str) -> None:
        self._update(run, Update(state="failed", progress=run.latest.progress, error=error))

    def _execute(self, run: BackgroundRun[Task, Result], cleanup: Callable[[], None]) -> None:
        with self._one_at_a_time:
            try:
                if self._update(run, Update(state="running")):
                    self._follow_child(run)
            except (OSError, ValueError):
                logging.getLogger(__name__).exception("a %s failed", self._kind.noun)
            finally:
                self._fail(run, f"The {self._kind.noun} stopped before its end; see the host's log.")
                cleanup()

    def _follow_child(self, run: BackgroundRun[Task, Result]) -> None:
        task_json, update_model = _codecs(self._kind)
        command = [sys.executable, "-P", "-c", CHILD_PROGRAM, self._kind.work.__module__]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert child.stdin
            assert child.stdout
            try:
                os.setpriority(os.PRIO_PROCESS, child.pid, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
                with child.stdin:
                    child.stdin.write(task_json.dump_json(run.task))
                for line in child.stdout:
                    if not self._update(run, update_model.model_validate_json(line)):
                        break
            finally:
                child.kill()


def _codecs(kind: RunKind[Task, Result]) -> tuple[TypeAdapter[Task], type[Update[Result]]]:
    """Return what turns the kind's tasks, and its updates, into JSON and back."""
    hints = get_type_hints(kind.work)
    result = hints["return"]
    return TypeAdapter(hints["task"]), Update[result]  # type: ignore[valid-type]


def run_child(module: str) -> None:
    """Carry out the task on standard input. This is the child's main function."""
    kind = importlib.import_module(module).RUN_KIND
    task_json, update_model = _codecs(kind)

    def send(**fields: object) -> None:
        sys.stdout.buffer.write(update_model.model_validate(fields).model_dump_json().encode() + b"\n")
        sys.stdout.buffer.flush()

    def time_out(*_: object) -> None:
        raise UserError(f"it took more than {kind.max_seconds // 60} minutes, the limit; {kind.timeout_cure}")

    for number in (signal.SIGPIPE, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, time_out)
    signal.alarm(kind.max_seconds)
    with contextlib.suppress(OSError):  # where memory runs out, this process goes and control stays
        Path("/proc/self/oom_score_adj").write_text("1000")
    try:
        task = task_json.validate_json(sys.stdin.buffer.read())
        send(state="done", progress=1.0, result=kind.work(task, lambda share: send(state="running", progress=share)))
    except UserError as error:
        send(state="failed", error=str(error))
