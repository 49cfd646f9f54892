"""Runs the look-alike whose path is the first argument, as the files from `wattherd shims` do."""

import importlib
import os
import signal
import sys

from wattherd.errors import UserError


def main() -> None:
    path, *arguments = sys.argv[1:]
    name = os.path.basename(path)
    os.environ["WATTHERD_SHIMS"] = os.path.dirname(os.path.abspath(path))
    try:
        status = importlib.import_module(f"wattherd.shims.{name}").main(arguments)
        sys.stdout.flush()
    except UserError as error:
        sys.exit(f"{name}: error: {error}")
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    sys.exit(status)


if __name__ == "__main__":
    main()
