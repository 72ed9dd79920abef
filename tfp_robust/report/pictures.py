"""Images inside a record, as the text of a PNG file."""

import base64
import io

import numpy as np
from PIL import Image


def encoded(pixels: np.ndarray) -> str:
    """A uint8 image `[height, width, channels]` of up to four channels, as a PNG file in base 64."""
    stream = io.BytesIO()
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def png_file(text: str) -> bytes:
    """The bytes of the file that `encoded` made."""
    return base64.b64decode(text, validate=True)


def decoded(text: str) -> np.ndarray:
    """The image that `encoded` was given, as RGB."""
    with Image.open(io.BytesIO(png_file(text)), formats=["PNG"]) as image:
        return np.asarray(image.convert("RGB"))
