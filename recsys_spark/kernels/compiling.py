"""How kernels are compiled: on first use, for the processor that they run on."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

# The kernels allocate nothing, which lets them do without numba's reference counting.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_FOLDER = Path(__file__).parent

helper = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(*argument_types: Any) -> Callable[[Any], Callable[..., Any]]:
    """A function that Python calls, and that releases the GIL.

    It is cached on disk where that is possible, which from a zip or with a read-only home it isn't.
    """

    def decorate(function: Any) -> Callable[..., Any]:
        @cache
        def compiled() -> Any:
            dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
            if _FOLDER.is_dir():
                function.__qualname__ = f"{function.__name__}_{_variant()}"
                with suppress(RuntimeError):
                    dispatcher.enable_caching()
            dispatcher.compile(argument_types)
            dispatcher.disable_compile()
            return dispatcher

        return lambda *arguments: compiled()(*arguments)

    return decorate


def _variant() -> str:
    """Names a cache file of its own for each processor and each state of the code.

    numba alone misses edits to helpers in other files, and can mix up two variants that are saved
    at the same moment.
    """
    digest = hashlib.sha256(binding.get_host_cpu_features().flatten().encode())
    digest.update(f"{numba.config.CPU_NAME} {numba.config.CPU_FEATURES}".encode())
    for file in sorted(_FOLDER.glob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def reads(element: Any, dimensions: int = 1) -> Any:
    return numba.types.Array(element, dimensions, "C", readonly=True)


def writes(element: Any, dimensions: int = 1) -> Any:
    return numba.types.Array(element, dimensions, "C")
