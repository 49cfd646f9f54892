"""The released commit, unpacked from git and run with this interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.helpers import ROOT, need

COMMIT = "2b26e98"
PACKAGE_FOLDERS = ("host", "scheduler", "firmware")


class Release(NamedTuple):
    tree: Path

    @property
    def python(self):
        """The command of a Python that imports the release. PYTHONPATH comes before any installed wattherd."""
        path = os.pathsep.join(str(self.tree / folder) for folder in PACKAGE_FOLDERS)
        return ["env", f"PYTHONPATH={path}", sys.executable]


def unpack_release(tree):
    """Put the release's packages into the folder `tree`. Skips the test where git cannot give them."""
    archive = subprocess.run([need("git"), "archive", COMMIT, *PACKAGE_FOLDERS], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {COMMIT}; run git fetch --unshallow in a clone ({archive.stderr.decode().strip()})")
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    release = Release(tree)
    script = "import wattherd as a, wattherd_scheduler as b, wattherd_firmware as c\n"
    script += "print(a.__file__, b.__file__, c.__file__, sep='\\n')"
    files = subprocess.check_output([*release.python, "-c", script], text=True).splitlines()
    assert all(Path(file).is_relative_to(tree) for file in files), f"{files} are not the release's"
    return release
