"""What a real host does when each file of its data folder has been emptied, halved or removed.

The folder is that of a host which went on from a stored sample, and was then stopped or killed.

    python benchmarks/lost_files.py stopped|killed [--harm emptied|halved|removed] [--files PATTERN]
"""

import argparse
import collections
import contextlib
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.helpers import until
from tests.host.rig import Rig
from tests.host.test_lost_files import HARMS, copy, files_of, used_folders
from wattherd.client.http import URL_FILE, Client


def outcome(rig, name):
    """Start the host, and return how it tells of the file with this name."""
    url = rig.data / URL_FILE
    url.unlink(missing_ok=True)
    rig.launch()
    try:
        until(lambda: url.exists() or rig.process.poll() is not None or "The page cannot start" in rig.log, "the host")
    except AssertionError:
        print(rig.log, file=sys.stderr)
        return "HANGS"
    if "Traceback" in rig.log:
        return "TRACEBACK"
    if rig.process.poll() is not None:
        return "refuses" if rig.process.returncode == 2 and name in rig.log else "ENDS IN SILENCE"
    if not url.exists():
        return until(lambda: name in rig.log and "alarm, and no page", "the log to name the file")
    status = Client(url.read_text(), (rig.data / "token").read_text()).get("/api/status")
    return "alarm" if any(name in alarm["text"] for alarm in status["alarms"]) else "SILENT"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("after", choices=["stopped", "killed"])
    parser.add_argument("--harm", choices=list(HARMS))
    parser.add_argument("--files", default="*", help="a pattern for the files' names")
    given, outcomes = parser.parse_args(), collections.Counter()
    with tempfile.TemporaryDirectory() as home:
        with contextlib.redirect_stdout(None):  # that host's log
            folders = used_folders(Path(home))
        for harm in [given.harm] if given.harm else HARMS:
            for path in (path for path in files_of(folders[given.after]) if path.match(given.files)):
                with tempfile.TemporaryDirectory() as folder:
                    rig = Rig(Path(folder), folders["site"], echo=False)
                    rig.meter.watts = 5000
                    HARMS[harm](copy(folders[given.after], rig.data) / path)
                    with contextlib.closing(rig):
                        found = outcome(rig, path.name.removesuffix("-wal"))
                outcomes[found] += 1
                print(f"{harm:8} {path!s:60} {found}", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main()
