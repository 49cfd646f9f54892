"""Job lists."""

import gzip

import pytest

from tests.helpers import SHARED
from tests.report.study import JOBS
from tests.tariffs.lab import BERLIN, HOUR, MONDAY
from wattherd.errors import UserError
from wattherd.report.job_list import ListedJob, parse_jobs, read_jobs

SAVED = {
    "plain": JOBS.encode(),
    "notepad": JOBS.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": JOBS.replace(" ", "\t").encode("utf-16"),
    "commas": JOBS.replace(" ", ",").encode(),
    "gzip": gzip.compress(JOBS.encode(), mtime=0),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_jobs(way):
    read = parse_jobs(SAVED[way], "jobs")
    assert (read.jobs, read.skipped) == ([ListedJob(0, 1800, 8), ListedJob(7200, 600, 4)], 1)


def test_jobs_keep_their_time_of_day_and_may_have_deadlines():
    header = "; UnixStartTime: 3600\n; TimeZoneString: Asia/Tokyo\n"
    first = parse_jobs((header + JOBS).encode(), "jobs", 2, HOUR).placed(MONDAY, BERLIN)[0]
    assert first == ListedJob(MONDAY + 10 * HOUR, 1800, 16, MONDAY + 11.5 * HOUR)


@pytest.mark.parametrize(
    "data", [b"", b"; only\n", b"1 2 3\n", b"1 0 0 nan 1 1 1 1", b"1 0 0 1e99 1 1 1 1", SAVED["gzip"][:20]]
)
def test_what_is_no_job_list_is_refused(data):
    with pytest.raises(UserError, match=r"^jobs:"):
        parse_jobs(data, "jobs")


@pytest.mark.shared
def test_a_real_log():
    read = read_jobs(SHARED / "data" / "jobs" / "kth-sp2-first-5000.swf")
    assert (len(read.jobs) + read.skipped, read.jobs[0]) == (5000, ListedJob(0, 3477, 4))


@pytest.mark.parametrize("seconds", ["1800,5", "1,800"])
def test_a_comma_within_a_number_shifts_no_field(seconds):
    with pytest.raises(UserError, match=r"jobs:1: .* such as 1234\.5"):
        parse_jobs(f"1\t0\t5\t{seconds}\t8\t-1\t-1\t8\t-1".encode(), "jobs")
