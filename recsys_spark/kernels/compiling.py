"""Decorators that compile kernels with numba on first use, for the host's processor."""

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

# Decorates a function that only compiled code calls, and that is inlined there.
helper = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(*argument_types: numba.types.Type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a function that Python calls with these argument types. It releases the GIL.

    The machine code is cached on disk, except when running from a zip or with a read-only home.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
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
    """Returns a hash of the processor's features and the kernels' source, to name cache files.

    numba's own cache misses edits to helpers in other files, and can mix up two variants that are
    saved at the same moment.
    """
    digest = hashlib.sha256(binding.get_host_cpu_features().flatten().encode())
    digest.update(f"{numba.config.CPU_NAME} {numba.config.CPU_FEATURES}".encode())
    for file in sorted(_FOLDER.glob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def reads(element: numba.types.Type, dimensions: int = 1) -> numba.types.Array:
    """Returns the numba type of a read-only C-contiguous array."""
    return numba.types.Array(element, dimensions, "C", readonly=True)


def writes(element: numba.types.Type, dimensions: int = 1) -> numba.types.Array:
    """Returns the numba type of a writable C-contiguous array."""
    return numba.types.Array(element, dimensions, "C")
