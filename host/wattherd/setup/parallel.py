"""Does one step on many machines side by side, and keeps what went wrong with each."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from wattherd_scheduler.system.errors import NodeError

MAX_THREADS = 16
Subject = TypeVar("Subject")
Result = TypeVar("Result")


def on_each(
    subjects: Mapping[str, Subject], step: Callable[[Subject], Result], errors: dict[str, Exception]
) -> dict[str, Result]:
    """Return the step's result by each machine's name. Where it fails, the error goes into `errors` instead."""
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        futures = {name: pool.submit(step, subject) for name, subject in subjects.items()}
    results = {}
    for name, future in futures.items():
        try:
            results[name] = future.result()
        except (OSError, NodeError) as error:
            errors[name] = error
    return results
