"""Arrays that are read a batch at a time, so that memory does not grow with the number of images."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np

from tfp_robust.core.cache import cache_folder, writing_to_cache

IN_MEMORY = 2**23
"""Bytes up to which a spilled array needs no file."""


@dataclass(frozen=True)
class Lazy:
    """Indexing it with a slice, a mask or row numbers gives a NumPy array. `np.asarray` reads it whole.

    Several threads may call `read` at once.
    """

    read: Callable[[np.ndarray], np.ndarray]  # from row numbers
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        if isinstance(rows, slice):
            return self.read(np.arange(*rows.indices(self.length)))
        return self.read(np.flatnonzero(rows) if rows.dtype == bool else rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """As a NumPy array's, without reading a row."""
        return self.length, *self[:0].shape[1:]

    @property
    def dtype(self) -> np.dtype:
        """As a NumPy array's, without reading a row."""
        return self[:0].dtype


Array = np.ndarray | Lazy


def batches(images: Array) -> list[slice]:
    """Passes of 256 images, or of fewer if they are larger than 32x32.

    The images of a pass share weight draws, so its size is part of the method and not a setting.
    """
    size = min(max(256 * 32 * 32 // math.prod(images.shape[1:3]), 1), 256)
    return [slice(start, min(start + size, len(images))) for start in range(0, len(images), size)]


def take(array: Array, rows: np.ndarray) -> Lazy:
    """`array[rows]`, not yet read."""
    chosen = np.flatnonzero(rows) if rows.dtype == bool else rows
    return Lazy(lambda rows: array[chosen[rows]], len(chosen))


def by_batch(function: Callable[..., Any], *arrays: Array) -> np.ndarray:
    """What `function` gives for each row of the `arrays`."""
    return np.concatenate([function(*(array[rows] for array in arrays)) for rows in batches(arrays[0])])


def collect(parts: Iterable[np.ndarray], *, like: Array) -> Any:
    """The `parts` end to end, in memory if `like` is."""
    return spill(parts) if isinstance(like, Lazy) else np.concatenate(list(parts))


def spill(parts: Iterable[np.ndarray]) -> Lazy:
    """The `parts` end to end, in a temporary file that goes with the result or with the process."""
    folder = cache_folder()  # the system's temporary folder often lies in memory
    with writing_to_cache():
        folder.mkdir(parents=True, exist_ok=True)
    stream, length, none = tempfile.SpooledTemporaryFile(IN_MEMORY, dir=str(folder)), 0, np.empty(0)  # noqa: SIM115
    position = Lock()  # threads share the stream

    def read(rows: np.ndarray) -> np.ndarray:
        found = np.empty((len(rows), *none.shape[1:]), none.dtype)
        for index, row in enumerate(rows.tolist()):
            into = found[index : index + 1]
            with position:
                stream.seek(range(length)[row] * into.nbytes)
                stream.readinto(into.data)
        return found

    def close() -> None:
        with suppress(OSError):  # on a full disk, closing tries the failed write again
            stream.close()

    weakref.finalize(read, close)
    for part in parts:
        length, none = length + len(part), part[:0].copy()
        with writing_to_cache():
            stream.write(part.tobytes())
            stream.flush()
    return Lazy(read, length)
