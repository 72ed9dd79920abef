"""The files of a folder or zip archive, seen alike."""

import os
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from tfp_robust.errors import InputError

IMAGE_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
MAX_FILE_BYTES = 2**29


@dataclass(frozen=True, slots=True)
class File:
    """A file of a source, not yet read."""

    path: PurePosixPath  # inside the source
    origin: str  # the whole path, for messages
    size: int
    reader: Callable[[], bytes]

    @property
    def is_image(self) -> bool:
        """Whether its name ends like that of an image that can be decoded."""
        return self.path.suffix.lower() in IMAGE_SUFFIXES

    def read(self) -> bytes:
        """All its bytes."""
        if self.size > MAX_FILE_BYTES:
            raise InputError(f"{self.origin} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for one file")
        try:
            return self.reader()
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"cannot read {self.origin}: {error}") from None


def list_files(source: Path) -> list[File]:
    """The files in a folder or zip, in order of name, without hidden and system files. Any other file lists itself."""
    return sorted((entry for entry in _entries(source) if isinstance(entry, File)), key=lambda file: file.path.parts)


def list_folders(source: Path) -> set[PurePosixPath]:
    """The folders at every depth of a folder or zip, even empty ones, without hidden and system folders."""
    return {entry for entry in _entries(source) if isinstance(entry, PurePosixPath)}


def wrapping_folders(paths: Sequence[PurePosixPath]) -> PurePosixPath:
    """The start that all `paths` share, such as the folder that a zip tool puts around everything."""
    return PurePosixPath(posixpath.commonpath(paths))


def _entries(source: Path) -> Iterable[File | PurePosixPath]:
    if source.is_dir():
        return _walk(source, PurePosixPath(), frozenset())
    if not source.exists():
        raise InputError(f"{source} does not exist")
    if source.suffix.lower() == ".zip":
        return _unzip(source)
    return [File(PurePosixPath(source.name), str(source), source.stat().st_size, source.read_bytes)]


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FILES


def _read(path: str) -> bytes:
    return Path(path).read_bytes()


def _walk(folder: Path, inside: PurePosixPath, ancestors: frozenset[Path]) -> Iterator[File | PurePosixPath]:
    if folder.resolve() in ancestors:  # a link that leads back up
        return
    yield inside
    for entry in os.scandir(folder):
        if _is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), inside / entry.name, ancestors | {folder.resolve()})
        else:
            yield File(inside / entry.name, entry.path, entry.stat().st_size, partial(_read, entry.path))


def _unzip(source: Path) -> Iterator[File | PurePosixPath]:
    try:
        archive = zipfile.ZipFile(source)
    except zipfile.BadZipFile:
        raise InputError(f"{source} is not a whole zip archive") from None
    for entry in archive.infolist():
        name = entry.filename.replace("\\", "/")
        path = PurePosixPath(name.lstrip("/"))
        # An archive need not list a folder that has something in it.
        yield from (folder for folder in path.parents if not any(map(_is_clutter, folder.parts)))
        if any(map(_is_clutter, path.parts)):
            continue
        if name.endswith("/"):
            yield path
        else:
            yield File(path, f"{source}/{path}", entry.file_size, partial(archive.read, entry))
