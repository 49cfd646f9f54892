"""The ids of jobs and tasks, on both engines."""

import re

from wattherd_scheduler.api.jobs import NoSuchJob

NO_INDEX = -1
"""The number of the task of a job that has just one."""
_ID = re.compile(r"([1-9][0-9]{0,17})(?:_(0|[1-9][0-9]{0,17}))?")


def task_id(job: int, number: int) -> str:
    return str(job) if number == NO_INDEX else f"{job}_{number}"


def no_such_job(id: str) -> NoSuchJob:
    return NoSuchJob(f"there is no job {id[:40]!r}; `wattherd jobs` lists the ids, such as 12 or 12_3")


def parse_id(id: str) -> tuple[int, int]:
    """The job's number and the task's."""
    if match := _ID.fullmatch(id):
        return int(match[1]), int(match[2]) if match[2] else NO_INDEX
    raise no_such_job(id)
