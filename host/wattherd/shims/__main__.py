"""Runs the look-alike whose path is the first argument, as the files from `wattherd shims` do."""

import gc
import importlib
import os
import signal
import sys

from wattherd.errors import UserError


def main() -> None:
    path, *arguments = sys.argv[1:]
    name = os.path.basename(path)
    os.environ["WATTHERD_SHIMS"] = os.path.dirname(os.path.abspath(path))
    _start_quickly(name)
    try:
        status = importlib.import_module(f"wattherd.shims.{name}").main(arguments)
        sys.stdout.flush()
    except UserError as error:
        sys.exit(f"{name}: error: {error}")
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    sys.stderr.flush()
    os._exit(status)  # Python's own tidying up would take a tenth of the command's time


def _start_quickly(name: str) -> None:
    """Spare a command that tools call again and again what it does not need. Nearly all its time goes to imports."""
    if name != "srun":  # which may run for days
        gc.disable()
    if os.environ.get("WATTHERD_URL", "").startswith("http://"):
        sys.modules["ssl"] = None  # type: ignore[assignment]  # http.client then does without it


if __name__ == "__main__":
    main()
