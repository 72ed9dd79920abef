"""The files of a folder or zip archive, seen alike."""

import io
import os
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from PIL import Image, ImageFile

from tfp_robust.errors import InputError

IMAGE_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
MAX_FILE_BYTES = 2**29
UTF8_FLAG = 0x800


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


@contextmanager
def opened(file: File) -> Iterator[ImageFile.ImageFile]:
    """The image in `file`, with only its header decoded. A failure to decode it in this block names the file."""
    content = file.read()
    try:
        yield Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(f"{file.origin} is damaged, or is not an image of a kind that can be read") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow fails in a different way for each kind of damage
        raise InputError(f"cannot decode {file.origin}: {error}") from None


def list_files(source: Path) -> list[File]:
    """The files in a folder or zip, in order of name, without hidden and system files. Any other file lists itself."""
    # Of two entries of a zip with one name, the later counts, as it does when the zip is unpacked.
    files = {entry.path.parts: entry for entry in _entries(source) if isinstance(entry, File)}
    return [files[path] for path in sorted(files)]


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
        if not entry.flag_bits & UTF8_FLAG:
            with suppress(UnicodeError):  # macOS and Linux tools write UTF-8 names without saying so
                name = name.encode("cp437").decode()
        path = PurePosixPath(name.lstrip("/"))
        # An archive need not list a folder that has something in it.
        yield from (folder for folder in path.parents if not any(map(_is_clutter, folder.parts)))
        if any(map(_is_clutter, path.parts)):
            continue
        if name.endswith("/"):
            yield path
        else:
            yield File(path, f"{source}/{path}", entry.file_size, partial(archive.read, entry))
