"""The command line of the agent's zipapp."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

from wattherd_scheduler.system.agent_dir import AgentDir

NO_AGENT = 3
PROGRAM = Path(__file__).absolute().parents[2]
"""The zipapp."""
_LAUNCH_SECONDS = 30.0
_VERBS = {
    "serve": "run the agent in the foreground",
    "attach": "join the standard input and output to the agent, which is launched if need be",
    "configure": "keep the node's settings, as JSON from the standard input, for the agent's next start",
    "stop": "have the agent hand its tasks over and end",
}


def main() -> None:
    parser = argparse.ArgumentParser(description="wattherd's node agent")
    parser.add_argument("verb", choices=_VERBS, help="; ".join(f"{verb}: {text}" for verb, text in _VERBS.items()))
    parser.add_argument("--node", default=socket.gethostname())
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--no-launch", action="store_true", help=f"exit with {NO_AGENT} if no agent runs")
    options = parser.parse_args()
    home = AgentDir(options.folder)
    try:
        if options.verb == "serve":
            from wattherd_scheduler.agent.daemon import serve  # the other verbs are quicker without it

            serve(options.node, home)
        elif options.verb == "attach":
            _relay(_reach(home, options.node, launch=not options.no_launch))
        elif options.verb == "configure":
            home.make()
            home.save_settings({"system": json.load(sys.stdin)})
        else:
            home.stop()
    except (OSError, ValueError) as error:
        sys.exit(f"the agent failed: {error}")


def _reach(home: AgentDir, node: str, launch: bool) -> socket.socket:
    with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
        return home.connect()
    if not launch:
        sys.exit(NO_AGENT)
    process = home.launch(PROGRAM, node)
    deadline = time.monotonic() + _LAUNCH_SECONDS
    while time.monotonic() < deadline and (process.poll() is None or home.pid()):
        with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
            return home.connect()
        time.sleep(0.01)
    last_words = home.log.read_text(errors="replace").strip().rpartition("\n")[2]
    sys.exit(f"the agent did not start ({last_words}); its log is {home.log}")


def _relay(agent: socket.socket) -> None:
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
