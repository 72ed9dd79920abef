"""The decoding of image files into uint8 RGB pixels."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from PIL import ExifTags, Image, ImageOps

from tfp_robust.core.arrays import Lazy, spill, take
from tfp_robust.data.sources import File
from tfp_robust.errors import InputError

FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
QUARTER_TURNS = (5, 6, 7, 8)
"""The EXIF orientations that swap height and width."""


def in_memory(pixels: np.ndarray, origin: str) -> File:
    """Pixels `[height, width]` or `[height, width, channels]` as an image file, for sources that have no such files."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "TIFF")
    return File(PurePosixPath("image.tif"), origin, stream.tell(), stream.getvalue)


@contextmanager
def _opened(file: File) -> Iterator[Image.Image]:
    """The image with only its header decoded."""
    content = file.read()
    try:
        yield Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(f"{file.origin} is damaged or is not an image") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow fails in a different way for each kind of damage
        raise InputError(f"cannot decode {file.origin}: {error}") from None


def open_image(file: File) -> Image.Image:
    """The image in `file`, upright."""
    with _opened(file) as image:
        upright = ImageOps.exif_transpose(image)
        upright.load()
        return upright


def upright_size(file: File) -> tuple[int, int]:
    """The height and width of the image once it is upright, from its header."""
    with _opened(file) as image:
        # Pillow turns a TIFF's size itself, and its PNG class would decode all pixels to look for a tag after them.
        if image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in QUARTER_TURNS:
            return image.width, image.height
        return image.height, image.width


def decode(file: File, shape: tuple[int, int]) -> np.ndarray:
    """The image as uint8 `[height, width, 3]`, resized bilinearly to `shape`. Transparent parts are white."""
    image = open_image(file)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        pixels = np.asarray(image)
        if image.mode == "F" or pixels.min() < 0 or pixels.max() > 65535:
            raise InputError(f"{file.origin} has pixels of unknown range: save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(pixels / 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize(shape[::-1], Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class Originals:
    """A data set's images as its source holds them."""

    files: Callable[[list[str]], Iterable[tuple[str, File]]]  # the id and file of each of these ids, in any order

    @classmethod
    def of(cls, files: dict[str, File]) -> "Originals":
        """From each image's file, by id."""
        return cls(lambda ids: ((name, files[name]) for name in ids))

    def sizes(self, ids: list[str]) -> list[tuple[int, int]]:
        """The height and width of each of these images, in any order."""
        return [upright_size(file) for _, file in self.files(ids)]

    def read(self, ids: list[str], shape: tuple[int, int]) -> Lazy:
        """These images at the height and width `shape`, as uint8 `[len(ids), height, width, 3]`."""
        rows: dict[str, int] = {}

        def images() -> Iterator[np.ndarray]:
            yield np.empty((0, *shape, 3), np.uint8)
            for row, (name, file) in enumerate(self.files(ids)):
                rows[name] = row
                yield decode(file, shape)[None]

        return take(spill(images()), np.array([rows[name] for name in ids], int))
