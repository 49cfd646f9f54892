"""What users of other tools have reported: a time on another clock, and a function that starts a pool."""

import subprocess
import sys
from zoneinfo import ZoneInfo

from wattherd.series.localtime import format_time

SCRIPT = """
import dataclasses, multiprocessing
from concurrent.futures import ProcessPoolExecutor
from wattherd import Executor

@dataclasses.dataclass
class Point:
    x: int

def square(point):
    return Point(point.x ** 2)

def cube(x):
    return x ** 3

def spread(other):
    with multiprocessing.Pool(2) as pool, ProcessPoolExecutor(1) as second:
        return pool.map(square, [Point(2), Point(3)]), second.submit(other, 2).result()

if __name__ == "__main__":
    with Executor() as cluster:
        print(cluster.submit(spread, cube).result() == ([Point(4), Point(9)], 8))
"""


def test_a_function_maps_a_helper_of_its_script_over_a_pool(rig, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, env=rig.env, capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout == "True\n", done.stderr


def test_the_clock_is_named_where_the_shell_may_be_on_another(rig):
    seven_utc = 1_767_250_800
    assert format_time(seven_utc, seven_utc - 60, ZoneInfo("Europe/Berlin")) == "08:00 CET"
    for shell, is_named in (("UTC", False), ("Asia/Tokyo", True)):
        assert ("the site's clock, UTC" in rig.wattherd("status", env=rig.env | {"TZ": shell}).stdout) == is_named
