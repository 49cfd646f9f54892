"""The `detail` of a change of duty, such as "pc01, pc02 to 40%; pc[03-12] to 75%": how it is written and searched."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from wattherd.common.formatting import count
from wattherd_scheduler.util import hostlist

MAX_GROUPS = 4
MAX_LISTED_NAMES = 4
MAX_HOST_LIST = 200
_PERCENTS = re.compile(r" to [^;]*(?:; )?")


def describe_duties(percents: Mapping[str, int]) -> str:
    """Return the nodes' new duties in words."""
    groups = defaultdict(list)
    for name, percent in percents.items():
        groups[percent].append(name)
    if len(groups) > MAX_GROUPS:
        return f"{_names(list(percents))} to between {min(groups)}% and {max(groups)}%"
    return "; ".join(f"{_names(names)} to {percent}%" for percent, names in sorted(groups.items()))


def _names(names: Sequence[str]) -> str:
    if len(names) <= MAX_LISTED_NAMES:
        return ", ".join(names)
    return short if len(short := hostlist.compress(names)) <= MAX_HOST_LIST else count(len(names), "node")


def may_concern(detail: str, nodes: Set[str]) -> bool:
    """Say whether the change may be of one of these nodes. One that only counts its nodes may be of any."""
    named = map(_expanded, filter(None, _PERCENTS.split(detail)))
    return any(names is None or not names.isdisjoint(nodes) for names in named)


@functools.lru_cache(maxsize=256)
def _expanded(host_list: str) -> frozenset[str] | None:
    try:
        return frozenset(hostlist.expand(host_list))
    except ValueError:
        return None
