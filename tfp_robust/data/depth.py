"""Images with more than 8 bits for each sample, and the number of those bits that a source uses.

Cameras and scanners store 10, 12 or 14 bits in 16-bit files, and NumPy often stores 0-255 in 32-bit files. Such a file
does not say which value is white, and one image cannot tell it, since it may be a dark one.
"""

import logging
import math
import sys
from collections.abc import Iterable

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from tfp_robust.data.sources import File, opened
from tfp_robust.errors import InputError

DEPTHS = (8, 10, 12, 14, 16)
ODD_DEPTHS = (9, 11, 13, 15)
"""These are rare and look like dark data of one more bit, so they count only if the highest value is their white."""
LOWEST_PEAK = 32
"""Values that all stay below this are counts or levels of some other scale."""
NEARLY_BLACK = 1 / 16
"""An image is nearly black if 99 % of its samples above zero are below this share of white."""
MOST_NEARLY_BLACK = 0.75
"""If a larger share of the images is nearly black, the depth was set by a few stray values or files."""
ADVICE = "save the images with 8 bits, scaled as the model expects them"

OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def deep_samples(file: File) -> np.ndarray | None:
    """The samples of an image that does not state its white, upright, as uint16 `[height, width, channels]`.

    None for any other image: one with up to 8 bits, a 12-bit TIFF, or a PGM or PPM with a maxval below 65,535.
    """
    with opened(file) as image:
        if image.mode == "F":
            raise InputError(f"{file.origin} has floating-point pixels, whose range is unknown: {ADVICE}")
        if image.format == "PPM":
            samples = _netpbm_samples(file, image)
        elif image.format in ("PNG", "TIFF"):
            samples = _png_or_tiff_samples(file, image)
        else:
            samples = None
    if samples is None:
        return None
    if samples.min() < 0 or samples.max() > 65535:
        raise InputError(f"{file.origin} has values outside 0 to 65,535, so its range is unknown: {ADVICE}")
    return np.atleast_3d(samples).astype(np.uint16)


def stated_white(image: Image.Image) -> int:
    """The white of a grey image that Pillow opens with over 8 bits, and of which `deep_samples` gives None."""
    return 4095 if image.format == "TIFF" else 65535  # Pillow stretches a PGM's maxval to 65,535


def _netpbm_samples(file: File, image: ImageFile.ImageFile) -> np.ndarray | None:
    decoder, _, offset, arguments = image.tile[0]
    if arguments not in ("I;16B", ("L", 65535), ("RGB", 65535)):
        return None
    if image.mode == "I":
        return np.asarray(image)
    content, count = file.read()[offset:], image.height * image.width * 3
    samples = np.array(content.split()[:count], int) if decoder == "ppm_plain" else np.frombuffer(content, ">u2", count)
    return samples.reshape(image.height, image.width, 3)


def _png_or_tiff_samples(file: File, image: ImageFile.ImageFile) -> np.ndarray | None:
    if image.format == "TIFF":
        tags = image.getexif()
        if np.max(tags.get(ExifTags.Base.BitsPerSample, 1)) < 16:
            return None
        in_planes = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
        if in_planes or tags.get(ExifTags.Base.PhotometricInterpretation) not in (1, 2) or "RGBa" in _layout(image):
            raise InputError(f"{file.origin} is a deep TIFF in planes, in CMYK, inverted or premultiplied: {ADVICE}")
    elif ";16" not in _layout(image):
        return None
    if len(image.getbands()) == 1:
        return np.asarray(ImageOps.exif_transpose(image))

    # Pillow keeps only the high byte of a colour sample. Told the other byte order, it keeps the low one.
    layout = _layout(image)
    if layout == "LA;16B":  # it has no other order, but its four bytes read as one RGBA pixel
        grey_and_alpha = _decoded_as(file, "RGBA").view(">u2")
        return grey_and_alpha[..., [0, 0, 0, 1]]
    high, low = _decoded_as(file, layout), _decoded_as(file, layout[:-1] + OTHER_BYTE_ORDER[layout[-1]])
    return high.astype(np.uint16) << 8 | low


def _layout(image: ImageFile.ImageFile) -> str:
    """Pillow's "raw mode", such as `RGB;16B`: the order and size of the samples in the file."""
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _decoded_as(file: File, layout: str) -> np.ndarray:
    with opened(file) as image:
        image.tile = [
            tile._replace(args=(layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout)
            for tile in image.tile
        ]
        return np.asarray(ImageOps.exif_transpose(image))


def bit_depth(files: Iterable[File]) -> int:
    """The fewest of `DEPTHS` that hold every colour sample of the deep images among `files`, or one of `ODD_DEPTHS`."""
    peak, brightest, step, highlights = 0, "", 0, []
    for file in files:
        if (samples := deep_samples(file)) is None:
            continue
        colors = samples[..., :3]
        if colors.max() > peak:
            peak, brightest = int(colors.max()), file.origin
        step = math.gcd(step, int(np.gcd.reduce(colors, axis=None)))
        if colors.any():
            highlights.append(np.percentile(colors[colors > 0], 99, method="lower"))
    if step % 257 == 0:  # 8 bits stretched to 16, however dark
        return 16
    bits = next(bits for bits in DEPTHS if peak <= 2**bits)  # some scale white to 4,096 instead of 4,095
    if bits - 1 in ODD_DEPTHS and peak >> (bits - 1 - 8) == 255:
        bits -= 1
    if peak < LOWEST_PEAK or np.mean(np.less(highlights, NEARLY_BLACK * 2**bits)) > MOST_NEARLY_BLACK:
        raise InputError(
            f"cannot tell the images' bit depth: the highest value is {peak:,}, in {brightest}, and with {bits} bits "
            f"most images are nearly black: {ADVICE}"
        )
    if bits < 16:
        logging.getLogger(__name__).warning(f"reading {bits}-bit data: the highest value is {peak:,}, in {brightest}")
    return bits


def to_8_bits(samples: np.ndarray, bits: int) -> np.ndarray:
    """The highest 8 of `bits` bits of grey, RGB or RGBA `samples`. It undoes both shifting and stretching."""
    pixels = samples >> (bits - 8)
    if pixels[..., 3:].max(initial=0) > 256:  # opacity may use all 16 bits where the colours do not
        pixels[..., 3:] = samples[..., 3:] >> 8
    return np.minimum(pixels, 255).astype(np.uint8)
