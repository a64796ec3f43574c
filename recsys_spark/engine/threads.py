"""How many threads the kernels may use in the running task."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

_in_process = ContextVar("threads", default=1)


def task_threads() -> int:
    """Returns one for each CPU that Spark gave the task, or the in-process engine's number."""
    contexts = sys.modules.get("pyspark.taskcontext")  # every Spark worker has imported it
    task = contexts.TaskContext.get() if contexts else None
    return max(1, int(task.cpus())) if task else _in_process.get()


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Gives the kernels so many threads. Each of them calls BLAS, which therefore gets one."""
    token = _in_process.set(threads)
    try:
        with _thread_pools(len(sys.modules)).limit(limits=1):
            yield
    finally:
        _in_process.reset(token)


@lru_cache(maxsize=1)
def _thread_pools(_modules: int) -> Any:
    """Finding the libraries' pools is slow, so it is repeated only after an import."""
    import scipy.linalg  # noqa: F401  (it loads the BLAS that numba calls)
    from threadpoolctl import ThreadpoolController  # executors need not have it

    return ThreadpoolController()
