"""Sleep injection: hold whole process trees at a duty. Linux, Python 3.8 or later, the standard library only."""

from wattherd_scheduler.throttle.throttle import MECHANISMS, Throttle, ThrottleError
from wattherd_scheduler.throttle.tree import Tree

__all__ = ["MECHANISMS", "Throttle", "ThrottleError", "Tree"]
