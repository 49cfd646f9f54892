"""Every module outside the host's own loads, and every command starts or says that it needs Linux, on a laptop."""

import json
import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize(("system", "name"), [("win32", "Windows"), ("darwin", "macOS")])
def test_no_command_ends_with_a_traceback(tmp_path, system, name):
    command = [sys.executable, "-m", "tests.other_system", system, tmp_path]
    said = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, timeout=120, check=True).stdout)
    assert {what: text[-300:] for what, text in said.items() if "Traceback" in text} == {}, name
    assert all("needs Linux" in said[each] for each in ("serve", "node take"))
    assert all("127.0.0.1:9" in said[each] for each in ("status", "submit -- true", "jobs"))
    assert "Usage" in said["board --help"]
    assert (tmp_path / "site.toml").exists()
