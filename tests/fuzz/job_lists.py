"""The job logs that a report may be given."""

import math

from wattherd.errors import UserError
from wattherd.report.job_list import parse_jobs

SAMPLES = [
    b"; UnixStartTime: 843480031\n; TimeZoneString: Europe/Stockholm\n"
    b"1 0 964 97 4 -1 -1 4 210 -1 1 1 1 -1 -1 -1 -1 -1\n2 327 1 9382 -1 -1 -1 80 14400 -1 1 2 2 -1 -1 -1 -1 -1\n"
]


def check(data):
    try:
        found = parse_jobs(data, "jobs")
    except UserError:
        return False
    assert all(math.isfinite(number) for job in found.jobs for number in job if number is not None)
    return True
