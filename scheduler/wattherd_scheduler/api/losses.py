"""What both engines say of tasks that lose their work at stops."""

from collections.abc import Sequence

from wattherd_scheduler.util.text import some

STUCK_LOSSES = 3
"""A task that has lost its work at so many stops in a row is taken to need its owner."""
_LOSS_SECONDS = 3600.0
_MAX_NAMED = 5


def repeat_cost(losses: int) -> float:
    """Return the seconds to add to the cost of stopping a task after so many losses, so that its node goes last."""
    return _LOSS_SECONDS * max(0, losses - 1)


def cure_for_loss(is_command: bool, is_movable: bool) -> str:
    """Return what the owner of a task that has lost work at a stop can do about it."""
    if not is_command:
        cure = "have it yield more often" if is_movable else "make the function a generator that yields its state"
        return f"To keep its work, {cure}."
    if is_movable:
        return "It did not save in the time that the stop allowed: save less, or ask for notice with --signal TERM@120."
    return (
        "To keep its work, submit it with --resumes if it goes on from its own files, or with --checkpoint and have it "
        "save into $WATTHERD_CHECKPOINT_DIR on SIGUSR1."
    )


def stuck_alarms(ids: Sequence[str]) -> dict[str, str]:
    """Return the alarm for the tasks that keep losing their work, if there are any."""
    if not ids:
        return {}
    what = f"Work was lost at {STUCK_LOSSES} or more stops in a row, with no progress, by job {some(ids, _MAX_NAMED)}"
    return {"lost_work": f"{what}. `wattherd jobs {ids[0]}` tells its owner the cure."}
