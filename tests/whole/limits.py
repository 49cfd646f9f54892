"""Holds the building's true draw against its limit, window by window."""

import itertools
from typing import NamedTuple

from tests.whole import machine, sites

LEARNT_TOLERANCE = 0.01
"""Without `office_max_watts` the reserve is a matter of odds, and a window may be over by this share."""
BOARD_TOLERANCE = 0.03
"""A board answers a jump after it has happened, so a window without the host may be over by this share."""
MOST_EXCUSED = 0.1 * 4 * machine.FULL_WATTS
"""A window counts as checked only if its excuses come to less than this: a tenth of what the nodes can draw."""


class Moment(NamedTuple):
    now: float
    jump: float
    """What the host's clock has gained."""
    watts: float
    nodes_watts: float
    limit: float
    excusable: float
    """Up to so many of the watts over the limit are excused."""
    hidden: float
    """The meter has left out so many watts."""
    has_host: bool


class Verdict(NamedTuple):
    over: float
    """The mean watts over the limit that nothing excuses."""
    excused: float


def judge(moments, tolerance):
    """Energy that was spent ahead when control was lost is excused too, since it could not be paid back."""
    limit = max(moment.limit for moment in moments)
    owed = debt = 0.0
    was_in_control = True
    for before, moment in zip([moments[0], *moments], moments, strict=False):
        is_in_control = moment.has_host and not moment.excusable and moment.jump == before.jump
        if was_in_control and not is_in_control:
            debt = max(debt, owed)
        was_in_control, over = is_in_control, moment.watts - min(moment.hidden, moment.nodes_watts) - limit
        owed += over - min(moment.excusable, max(0.0, over))
    if not all(moment.has_host for moment in moments):
        tolerance = BOARD_TOLERANCE
    over = (owed - debt - min(_spent_later(moments), max(0.0, owed - debt))) / len(moments)
    return Verdict(over - tolerance * limit, sum(moment.watts for moment in moments) / len(moments) - limit - over)


def _spent_later(moments):
    """Energy that the meter hid beyond the nodes' draw of that moment, and that they drew later in the window."""
    saved = spent = 0.0
    for moment in moments:
        saved += moment.hidden - moment.nodes_watts
        spent += max(0.0, moment.nodes_watts - moment.hidden + min(0.0, saved))
        saved = max(0.0, saved)
    return spent


def windows(moments, kind, step):
    """For each window's length of the run, the spans that end in it and that the limit is on.

    Windows on the clock follow the host's. One that a jump of that clock has made longer or shorter has no span.
    """
    sample, whole = round(sites.SAMPLE_SECONDS / step), round(sites.WINDOW_SECONDS / step)
    length = sample if kind == "breaker" else whole
    phases = [(moment.now + moment.jump * (kind == "aligned")) % sites.WINDOW_SECONDS for moment in moments]
    starts = [n for n in range(1, len(moments)) if phases[n] < min(phases[n - 1], sites.WINDOW_SECONDS / 2)]
    for start, end in itertools.pairwise(starts):
        if kind == "aligned":
            yield [moments[start:end]] * (phases[start:end] == [n * step for n in range(whole)])
        else:
            yield [moments[n - length : n] for n in range(start + sample, end + 1, sample) if n >= length]
