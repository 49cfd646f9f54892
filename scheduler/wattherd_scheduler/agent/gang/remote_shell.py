"""Runs a command on another of the job's nodes, in place of ssh. Both ends are processes of the job, and its owner's.

The command gets the caller's folder and variables, except for those that describe the node.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import IO, Any

from wattherd_scheduler.agent.gang import handshake
from wattherd_scheduler.protocol.framing import Decoder, Frame

FAILED = 255
"""The status with which ssh, too, reports a fault of its own."""
SECRET_VARIABLE = "WATTHERD_RSH_SECRET"
_READ_BYTES = 1 << 16
_HANDSHAKE_SECONDS = 600.0
"""Either end may be asleep for long, at a low duty."""
_MAX_UNPROVEN = 256


def command(python: str, zipapp: str, function: str, *arguments: str) -> list[str]:
    """Return the words that run `serve` or `call` from the agent's own code."""
    script = f"import sys; sys.path.insert(0, sys.argv.pop(1)); import {__name__} as m; m.{function}(*sys.argv[1:])"
    return [python, "-I", "-S", "-c", script, zipapp, *arguments]


def serve(descriptor: str, *node_variables: str) -> None:
    """Run commands for callers that know the secret. After SIGTERM, end when those commands have."""
    secret, server = os.environ.pop(SECRET_VARIABLE), socket.socket(fileno=int(descriptor))
    server.set_inheritable(False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    unproven = threading.Semaphore(_MAX_UNPROVEN)

    def admit(connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            handshake.admit(connection, secret, _HANDSHAKE_SECONDS)
            threading.Thread(target=_serve_caller, args=(connection, node_variables), daemon=False).start()
        unproven.release()

    while unproven.acquire():
        threading.Thread(target=admit, args=(server.accept()[0],), daemon=True).start()


def call(nodes_file: str, *words: str) -> None:
    """Take the arguments of rsh, which are a node and a shell line, and exit with the line's status."""
    if os.environ.get("WATTHERD_NODE_RANK", "0") != "0":
        _fail("only the job's first node can start commands on the others")
    with open(nodes_file) as file:
        nodes = json.load(file)
    name, *line = [word for n, word in enumerate(words) if n or not word.startswith("-")] or [""]
    node = next((node for node in nodes if name in (node["name"], node["address"])), None)
    if node is None or not line:
        names = ", ".join(node["name"] for node in nodes)
        _fail(f"write $WATTHERD_RSH NODE COMMAND, with one of the job's nodes: {names}")
    elif node is nodes[0]:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would too
            signal.signal(number, signal.SIG_DFL)
        os.execv("/bin/sh", ["sh", "-c", " ".join(line)])
    else:
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):  # the other node's agent signals the command
            signal.signal(number, signal.SIG_IGN)
        try:
            os._exit(_call(node, " ".join(line)))
        except OSError as error:
            _fail(f"the connection to {node['name']} failed: {error}")


def _fail(why: str) -> None:
    print(f"wattherd: {why}", file=sys.stderr, flush=True)
    os._exit(FAILED)


def _call(node: dict[str, Any], line: str) -> int:
    connection = handshake.connect(node["address"], node["port"], node["secret"], _HANDSHAKE_SECONDS)
    connection.sendall(Frame("run", {"line": line, "folder": os.getcwd(), "variables": dict(os.environ)}).encode())
    threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
    for frame in _frames(connection):
        if frame.kind == "exit":
            return int(frame["status"])
        stream = (sys.stdout if frame.kind == "out" else sys.stderr).buffer
        stream.write(frame.data)
        stream.flush()
    raise ConnectionError("it was closed while the command ran")


def _send_input(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for data in iter(lambda: os.read(0, _READ_BYTES), b""):
            connection.sendall(Frame("in", data=data).encode())
    with contextlib.suppress(OSError):
        connection.sendall(Frame("in").encode())


def _frames(connection: socket.socket) -> Iterator[Frame]:
    decoder = Decoder()
    for received in iter(lambda: connection.recv(_READ_BYTES), b""):
        yield from decoder.feed(received)


def _serve_caller(connection: socket.socket, node_variables: tuple[str, ...]) -> None:
    lock, frames = threading.Lock(), _frames(connection)

    def send(frame: Frame) -> None:
        with lock, contextlib.suppress(OSError):  # a command whose caller has gone must still be able to print
            connection.sendall(frame.encode())

    def relay(kind: str, pipe: IO[bytes]) -> None:
        with pipe:
            for data in iter(lambda: pipe.read(_READ_BYTES), b""):
                send(Frame(kind, data=data))

    try:
        process = _start(next(frames), node_variables)
    except (OSError, StopIteration) as error:
        send(Frame("err", data=f"wattherd: {os.environ['WATTHERD_NODE']}: {error}\n".encode(errors="replace")))
        send(Frame("exit", {"status": FAILED}))
        return
    threading.Thread(target=_take_input, args=(frames, process), daemon=True).start()
    errors = threading.Thread(target=relay, args=("err", process.stderr))
    errors.start()
    assert process.stdout
    relay("out", process.stdout)
    errors.join()
    status = process.wait()
    send(Frame("exit", {"status": status if status >= 0 else 128 - status}))


def _start(request: Frame, node_variables: tuple[str, ...]) -> subprocess.Popen[bytes]:
    variables = {name: value for name, value in request["variables"].items() if name not in node_variables}
    variables.update((name, os.environ[name]) for name in node_variables if name in os.environ)
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = ["/bin/sh", "-c", request["line"]]
    return subprocess.Popen(words, bufsize=0, cwd=request["folder"], env=variables, start_new_session=True, **pipes)


def _take_input(frames: Iterator[Frame], process: subprocess.Popen[bytes]) -> None:
    """Pass the caller's input on, and end the command if the caller goes first."""
    assert process.stdin
    with contextlib.suppress(OSError), process.stdin:
        for frame in frames:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(frame.data) if frame.data else process.stdin.close()
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
