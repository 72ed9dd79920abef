"""Writes that are whole or absent, whatever stops the process, and the keys that name them."""

import hashlib
import json
import math
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from filelock import FileLock
from numpy.lib import format as npy
from PIL import Image
from pydantic_core import to_jsonable_python

from tfp_robust.core.arrays import Array, Lazy, batches, spill
from tfp_robust.errors import InputError


def _described(part: object) -> object:
    if is_dataclass(part):
        return [type(part).__qualname__, {field.name: getattr(part, field.name) for field in fields(part)}]
    return to_jsonable_python(part)


def digest(*parts: object) -> str:
    """A short hash of numbers, strings and settings, each with its class, that is the same on every machine."""
    return hashlib.sha256(json.dumps(parts, default=_described, sort_keys=True).encode()).hexdigest()[:16]


def _pieces(array: Array) -> Iterator[bytes]:
    return (array[rows].tobytes() for rows in (batches(array) if isinstance(array, Lazy) else [slice(None)]))


def digest_arrays(*arrays: Array) -> str:
    hashes = []
    for array in arrays:
        running = hashlib.sha256()
        for piece in _pieces(array):
            running.update(piece)
        hashes.append((array.shape, running.hexdigest()))
    return digest(hashes)


def digest_files(path: Path) -> str:
    """A hash of a file's bytes, or of all files in a folder."""
    hashes = []
    for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        with file.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest(hashes)


def digest_source() -> str:
    """A hash of this library's code."""
    return digest([file.read_text("utf-8") for file in sorted(Path(__file__).parent.rglob("[!.]*.py"))])


def derive_seed(*parts: object) -> int:
    """A 31-bit seed for one purpose, unrelated to the seed for any other."""
    return int(digest(*parts), 16) % 2**31


def locked(path: Path) -> FileLock:
    """The lock that a process holds while it makes `path`. It dies with the process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_for(path: Path) -> Iterator[Path]:
    """A free path beside `path`, cleared of what a killed run left there, and again afterwards."""
    scratch = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(scratch)
    try:
        yield scratch
    except OSError as error:
        if error.errno and not error.filename:  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        _remove(scratch)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a new folder, and move it to `path` once it is on disk."""
    with scratch_for(path) as scratch:
        yield scratch
        for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
        scratch.replace(path)


def write_json(path: Path, value: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(to_jsonable_python(value), indent=1) + "\n", encoding="utf-8")


def write_sheet(record: Path, strips: Iterable[np.ndarray]) -> None:
    """A PNG beside `record`, with a row for each of the `strips`: equally many RGB images in [0, 1]."""
    sheet = np.rint(255 * np.vstack([np.hstack(list(strip)) for strip in strips])).astype(np.uint8)
    with atomic(record.with_suffix(".png")) as scratch:
        Image.fromarray(sheet).save(scratch, "PNG")


def read_sheet(record: Path, strips: int, columns: int) -> np.ndarray:
    """uint8 `[strips, columns, height, width, 3]`."""
    with Image.open(record.with_suffix(".png")) as image:
        return np.asarray(image).reshape(strips, image.height // strips, columns, -1, 3).swapaxes(1, 2)


def check_format(path: Path, found: object, version: int) -> None:
    if found != version:
        raise InputError(f"{path} has format {found!r} and this release reads format {version}: upgrade tfp_robust")


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Read one of our own JSON files, whose `format` must be `version`."""
    try:
        value = json.loads(path.read_bytes())
        found = value["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or was not written by tfp_robust ({error})") from None
    check_format(path, found, version)
    return value


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    """The file that `np.savez` writes, without holding a lazy array whole."""
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                if isinstance(array, Lazy):
                    header = npy.header_data_from_array_1_0(array[:0]) | {"shape": array.shape}
                    npy.write_array_header_1_0(stream, header)
                    stream.writelines(_pieces(array))
                else:
                    npy.write_array(stream, np.asarray(array), allow_pickle=False)


def _parts(stream: IO[bytes]) -> Iterator[np.ndarray]:
    npy.read_magic(stream)
    shape, by_column, dtype = npy.read_array_header_1_0(stream)
    if by_column:
        raise ValueError
    for _ in range(shape[0]):
        yield np.frombuffer(stream.read(math.prod(shape[1:]) * dtype.itemsize), dtype).reshape(1, *shape[1:])


def read_arrays(path: Path, *, lazy: str | None = None) -> dict[str, Any]:
    """The arrays of an `.npz` file. The one called `lazy` is not held in memory."""
    arrays: dict[str, Any] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.namelist():
                name = entry.removesuffix(".npy")
                with archive.open(entry) as stream:
                    arrays[name] = spill(_parts(stream)) if name == lazy else npy.read_array(stream, allow_pickle=False)
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged: it is not an archive of plain arrays") from None
    return arrays
