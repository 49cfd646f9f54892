"""What both engines' queries for a page of jobs or tasks have in common."""

from collections.abc import Sequence

from wattherd_scheduler.api.jobs import ENDED, State

_MOST_ROWS = 10_000


def page_size(limit: int) -> int:
    return min(max(limit, 1), _MOST_ROWS)


def state_among(states: Sequence[State]) -> str:
    """An SQL condition. With no states, every row meets it."""
    known = [state for state in ("waiting", "running", *ENDED) if state in states]
    return f"state IN ({', '.join(map(repr, known))})" if states else "1"
