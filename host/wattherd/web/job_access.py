"""Who owns a job, and how much of it others see."""

from wattherd.jobs.names import public_name
from wattherd.web.auth.accounts import User
from wattherd_scheduler.api.jobs import JobView

PUBLIC_OPTIONAL_FIELDS = ("cost_usd", "saved_usd", "tier", "estimated_start", "estimated_end", "peers", "cause")
_HIDDEN = {name: value for name, value in JobView._field_defaults.items() if name not in PUBLIC_OPTIONAL_FIELDS}
"""A field that is added to `JobView` is private until it is listed above."""


def owns(user: User, job: JobView) -> bool:
    """Say whether the job is this user's, and not that of an earlier user of the same name."""
    return job.owner == user.name and job.submitted >= user.since


def may_manage(user: User, job: JobView) -> bool:
    """Say whether the user may read the job's output, and cancel it."""
    return user.may("manager") or (user.may("user") and owns(user, job))


def sees_whole(user: User, job: JobView) -> bool:
    """Say whether the user may see the job's command, files and reasons."""
    return owns(user, job) or user.may("manager")


def as_seen_by(user: User, job: JobView) -> JobView:
    """Return the job whole for its owner and for managers. Others get nothing that could quote its command or files."""
    if sees_whole(user, job):
        return job
    return job._replace(name=public_name(job.name, job.command), command=(), notes=(), why="", **_HIDDEN)
