"""Commands and functions on real agents."""

import os
import sys

import pytest

from tests.helpers import until
from tests.scheduler.cluster import is_gone
from wattherd_scheduler.api.jobs import File, Item
from wattherd_scheduler.util import archive


def test_a_command_gets_its_folder_and_environment_and_gives_its_status(shared):
    script = 'echo "$(pwd) $COLOUR $WATTHERD_NODE $WATTHERD_RESTART_COUNT $WATTHERD_ITEM."; echo oops >&2; exit 3'
    job = shared.shell(script, environment={"COLOUR": "grün", "WATTHERD_ITEM": "stale"}, nodes=("b",))
    view = shared.wait(job)
    assert (view.state, view.exit_code, view.node) == ("failed", 3, "b")
    assert shared.jobs.log(job) == (f"{shared.folder} grün b 0 .\noops\n".encode(), True)
    assert shared.jobs.log(job, offset=len(shared.log(job).encode()) - 3) == (b"ps\n", True)


def test_a_retry_raises_the_restart_count(shared):
    view = shared.wait(shared.shell('[ "$WATTHERD_RESTART_COUNT" = 2 ]', retries=5))
    assert (view.state, view.failures) == ("done", 2)


def test_lines_stay_text(shared):
    items = (Item(4, "a b; $(exit 9)"), Item(7, "{}"))
    placed, added = shared.submit("echo", "<{}>", items=items), shared.submit("echo", items=items)
    assert shared.wait(placed).tasks == shared.wait(added).tasks == {"done": 2}
    assert [shared.log(f"{placed}_4"), shared.log(f"{added}_7")] == ["<a b; $(exit 9)>\n", "{}\n"]


def test_what_a_node_lacks_is_named(shared):
    script = shared.folder / "windows.sh"
    script.write_bytes(b"#!/bin/sh\r\n")
    script.chmod(0o755)
    lacks = {
        "has no program nonesuch": shared.submit("nonesuch"),
        "has no folder /no/such": shared.submit("true", folder="/no/such"),
        "Windows line endings": shared.submit("./windows.sh"),
        "has no Python 2.1, only 3.": shared.call(abs, 1, python="2.1", nodes=("a",)),
        "has no Python module nonesuch": shared.submit(function=b"cnonesuch\nf\n.", nodes=("a",)),
    }
    for words, job in lacks.items():
        assert words in shared.wait(job).why
        assert shared.wait(job).exit_code == 127


def test_root_is_refused_unless_the_site_allows_it(make):
    cluster = make("a", allow_root_jobs=False)
    cluster.wake()
    view = cluster.wait(cluster.submit("touch", "ran"))
    is_root = os.geteuid() == 0
    assert ("allow_root_jobs" in view.why, (cluster.folder / "ran").exists()) == (is_root, not is_root)


def test_files_go_out_and_come_back(shared, tmp_path):
    def upload(name, text):
        (tmp_path / "upload").write_text(text)
        return File(name, shared.jobs.put_file("ada", tmp_path / "upload"), executable=name.endswith(".sh"))

    script = upload(
        "bin/run.sh", '#!/bin/sh\nmkdir out; cat "$1" "$1" > out/twice; ln -s /etc/passwd out/link; touch junk'
    )
    items = tuple(Item(n, "in.txt", input=upload("in.txt", text)) for n, text in enumerate(["x", "long" * 100_000]))
    job = shared.submit("bin/run.sh", folder=None, inputs=(script,), items=items, outputs=("out", "*.csv"))
    assert shared.wait(job).state == "done"
    with shared.jobs.outputs(f"{job}_1").open("rb") as file:
        assert archive.unpack(file, tmp_path) == [tmp_path / "out/twice"]
    assert (tmp_path / "out/twice").read_text() == "long" * 200_000
    assert "wrote no file named *.csv" in shared.log(f"{job}_0")


