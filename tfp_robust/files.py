"""Writes that are whole or absent, whatever stops the process, and the keys that name them."""

import errno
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
    """A short hash of the arrays' shapes and bytes. A lazy array hashes like the same one in memory."""
    hashes = []
    for array in arrays:
        running = hashlib.sha256()
        for piece in _pieces(array):
            running.update(piece)
        hashes.append((array.shape, running.hexdigest()))
    return digest(hashes)


def _digest_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest_files(path: Path) -> str:
    """A hash of a file's bytes, or of the names and bytes of all files in a folder. Links are followed."""
    if path.is_file():
        return digest([_digest_file(path)])
    hashes = {}
    for place, folders, names in os.walk(path, followlinks=True):
        above = {folder.resolve() for folder in [Path(place), *Path(place).parents]}
        folders[:] = [name for name in folders if Path(place, name).resolve() not in above]  # a link may lead back up
        for file in filter(Path.is_file, (Path(place, name) for name in names)):
            hashes[file.relative_to(path).as_posix()] = _digest_file(file)
    return digest(hashes)


def digest_source() -> str:
    """A hash of this library's code."""
    return digest([file.read_text("utf-8") for file in sorted(Path(__file__).parent.rglob("[!.]*.py"))])


def derive_seed(*parts: object) -> int:
    """A 31-bit seed for one purpose, unrelated to the seed for any other."""
    return int(digest(*parts), 16) % 2**31


class _KernelLock(FileLock):
    """Says in one line that a file system has no `flock`."""

    def acquire(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().acquire(*arguments, **options)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise InputError(
                f"the file system of {Path(self.lock_file).parent} cannot lock files: mount it with flock, "
                "or choose another with --out or, for the cache, TFP_ROBUST_CACHE"
            ) from None


def locked(path: Path) -> FileLock:
    """The lock that a process holds while it makes `path`. The kernel frees it when the process ends, in any way."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _KernelLock(path.with_name(f".{path.name}.lock"), fallback_to_soft=False)  # a soft lock outlives a kill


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
    """Write `value`, which may hold dataclasses and paths, whole or not at all."""
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(to_jsonable_python(value), indent=1) + "\n", encoding="utf-8")


def write_sheet(record: Path, strips: Iterable[np.ndarray]) -> None:
    """A PNG beside `record`, with a row for each of the `strips`: equally many RGB images in [0, 1]."""
    sheet = np.rint(255 * np.vstack([np.hstack(list(strip)) for strip in strips])).astype(np.uint8)
    with atomic(record.with_suffix(".png")) as scratch:
        Image.fromarray(sheet).save(scratch, "PNG")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Each parser fails in its own ways on a damaged file, and few of them name it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.filename):
            raise
        raise InputError(f"{path} is damaged or was not written by tfp_robust ({error})") from None


def read_sheet(record: Path, strips: int, columns: int) -> np.ndarray:
    """The images that `write_sheet` put beside `record`, as uint8 `[strips, columns, height, width, 3]`."""
    path = record.with_suffix(".png")
    with _reading(path):
        with Image.open(path, formats=["PNG"]) as image:
            image.verify()  # decoding ignores the checksums
        with Image.open(path) as image:
            shape = strips, image.height // strips, columns, image.width // columns, 3
            return np.asarray(image.convert("RGB")).reshape(shape).swapaxes(1, 2)


def check_format(path: Path, found: object, version: int) -> None:
    """Refuse the file at `path` unless the format `found` in it is `version`."""
    if found != version:
        raise InputError(f"{path} has format {found!r} and this release reads format {version}: upgrade tfp_robust")


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Read one of our own JSON files, whose `format` must be `version`."""
    with _reading(path):
        value = json.loads(path.read_bytes())
        found = value["format"]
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
        raise ValueError("an array is stored by column")
    for _ in range(shape[0]):
        yield np.frombuffer(stream.read(math.prod(shape[1:]) * dtype.itemsize), dtype).reshape(1, *shape[1:])


def read_arrays(path: Path, *, lazy: str | None = None) -> dict[str, Any]:
    """The arrays of an `.npz` file. The one called `lazy` is not held in memory."""
    arrays: dict[str, Any] = {}
    with _reading(path), zipfile.ZipFile(path) as archive:
        for entry in archive.namelist():
            name = entry.removesuffix(".npy")
            with archive.open(entry) as stream:
                arrays[name] = spill(_parts(stream)) if name == lazy else npy.read_array(stream, allow_pickle=False)
                if stream.read(1):  # the checksum is compared only at the end
                    raise ValueError(f"{name} is longer than its header says")
    return arrays
