"""The decoding of a source's image files into uint8 RGB pixels."""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import PurePosixPath
from typing import Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageTransform

from tfp_robust.core.arrays import Lazy, spill, take
from tfp_robust.data import depth
from tfp_robust.data.sources import File, opened
from tfp_robust.errors import blamed_on

QUARTER_TURNS = (5, 6, 7, 8)
"""The EXIF orientations that swap height and width."""

Resize = Literal["bilinear", "antialiased", "nearest"]
"""Bilinear as in `tf.image.resize`, bilinear with antialiasing as in Pillow, or the nearest pixel."""


def _as_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def _resized(image: Image.Image, size: tuple[int, int], resize: Resize) -> np.ndarray:
    if resize != "bilinear":
        method = Image.Resampling.NEAREST if resize == "nearest" else Image.Resampling.BILINEAR
        return np.asarray(image.resize(size, method))
    # Pillow's `transform` does not antialias. It would round 8-bit values down, so it is given floats.
    whole = ImageTransform.ExtentTransform((0, 0, *image.size))
    bands = [band.convert("F").transform(size, whole, resample=Image.Resampling.BILINEAR) for band in image.split()]
    return np.rint(np.dstack([np.asarray(band) for band in bands])).astype(np.uint8)


def in_memory(pixels: np.ndarray, origin: str) -> File:
    """Pixels `[height, width]` or `[height, width, channels]` as an image file, for sources that have no such files."""

    def encode() -> bytes:
        if pixels.dtype == np.uint16 and pixels.shape[2:] == (3,):  # Pillow cannot write 16-bit colour
            return f"P6 {pixels.shape[1]} {pixels.shape[0]} 65535\n".encode() + pixels.astype(">u2").tobytes()
        stream = io.BytesIO()
        with blamed_on(f"cannot read {origin}", f": {depth.ADVICE}"):
            _as_image(pixels).save(stream, "TIFF")
        return stream.getvalue()

    return File(PurePosixPath("image.tif"), origin, pixels.nbytes, encode)


def open_image(file: File) -> Image.Image:
    """The image in `file`, upright."""
    with opened(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return image


def upright_size(file: File) -> tuple[int, int]:
    """The height and width of the image once it is upright, from its header."""
    with opened(file) as image:
        # Pillow turns a TIFF's size itself, and its PNG class would decode all pixels to look for a tag after them.
        if image.format != "TIFF" and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in QUARTER_TURNS:
            return image.width, image.height
        return image.height, image.width


@dataclass(frozen=True)
class Originals:
    """A data set's images as its source holds them."""

    files: Callable[[], Iterable[tuple[str, File]]]  # the id and the file of every image

    @cached_property
    def bit_depth(self) -> int:
        """One depth for all deep images. It is worked out when the first is decoded, so 8-bit data never waits."""
        return depth.bit_depth(file for _, file in self.files())

    def decode(self, file: File, shape: tuple[int, int], resize: Resize = "antialiased") -> np.ndarray:
        """One of the files as uint8 `[height, width, 3]`, resized to `shape`. Transparency becomes white."""
        if (samples := depth.deep_samples(file)) is not None:
            image = _as_image(depth.to_8_bits(samples, self.bit_depth))
        elif (image := open_image(file)).mode.startswith("I"):  # Pillow's own conversion would clip it at 255
            image = _as_image(np.rint(np.asarray(image) / depth.stated_white(image) * 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return _resized(image.convert("RGB"), shape[::-1], resize)

    def _among(self, ids: list[str]) -> Iterator[tuple[str, File]]:
        wanted = set(ids)
        return islice(((name, file) for name, file in self.files() if name in wanted), len(wanted))

    def sizes(self, ids: list[str]) -> list[tuple[int, int]]:
        """The height and width of each of these images, in the source's order."""
        return [upright_size(file) for _, file in self._among(ids)]

    def read(self, ids: list[str], shape: tuple[int, int], resize: Resize = "antialiased") -> Lazy:
        """These images at the height and width `shape`, as uint8 `[len(ids), height, width, 3]`."""
        rows: dict[str, int] = {}

        def images() -> Iterator[np.ndarray]:
            yield np.empty((0, *shape, 3), np.uint8)  # gives the shape if there are no images
            for row, (name, file) in enumerate(self._among(ids)):
                rows[name] = row
                yield self.decode(file, shape, resize)[None]

        return take(spill(images()), np.array([rows[name] for name in ids], int))
