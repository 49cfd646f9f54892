"""The host: site file, control, meters, store, web page and command line."""

from typing import TYPE_CHECKING

from wattherd.errors import UserError

if TYPE_CHECKING:
    from wattherd.executor import Executor, JobFuture, TaskFailed

__all__ = ["Executor", "JobFuture", "TaskFailed", "UserError"]
__version__ = "0.1.0"


def __getattr__(name: str) -> object:
    """Import the Executor on first use, so that commands start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'wattherd' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("wattherd.executor"), name)
