"""Finds jobs by more than the engines' own filters, by reading the queue page by page."""

from collections.abc import Sequence
from typing import NamedTuple

from wattherd.web.auth.accounts import User
from wattherd.web.job_access import as_seen_by, owns
from wattherd_scheduler.api.jobs import Jobs, JobView, State

PAGE_JOBS = 500
MAX_SCANNED_JOBS = 20_000
MAY_HAVE_FAILURES: tuple[State, ...] = ("waiting", "running", "failed", "cancelled")


class JobFilter(NamedTuple):
    """What a job must be like to be listed."""

    owner: str | None = None
    states: Sequence[State] = ()
    mine: bool = False
    with_failures: bool = False
    """Whether to keep only jobs that have failed, or have a task that has."""
    words: Sequence[str] = ()
    """Each must occur in the id, name, owner, node or command, as far as the user may see them."""

    def matches(self, user: User, job: JobView) -> bool:
        if self.mine and not owns(user, job):
            return False
        if self.with_failures and job.state != "failed" and not (job.tasks or {}).get("failed"):
            return False
        text = "\n".join([job.name, job.owner, job.node or "", *job.peers, *job.command]).casefold()
        return all(word.partition("_")[0] == job.id or word.casefold() in text for word in self.words)


class FoundJobs(NamedTuple):
    """The jobs that matched, the newest first."""

    jobs: list[JobView]
    searched_to: str | None = None
    """If a search gave up before the oldest job, the id to give as `before` to go on."""


def find_jobs(queue: Jobs, user: User, wanted: JobFilter, before: str | None, limit: int) -> FoundJobs:
    """Return the newest jobs that match, as the user may see them."""
    owner = user.name if wanted.mine else wanted.owner
    states = wanted.states or (MAY_HAVE_FAILURES if wanted.with_failures else ())
    is_search = bool(wanted.words or wanted.with_failures)
    page_jobs = PAGE_JOBS if is_search else limit
    found: list[JobView] = []
    for _ in range(MAX_SCANNED_JOBS // PAGE_JOBS):
        page = [as_seen_by(user, job) for job in queue.find(owner, states, before, page_jobs)]
        found += [job for job in page if wanted.matches(user, job)]
        if not is_search or len(found) >= limit or len(page) < page_jobs:
            return FoundJobs(found[:limit])
        before = page[-1].id
    return FoundJobs(found, before)
