"""Decorators that compile kernels with numba on first use, for the host's processor."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import numba
import numpy as np
from llvmlite import binding
from numba.core.types.containers import Tuple

# The kernels allocate nothing, which lets them do without numba's reference counting.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_FOLDER = Path(__file__).parent
_SCALARS = {int: numba.int64, float: numba.float64, np.float32: numba.float32}

# A kernel's array is read-only and has one dimension, unless its annotation is wrapped in these.
T = TypeVar("T")
Out = Annotated[T, "writable"]
Matrix = Annotated[T, "matrix"]

# Decorates a function that only compiled code calls, and that is inlined there.
helper = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a function that Python calls. It is compiled for the types in its annotations.

    It releases the GIL. The machine code is cached on disk, except when running from a zip or with
    a read-only home.
    """

    @cache
    def compiled() -> Any:
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
        if _FOLDER.is_dir():
            function.__qualname__ = f"{function.__name__}_{_variant()}"
            with suppress(RuntimeError):
                dispatcher.enable_caching()
        parameters = signature(function).parameters.values()
        dispatcher.compile(tuple(_numba_type(each.annotation) for each in parameters))
        dispatcher.disable_compile()
        return dispatcher

    return lambda *arguments: compiled()(*arguments)


def _numba_type(annotation: Any) -> numba.types.Type:
    """Translates the annotation of a number, a C-contiguous array, or a tuple of those."""
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if get_origin(annotation) is tuple:
        return Tuple([_numba_type(each) for each in get_args(annotation)])
    element, *marks = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    while get_args(element):  # an array's dtype is its innermost argument
        element = get_args(element)[-1]
    dimensions, readonly = 2 if "matrix" in marks else 1, "writable" not in marks
    return numba.types.Array(numba.from_dtype(np.dtype(element)), dimensions, "C", readonly)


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
