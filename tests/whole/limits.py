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
    wall: float
    watts: float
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
    for moment in moments:
        is_in_control = moment.has_host and not moment.excusable
        if was_in_control and not is_in_control:
            debt = max(debt, owed)
        was_in_control, over = is_in_control, moment.watts - moment.hidden - limit
        owed += over - min(moment.excusable, max(0.0, over))
    if not all(moment.has_host for moment in moments):
        tolerance = BOARD_TOLERANCE
    over = (owed - debt) / len(moments)
    return Verdict(over - tolerance * limit, sum(moment.watts for moment in moments) / len(moments) - limit - over)


def windows(moments, kind, step):
    """For each stretch of a window's length on the clock, the spans that end in it and that the limit is on.

    A span that a jump of the clock or an end of the run has cut is left out.
    """
    sample, whole = round(sites.SAMPLE_SECONDS / step), round(sites.WINDOW_SECONDS / step)
    length = sample if kind == "breaker" else whole
    stretches = itertools.groupby(range(len(moments)), lambda n: moments[n].wall // sites.WINDOW_SECONDS)
    for stretch in [list(numbers) for _, numbers in stretches][1:-1]:
        ends = stretch[-1:] * (len(stretch) == whole) if kind == "aligned" else stretch[sample - 1 :: sample]
        spans = [moments[end + 1 - length : end + 1] for end in ends if end + 1 >= length]
        yield [span for span in spans if span[-1].wall - span[0].wall == (length - 1) * step]
