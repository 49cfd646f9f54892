"""Finds the agent that has a job's terminal, and passes a client's request on to it."""

from wattherd_scheduler.api.jobs import JobError
from wattherd_scheduler.api.terminal import TerminalInput, TerminalOutput, TerminalState
from wattherd_scheduler.builtin.loop import EngineLoop
from wattherd_scheduler.protocol.messages import AttemptKey


def exchange(loop: EngineLoop, id: str, sent: TerminalInput, timeout: float) -> TerminalOutput:
    """Return the terminal's answer. Until it has opened, return after the queue's next change, or at the timeout."""
    seen, nothing = loop.commits, TerminalOutput("waiting", "", sent.typed, sent.offset or 0)
    with loop.lock:
        task = loop.state.tasks.get(id)
        job = task.job if task else loop.state.jobs.get(int(id.partition("_")[0]))
        if job and not job.request.terminal:
            raise JobError(f"job {id} has no terminal; wattherd logs -f {id} follows its output")
        if task is None:
            return nothing._replace(state="ended")
        node = loop.state.node_of(task) if task.state == "running" else None
        key = AttemptKey(task.id, task.attempt)
    if node is None:
        loop.await_commit(seen, timeout)
        return nothing
    connection = loop.connections.by_node.get(node.name)
    channel = connection.channel if connection and node.state != "off" else None
    reply = connection.terminals.ask(channel, key, sent, timeout) if connection and channel else None
    if reply is None:
        loop.await_commit(seen, timeout)
        return nothing._replace(state="unreachable")
    if reply.state != "open":
        return nothing._replace(state="taken" if reply.state == "taken" else "waiting")
    state: TerminalState = "paused" if node.duty == 0 and node.state == "up" else "open"
    return TerminalOutput(state, "", reply.typed, reply.offset, reply.data)
