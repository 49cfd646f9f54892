"""What tests of every part share."""

import csv
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
"""Real data that is no part of the project. Only tests with the marker `shared` read it."""
WATTHERD = [sys.executable, "-m", "wattherd"]
NO_AWS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
"""A host asks EC2 about any instance in its data folder, even at a site with no pools."""


def wattherd(*arguments, timeout=120, **options):
    """Run the real command, and return the finished process with its output as text."""
    command = [*WATTHERD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)


def until(condition, what="the condition", timeout=60):
    """Wait for `condition()` to give something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return result


def need(program):
    """The path of a system program, from `.tools/bin` or the PATH. Skips the test where there is none."""
    folders = [str(ROOT / ".tools" / "bin"), os.environ.get("PATH", ""), "/usr/sbin", "/sbin"]
    return shutil.which(program, path=os.pathsep.join(folders)) or pytest.skip(f"needs {program}; .ci/run installs it")


def shared_answers(*folders):
    """The rows of `answers.csv` in folders of the shared data, each with the `path` of its file."""
    lists = [SHARED / "data" / folder / "answers.csv" for folder in folders] if SHARED.is_dir() else []
    return [
        row | {"path": each.parent / row["file"]}
        for each in lists
        for row in csv.DictReader(each.read_text().splitlines())
    ]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
