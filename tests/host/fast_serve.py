"""`wattherd serve` on a fast clock, for the rig: fast_serve.py ORIGIN BEGAN SPEED serve --site …"""

import argparse
import sys
from pathlib import Path

from wattherd.common.clock import Clock
from wattherd.server.serve import Setup, serve
from wattherd.site import read_site

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("clock", type=float, nargs=3)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("--site", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--listen")
    given = parser.parse_args()
    sys.exit(serve(Setup(read_site(given.site), given.data, given.listen, clock=Clock(*given.clock))))
