"""A researcher who keeps the queue filled with jobs whose right answers are known. They mostly sleep."""

import base64
import contextlib
import itertools
import sys
import threading
import time

import cloudpickle
import psutil

from wattherd.client.http import HostRefused, HostUnreachable
from wattherd_scheduler.protocol import serialization

UNFINISHED = 6
TASKS, STEPS = 4, 30
MARK = "SOAK_JOB"
REST = "for step in 1 2 3 4 5 6; do sleep 0.5; done"
COUNTER = f"""
cd "$WATTHERD_CHECKPOINT_DIR"
trap 'asked=1' USR1
step=0 sum=0
[ -f place ] && read step sum < place
while [ $step -lt {STEPS} ]; do
  sleep 0.3
  step=$((step + 1)) sum=$((sum + step + 1))
  [ "$asked" ] && echo $step $sum > draft && mv draft place && : > .done
  asked=
done
echo ${MARK} $step
"""


def add_up(state=None):
    step, total = state or (0, 0)
    while step < STEPS:
        time.sleep(0.3)
        step, total = step + 1, total + step
        yield (step, total), step / STEPS
    return total


def _command(key):
    return "/api/jobs", {"command": ["sh", "-c", f"{REST}; echo ${MARK}"]}, {"": key}


def _array(key):
    body = {"command": ["sh", "-c", f"{REST}; echo ${MARK} $WATTHERD_ARRAY_INDEX"]}
    body["items"] = [{"number": number} for number in range(TASKS)]
    return "/api/jobs", body, {f"_{number}": f"{key} {number}" for number in range(TASKS)}


def _checkpointed(key):
    return "/api/jobs", {"command": ["sh", "-c", COUNTER], "checkpoint": True}, {"": f"{key} {STEPS}"}


def _generator(key):
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    function = {
        "function": _text(serialization.pack_function(add_up)),
        "arguments": _text(serialization.pack_arguments([])),
    }
    body = {"functions": [{**function, "generator": True}], "python": "{}.{}".format(*sys.version_info)}
    return "/api/jobs/calls", {**body, "interpreter": sys.executable}, sum(range(STEPS))


def _text(packed):
    return base64.b64encode(packed).decode()


class Researcher:
    """A submission that got no answer is sent again under the same key, which must make no second job."""

    def __init__(self, client):
        self.accepted, self.right, self.wrong, self.restarts = 0, 0, [], 0
        self.unfinished = {}
        self.submitting = True
        self._client = client
        self._kinds = itertools.cycle((_command, _array, _checkpointed, _generator))
        self._next = None
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def is_done(self):
        return not (self.unfinished or self._next)

    def close(self):
        self._ended.set()
        self._thread.join()

    def _run(self):
        while not self._ended.wait(1.0):
            try:
                self._collect()
                self._submit()
            except HostUnreachable:
                continue
            except HostRefused as refusal:
                if refusal.status != 503:
                    self.wrong.append(f"a request was answered with {refusal.status}: {refusal}")

    def _submit(self):
        key = f"job-{self.accepted}"
        if not self._next and self.submitting and len(self.unfinished) < UNFINISHED:
            self._next = next(self._kinds)(key)
        if self._next:
            route, body, answer = self._next
            reply = self._client.post(route, {**body, "key": key, "environment": {MARK: key, "PATH": "/usr/bin:/bin"}})
            self.unfinished[reply.get("id") or reply["ids"][0]] = answer
            self.accepted, self._next = self.accepted + 1, None

    def _collect(self):
        for id, answer in list(self.unfinished.items()):
            job = self._client.get(f"/api/jobs/{id}")
            if job["ended"] is None:
                continue
            found = self._answer(id, answer) if job["state"] == "done" else f"{job['state']}: {job['why']}"
            if found == answer:
                self.right += 1
            else:
                self.wrong.append(f"job {id} gave {found!r}, not {answer!r}")
            self.restarts += job["restarts"]
            del self.unfinished[id]

    def _answer(self, id, like):
        if not isinstance(like, dict):
            return serialization.unpack_result(self._client.raw("GET", f"/api/jobs/{id}/result"))
        logs = {task: self._client.get(f"/api/jobs/{id}{task}/log")["text"] for task in like}
        return {task: text.strip().rpartition("\n")[2] for task, text in logs.items()}


def job_processes():
    """Each process of a job, with how often it has had the processor. One that is frozen stays at its number."""
    found = {}
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if MARK in process.environ() and process.name() in ("sh", "sleep"):
                found[process] = sum(process.num_ctx_switches())
    return found
