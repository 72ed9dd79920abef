"""Writes that are whole or absent, whatever stops the process, and the keys that name them."""

import hashlib
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from pydantic_core import to_jsonable_python

from tfp_robust.errors import InputError


def digest(*parts: object) -> str:
    """A short hash of settings, numbers and strings that is the same on every machine."""
    return hashlib.sha256(json.dumps(to_jsonable_python(parts), sort_keys=True).encode()).hexdigest()[:16]


def digest_arrays(*arrays: np.ndarray) -> str:
    return digest([(array.shape, hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()) for array in arrays])


def digest_files(path: Path) -> str:
    """A hash of a file's bytes, or of all files in a folder."""
    hashes = []
    for file in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        with file.open("rb") as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return digest(hashes)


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
    with atomic(path) as scratch, scratch.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as stream:
            return dict(np.load(stream, allow_pickle=False))
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path} is damaged: it is not an archive of plain arrays") from None
