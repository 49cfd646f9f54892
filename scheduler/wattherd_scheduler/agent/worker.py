"""The process that runs functions, one at a time, as the job's account."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
import select
import sys
import time
import traceback
from collections import deque
from collections.abc import Generator
from types import FunctionType, GeneratorType
from typing import Any

from wattherd_scheduler.protocol import serialization
from wattherd_scheduler.protocol.framing import MAX_DATA, Decoder, Frame

_ANSWERS = {"leave": "left", "save": "saved", "": "state"}
_SAVE_SECONDS = 1.0
_SAVE_SHARE = 0.02
"""Between moves, a generator's state is pickled for at most this share of the time."""


def main() -> None:
    """Serve the agent. The zipapp is unloaded first, so that a function that imports wattherd gets all of it."""
    del sys.path[0]
    for name in [name for name in sys.modules if name.startswith("wattherd_")]:
        del sys.modules[name]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    FunctionRunner(int(sys.argv[2])).serve()


def _modified_at(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None


class UserModules:
    """Tracks the user's modules. If one has been edited since the last job, the next imports them all afresh."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, int | None]] = {}
        self._known = set(sys.modules)

    def note(self) -> None:
        if len(sys.modules) != len(self._known):
            for name in sys.modules.keys() - self._known:
                path = vars(sys.modules[name]).get("__file__") if hasattr(sys.modules[name], "__dict__") else None
                is_own = isinstance(path, str) and path.endswith(".py") and "/lib/python" not in path
                if path and is_own:
                    self._files[name] = path, _modified_at(path)
            self._known = set(sys.modules)

    def refresh(self) -> None:
        sys.path_importer_cache.clear()
        if any(_modified_at(path) != stamp for path, stamp in self._files.values()):
            while self._files:
                sys.modules.pop(self._files.popitem()[0], None)
            self._known = set(sys.modules)


class FunctionRunner:
    """Answers each "call" frame with a "result", or with a "lack" if a folder or a module is missing.

    A generator's states go out as "state", or as "saved" and "left" in answer to "save" and "leave".
    """

    _job: Frame

    def __init__(self, channel: int) -> None:
        os.set_inheritable(channel, False)
        self._channel = channel
        self._decoder = Decoder()
        self._inbox: deque[Frame] = deque()
        self._poll = select.poll()
        self._poll.register(channel, select.POLLIN)
        self._modules = UserModules()
        self._function: Any = None
        self._variables: set[str] = set()
        """The task's variables that may be left in the environment."""

    def serve(self) -> None:
        self._send(Frame("ready", {"python": f"{sys.version_info[0]}.{sys.version_info[1]}"}))
        state, pid = None, os.getpid()
        while True:
            message = self._receive()
            if message.kind == "function":
                self._job, self._function = message, None
                self._variables = set(message["variables"])
                self._modules.refresh()
                sys.path += [path for path in message["import_path"] if path not in sys.path]
            elif message.kind == "state":
                state = message.data
            elif message.kind == "call":
                answer, state = self._call(message, state), None
                if os.getpid() != pid:  # the function forked, and this is its child
                    os._exit(0)
                for stream in (sys.stdout, sys.stderr):
                    with contextlib.suppress(OSError, ValueError):
                        stream.flush()
                # An owner who has the result may edit a module at once, which must then count as an edit.
                self._modules.note()
                self._send(answer)

    def _receive(self) -> Frame:
        while not self._inbox:
            received = os.read(self._channel, 1 << 18)
            if not received:
                sys.exit()
            self._inbox.extend(self._decoder.feed(received))
        return self._inbox.popleft()

    def _send(self, message: Frame) -> None:
        rest = memoryview(message.encode())
        while rest:
            rest = rest[os.write(self._channel, rest) :]

    def _call(self, call: Frame, state: bytes | None) -> Frame:
        try:
            os.chdir(call["folder"])
        except OSError:
            return Frame("lack", {"folder": call["folder"]})
        for name in self._variables.difference(call["variables"]):
            os.environ.pop(name, None)
        self._variables = set(call["variables"])
        os.environ.update(call["variables"])
        try:
            try:
                args, kwargs = self._load(call, state)
            except ModuleNotFoundError as error:
                return Frame("lack", {"module": error.name or str(error)})
            value = self._function(*args, **kwargs)
            return self._run_generator(value) if isinstance(value, GeneratorType) else _result(value)
        except BaseException as error:
            _drop_own_frames(error)
            traceback.print_exception(type(error), error, error.__traceback__)
            words = traceback.format_exception_only(type(error), error)[-1].strip()
            packed = serialization.pack_error(error)
            return Frame("result", {"error": f"raised {words[:500]}"}, packed if len(packed) <= MAX_DATA else b"")

    def _load(self, call: Frame, state: bytes | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self._function is None:
            self._function = _unpickle(self._job.data)
        given: Any = _unpickle(call.data) if call.data else ((), {})
        args, kwargs = given
        if state is not None:
            kwargs["state"] = pickle.loads(state)
        return (range(*call["units"]), *args) if call["units"] else args, kwargs

    def _run_generator(self, steps: Generator[Any, None, Any]) -> Frame:
        next_save = 0.0
        while True:
            try:
                step = next(steps)
            except StopIteration as stop:
                return _result(stop.value)
            if not (isinstance(step, tuple) and len(step) == 2 and hasattr(step[1], "__float__")):
                raise TypeError("a generator task must `yield state, progress`, with a progress from 0 to 1")
            order = self._receive().kind if self._inbox or self._poll.poll(0) else ""
            began = time.monotonic()
            if order or began >= next_save:
                saved = Frame(
                    _ANSWERS[order], {"progress": float(step[1])}, _bounded(serialization.pack(step[0]), "state")
                )
                if order == "leave":
                    with contextlib.suppress(Exception):
                        steps.close()
                    return saved
                self._send(saved)
                cost = time.monotonic() - began
                next_save = began + max(min(_SAVE_SECONDS, self._job["seconds"]), min(cost / _SAVE_SHARE, 60))


def _unpickle(data: bytes) -> Any:
    """Load a pickle, and give what it brings from the submitter's script the same names in this `__main__`.

    multiprocessing sends functions and classes to its processes by name.
    """
    if b"__main__" not in data:
        return pickle.loads(data)
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    for each in unpickler.memo.copy().values():
        if (
            isinstance(each, (FunctionType, type))
            and each.__module__ == "__main__"
            and each.__qualname__.isidentifier()
        ):
            setattr(sys.modules["__main__"], each.__qualname__, each)
    if sys.version_info >= (3, 14):
        import multiprocessing

        multiprocessing.set_start_method("fork", force=True)  # a process that starts afresh has no script to import
    return value


def _drop_own_frames(error: BaseException) -> None:
    while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
        error.__traceback__ = error.__traceback__.tb_next


def _result(value: object) -> Frame:
    return Frame("result", data=_bounded(serialization.pack_result(value), "result"))


def _bounded(packed: bytes, what: str) -> bytes:
    if len(packed) > MAX_DATA:
        raise ValueError(f"the task's {what} takes more than {MAX_DATA >> 20} MB; write it to a file instead")
    return packed
