"""A back end for joblib that runs its calls on the cluster. Importing this module registers it as "wattherd"."""

import operator
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import joblib

from wattherd.executor import Executor

__all__ = ["Backend"]
ALL_JOBS = 256
"""What `n_jobs=-1` stands for. The host decides how many of these calls run at once."""


class Backend(joblib.ParallelBackendBase):  # type: ignore[misc]
    """Takes the keywords of `wattherd.Executor`, through `joblib.parallel_config("wattherd", ...)`."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._options = {"name": "joblib", **options}
        self._executor: Executor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        return ALL_JOBS if n_jobs is None or n_jobs < 0 else n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        self._executor = self._executor or Executor(**self._options)
        future = self._executor.submit(operator.call, func)  # calls of one function travel as one array
        if callback:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def terminate(self) -> None:
        """Cancel what has not ended. The next call gets a new Executor."""
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown(wait=False, cancel_futures=True)

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.terminate()


joblib.register_parallel_backend("wattherd", Backend)
