"""The rules of the design on what may import what."""

import ast
import sys

import pytest

from tests.helpers import ROOT

PACKAGES = {"wattherd": "host", "wattherd_scheduler": "scheduler", "wattherd_firmware": "firmware"}
LAYERS = {
    "wattherd": [
        "errors __version__",
        "common",
        "site client",
        "series jobs",
        "control loads executor",
        "model store meters joblib",
        "tariffs",
        "simulation",
        "rpc boards cloud",
        "alerts mqtt nodes report",
        "check",
        "web",
        "server",
        "cap demo slurm",
        "setup",
        "cli",
        "shims",
        "__init__ __main__",
    ],
    "wattherd_scheduler": [
        "util",
        "throttle",
        "hardware",
        "protocol system",
        "api agent",
        "transport",
        "ssh",
        "builtin slurm",
        "__init__",
    ],
}
"""From the bottom up. A folder imports only from lower layers, so no folders can form a circle."""
IMPURE = {"time", "socket", "os", "threading", "subprocess", "sqlite3", "random", "secrets", "queue", "logging"}


def imports(package, part=""):
    """Every (file, module) of an import in a part of a package."""
    folder = ROOT / PACKAGES[package] / package
    files = sorted((folder / part).rglob("*.py"))
    assert files
    for path in files:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                stem = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((str(path.relative_to(folder)), stem + alias.name) for alias in node.names)


def top(module):
    return module.split(".")[0]


@pytest.mark.parametrize("package", LAYERS)
def test_each_folder_imports_only_from_lower_layers(package):
    height = {name: n for n, layer in enumerate(LAYERS[package]) for name in layer.split()}
    upward = []
    for file, module in imports(package):
        own = file.split("/")[0].removesuffix(".py")
        if top(module) == package and (other := module.split(".")[1]) != own and height[other] >= height[own]:
            upward.append((file, module))
    assert upward == []


def test_the_firmware_imports_neither_other_package():
    assert {top(module) for _, module in imports("wattherd_firmware")} & PACKAGES.keys() == {"wattherd_firmware"}


def test_the_scheduler_takes_only_the_boards_protocol_from_the_others():
    others = {module for _, module in imports("wattherd_scheduler") if top(module) in ("wattherd", "wattherd_firmware")}
    assert others == {"wattherd_firmware.protocol"}


@pytest.mark.parametrize("part", ["agent", "throttle", "hardware", "system", "protocol", "util"])
def test_a_node_needs_only_python(part):
    allowed = {*sys.stdlib_module_names, *PACKAGES, "cloudpickle", "pynvml"}
    assert [found for found in imports("wattherd_scheduler", part) if top(found[1]) not in allowed] == []


@pytest.mark.parametrize(("package", "part"), [("wattherd", "control"), ("wattherd_scheduler", "builtin/core")])
def test_decisions_have_no_clock_socket_or_disk(package, part):
    assert [found for found in imports(package, part) if top(found[1]) in IMPURE] == []


def test_only_a_jobs_owner_and_its_worker_unpickle():
    users = {
        f"{package}/{file}"
        for package in PACKAGES
        for file, module in imports(package)
        if top(module) in ("pickle", "cloudpickle", "marshal", "shelve")
    }
    # The host's link joins its own two processes, and carries users' pickles as bytes.
    assert users == {
        "wattherd/rpc/channel.py",
        "wattherd_scheduler/agent/worker.py",
        "wattherd_scheduler/transport/bundle.py",
        "wattherd_scheduler/protocol/serialization.py",
    }
