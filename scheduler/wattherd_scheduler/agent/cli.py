"""The command line of the agent's zipapp."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import socket
import sys
import threading
from functools import partial
from pathlib import Path

from wattherd_scheduler.system.agent_dir import AgentDir

EXIT_NO_AGENT, EXIT_BUSY = 3, 4
ZIPAPP = Path(__file__).absolute().parents[2]
_VERBS = {
    "serve": "run the agent in the foreground",
    "attach": "join the standard input and output to the agent, which is launched if need be",
    "configure": "keep the node's settings, as JSON from the standard input, for the agent's next start",
    "replace": "end the agent that runs, and start this one",
    "stop": "have the agent hand its tasks over and end",
}


def main(build: str = "") -> None:
    """Run one verb. `build` is the id of the zipapp's code."""
    parser = argparse.ArgumentParser(description="wattherd's node agent")
    parser.add_argument("verb", choices=_VERBS, help="; ".join(f"{verb}: {text}" for verb, text in _VERBS.items()))
    parser.add_argument("--node", default=socket.gethostname())
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--no-launch", action="store_true", help="leave the starting of an agent to systemd")
    parser.add_argument("--if-idle", action="store_true", help=f"do not replace a busy agent; exit with {EXIT_BUSY}")
    options = parser.parse_args()
    home = AgentDir(options.folder)
    launch = None if options.no_launch else partial(home.launch, ZIPAPP, options.node)
    try:
        if options.verb == "serve":
            from wattherd_scheduler.agent.daemon import serve  # the other verbs are quicker without it

            serve(options.node, home, build)
        elif options.verb == "attach":
            try:
                agent = home.connect()
            except (FileNotFoundError, ConnectionRefusedError):
                agent = home.await_agent(launch()) if launch else sys.exit(EXIT_NO_AGENT)
            _relay(agent)
        elif options.verb == "configure":
            home.make()
            home.save_settings({"system": json.load(sys.stdin)})
        elif options.verb == "replace":
            sys.exit(0 if home.replace(launch, options.if_idle) else EXIT_BUSY)
        else:
            home.stop()
    except (OSError, ValueError) as error:
        sys.exit(f"the agent failed: {error}")


def _relay(agent: socket.socket) -> None:
    """Copy the standard input to the agent, and the agent's bytes to the standard output, until either ends."""

    def inward() -> None:
        with contextlib.suppress(OSError):
            for data in iter(lambda: os.read(0, 1 << 18), b""):
                agent.sendall(data)
        with contextlib.suppress(OSError):
            agent.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=inward, daemon=True).start()
    with contextlib.suppress(OSError):
        for data in iter(lambda: agent.recv(1 << 18), b""):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
