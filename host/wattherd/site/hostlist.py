"""The site file names its nodes in Slurm's host-list syntax."""

from wattherd_scheduler.util.hostlist import MAX_NAMES, NAME, NAME_RULE, expand

__all__ = ["MAX_NAMES", "NAME", "NAME_RULE", "expand"]
