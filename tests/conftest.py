"""Settings for the whole suite."""

import os
import signal

import pytest
from hypothesis import settings

from tests.helpers import NO_AWS
from wattherd_scheduler.hardware.device import SYSFS_VARIABLE

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
os.environ.update(NO_AWS)
# No test, and no process that one starts, may find this machine's own cards or processors and limit them.
os.environ[SYSFS_VARIABLE] = os.path.join(os.devnull, "sys")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or each process that loads numpy starts a thread for each core
# A run in the background or under nohup ignores these, and so would every process that a test ends with them.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)

SLOW = (
    "tests/demo/",
    "tests/docs/test_examples.py",
    "tests/host/test_backfill.py",
    "tests/host/test_disks.py",
    "tests/host/test_late_meter.py",
    "tests/host/test_lost_files.py",
    "tests/pitfalls/test_small_inputs.py",
    "tests/scheduler/test_chaos.py",
    "tests/tariffs/test_live.py",
    "tests/test_other_systems.py",
)
"""`make quick` leaves these out, and `make test` runs them."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program that a test needs, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
