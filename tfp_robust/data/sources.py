"""The files of a folder or zip archive, seen alike, and the decoding of images."""

import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps

from tfp_robust.errors import InputError

IMAGE_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
MAX_FILE_BYTES = 2**29


@dataclass(frozen=True, slots=True)
class File:
    path: PurePosixPath  # inside the source
    origin: str  # the whole path, for messages
    size: int
    reader: Callable[[], bytes]

    @property
    def is_image(self) -> bool:
        return self.path.suffix.lower() in IMAGE_SUFFIXES

    def read(self) -> bytes:
        if self.size > MAX_FILE_BYTES:
            raise InputError(f"{self.origin} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB for one file")
        try:
            return self.reader()
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(f"cannot read {self.origin}: {error}") from None


def in_memory(pixels: np.ndarray, origin: str) -> File:
    """Pixels as an image file, for sources that are not made of image files."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "TIFF")
    return File(PurePosixPath("image.tif"), origin, stream.tell(), stream.getvalue)


def list_files(source: Path) -> list[File]:
    """The files in a folder or zip, in order of name, without hidden and system files. Any other file lists itself."""
    if source.is_dir():
        files = _walk(source, PurePosixPath(), frozenset())
    elif not source.exists():
        raise InputError(f"{source} does not exist")
    elif source.suffix.lower() == ".zip":
        files = _unzip(source)
    else:
        files = iter([File(PurePosixPath(source.name), str(source), source.stat().st_size, source.read_bytes)])
    return sorted(files, key=lambda file: file.path.parts)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FILES


def _read(path: str) -> bytes:
    return Path(path).read_bytes()


def _walk(folder: Path, inside: PurePosixPath, ancestors: frozenset[Path]) -> Iterator[File]:
    if folder.resolve() in ancestors:  # a link that leads back up
        return
    for entry in os.scandir(folder):
        if _is_clutter(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry), inside / entry.name, ancestors | {folder.resolve()})
        else:
            yield File(inside / entry.name, entry.path, entry.stat().st_size, partial(_read, entry.path))


def _unzip(source: Path) -> Iterator[File]:
    try:
        archive = zipfile.ZipFile(source)
    except zipfile.BadZipFile:
        raise InputError(f"{source} is not a whole zip archive") from None
    for entry in archive.infolist():
        path = PurePosixPath(entry.filename.replace("\\", "/"))
        if not entry.is_dir() and not any(map(_is_clutter, path.parts)):
            yield File(path, f"{source}/{path}", entry.file_size, partial(archive.read, entry))


def open_image(file: File) -> Image.Image:
    """The image in `file`, upright."""
    content = file.read()
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(content), formats=FORMATS))
        image.load()
    except Image.UnidentifiedImageError:
        raise InputError(f"{file.origin} is damaged or is not an image") from None
    except Exception as error:  # Pillow fails in a different way for each kind of damage
        raise InputError(f"cannot decode {file.origin}: {error}") from None
    return image


def decode(file: File, size: int) -> np.ndarray:
    return resized(open_image(file), file.origin, (size, size))


def resized(image: Image.Image, origin: str, shape: tuple[int, int]) -> np.ndarray:
    """The image as uint8 RGB, at that height and width. Transparent parts are white."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        pixels = np.asarray(image)
        if image.mode == "F" or pixels.min() < 0 or pixels.max() > 65535:
            raise InputError(f"{origin} has pixels of unknown range: save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(pixels / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize(shape[::-1], Image.Resampling.BILINEAR))
