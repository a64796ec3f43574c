"""Arrays that processes on one machine share through memory-mapped files.

Spark copies an array several times on its way between Python, the JVM and the driver, which at
every half-step costs as much as the arithmetic. A mapped array is pickled as its file's name, so
blocks and exchanges work as they do on a cluster, but Spark moves only the names.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, SupportsIndex
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ArrayFolder:
    """A folder of memory-mapped arrays that are removed together."""

    path: Path | None  # None if tasks may run on other machines; `put` then changes nothing

    def new_child(self) -> "ArrayFolder":
        return ArrayFolder(self.path and self.path / uuid4().hex)

    def put(self, array: Any) -> NDArray[Any]:
        """Returns a read-only mapped copy, which is cheap to pickle until the folder is removed."""
        if self.path is None:
            return array
        self.path.mkdir(parents=True, exist_ok=True)
        file = self.path / f"{uuid4().hex}.npy"
        np.save(file, array)
        return _open(file)

    def remove(self) -> None:
        if self.path:
            shutil.rmtree(self.path, ignore_errors=True)


class _Mapped(np.ndarray):
    file: Path | None = None  # views and results of arithmetic keep this default

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (_open, (self.file,)) if self.file else np.asarray(self).__reduce_ex__(protocol)


def _open(file: Path) -> _Mapped:
    array = np.load(file, mmap_mode="r").view(_Mapped)
    array.file = file
    return array