def test_cancel_ends_the_whole_tree(shared):
    job = shared.shell("setsid sleep 1000 & echo $!; wait")
    shared.await_log(job, "\n")
    view = shared.jobs.cancel(job, "bob")
    assert (view.state, view.why) == ("cancelled", "cancelled by bob")
    until(lambda: is_gone(shared.log(job)))


def test_the_time_limit_counts_run_time_only(shared):
    job = shared.shell("echo; sleep 1000", time_limit=1.0, nodes=("a",), retries=3)
    shared.await_log(job, "\n")
    shared.engine.set_duty({"a": 0.0}, 0.5)
    shared.engine.account({"a": 3600.0}, "the building is at its limit")
    view = shared.jobs.wait(job, 1.3)
    shared.engine.set_duty({"a": 1.0}, 0.5)
    assert (view.state, view.why) == ("running", "paused: the building is at its limit")
    assert view.run_seconds < 1.0
    view = shared.wait(job)
    assert (view.exit_code, view.failures, view.energy_wh > 0) == (124, 1, True)


def test_a_task_over_its_memory_is_ended(shared):
    job = shared.submit(sys.executable, "-Sc", "import time; x = b'x' * 60_000_000; time.sleep(100)", memory_mb=20)
    assert "had asked for 20 MB" in shared.wait(job).why


def test_a_flood_keeps_its_beginning_and_end(shared):
    job = shared.shell("echo first; head -c 5000000 /dev/zero; echo last")
    assert shared.wait(job).state == "done"
    log = shared.log(job)
    assert (log[:6], log[-5:], "bytes left out" in log, len(log) < 200_000) == ("first\n", "last\n", True, True)


def test_functions_give_results_and_exceptions(shared):
    def invert(x):
        print("inverting")
        return 1 / x

    assert shared.values(shared.map(invert, range(1, 300))) == [1 / x for x in range(1, 300)]
    job = shared.call(invert, 0)
    with pytest.raises(ZeroDivisionError) as raised:
        shared.value(job)
    assert "in invert" in str(raised.value.__cause__)
    assert shared.log(job).startswith("inverting\nTraceback")
    assert shared.jobs.get(job).why == "raised ZeroDivisionError: division by zero"


def test_large_data_travels_both_ways(shared):
    job = shared.call(lambda data: data * 2, b"x" * 3_000_000)
    assert shared.value(job) == b"x" * 6_000_000
    assert shared.jobs.collect({job: 0}, 0)[0].value is None


def test_a_function_that_kills_its_process_fails_alone(shared):
    job = shared.map(lambda n: os._exit(9) if n == 3 else n, range(8))
    view = shared.wait(job)
    assert (view.tasks, view.why) == ({"done": 7, "failed": 1}, f"task {job}_3: its Python process exited with 9")


def test_a_warm_worker_sees_an_edited_module(shared, tmp_path):
    for answer in ("1", "22"):
        (tmp_path / "mine.py").write_text(f"def f(): return {answer}")
        job = shared.submit(function=b"cmine\nf\n.", import_path=(str(tmp_path),), nodes=("a",))
        assert shared.value(job) == int(answer)


def test_divisible_work(shared):
    assert sum(shared.values(shared.call(lambda units, k: k * sum(units), 3, units=10**5))) == 3 * sum(range(10**5))
    job = shared.shell("seq $WATTHERD_START $((WATTHERD_STOP - 1))", units=50)
    assert shared.wait(job).progress == 1
    assert "".join(shared.log(task.id) for task in shared.jobs.tasks(job)).split() == [str(n) for n in range(50)]


def test_a_slow_task_gives_back_those_sent_ahead_behind_it(shared):
    job = shared.shell("[ $WATTHERD_ARRAY_INDEX != 20 ] || sleep 1000", items=tuple(map(Item, range(60))), cores=2)
    until(lambda: shared.jobs.get(job).tasks == {"done": 59, "running": 1})
    assert shared.jobs.cancel(f"{job}_20", "ada").state == "cancelled"
    assert shared.wait(job).restarts == 0
