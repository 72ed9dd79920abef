"""Weather and camera faults at five severities, after Hendrycks and Dietterich (https://arxiv.org/abs/1903.12261).

Their constants are in pixels of a 224-pixel photograph. Here every length is a share of the image's shorter side, so
a sign is as legible at 32 pixels as at 512. Each function takes one float32 image `[height, width, channels]` in
[0, 1], a strength and a generator.
"""

import io
import zlib
from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy import ndimage

REFERENCE_SIDE = 32
"""In an image of this side, streaks of rain are one pixel wide and the qualities of JPEG hold as they stand."""


def _side(image: np.ndarray) -> int:
    return min(image.shape[:2])


def _light(image: np.ndarray) -> float:
    """How bright fog, rain and snow are. They are lit as the scene is, so they do not blot out a dark one."""
    return min(float(image.mean() + 2.5 * image.std()), 1.0)


def _resized(plane: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.asarray(Image.fromarray(plane).resize((width, height), Image.Resampling.BICUBIC))


def _smooth_noise(image: np.ndarray, cells: int, rng: np.random.Generator) -> np.ndarray:
    """Normal noise of unit power, `[height, width, 1]`, that varies over about `cells` cells along the shorter side."""
    height, width = image.shape[:2]
    grid = [round(cells * length / _side(image)) for length in (height, width)]
    noise = _resized(rng.standard_normal(grid, np.float32), height, width)[..., None]
    return noise / np.sqrt(np.mean(noise**2))


def _smeared(image: np.ndarray, length: float, angle: float) -> np.ndarray:
    """Averaged along a line of `length` pixels."""
    reach = int(length / 2) + 1
    along = np.linspace(-length / 2, length / 2, 4 * reach + 1)
    rows, columns = (
        np.maximum(1 - np.abs(along[:, None] * way - np.arange(-reach, reach + 1)), 0)
        for way in (np.sin(angle), np.cos(angle))
    )
    return ndimage.convolve(image, (rows.T @ columns / len(along))[..., None], mode="nearest")


def _veiled(image: np.ndarray, opacity: np.ndarray, light: float) -> np.ndarray:
    return image + np.clip(opacity, 0, 1) * (light - image)


def _moved(image: np.ndarray, matrix: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Resampled, with the edge pixels continued outward."""
    planes = np.moveaxis(image, 2, 0)
    return np.dstack([ndimage.affine_transform(plane, matrix, offset, order=1, mode="nearest") for plane in planes])


def blur(image: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """A lens out of focus: a Gaussian of standard deviation `sigma`."""
    return ndimage.gaussian_filter(image, sigma * _side(image), mode="nearest", axes=(0, 1))


def motion(image: np.ndarray, length: float, rng: np.random.Generator) -> np.ndarray:
    """A camera that moves by `length` in a random direction."""
    return _smeared(image, length * _side(image), rng.uniform(0, np.pi))


def fog(image: np.ndarray, thickness: float, rng: np.random.Generator) -> np.ndarray:
    """Uneven haze that lets through about exp(-`thickness`) of the scene (Koschmieder's law)."""
    density = 1 + 0.2 * _smooth_noise(image, 3, rng) + 0.08 * _smooth_noise(image, 8, rng)
    return _veiled(image, 1 - np.exp(-thickness * density), _light(image))


def rain(image: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Slanted streaks, from drops wherever noise exceeds `level`."""
    drops = np.clip(2 * (_smooth_noise(image, REFERENCE_SIDE, rng) - level), 0, 1)
    streaks = _smeared(drops, 0.25 * _side(image), np.pi / 2 + rng.uniform(-0.4, 0.4))
    return _veiled(image, 2.5 * streaks, _light(image))


def snow(image: np.ndarray, level: float, rng: np.random.Generator) -> np.ndarray:
    """Opaque flakes, wherever noise exceeds `level`."""
    return _veiled(image, 2 * (_smooth_noise(image, 20, rng) - level), _light(image))


def glare(image: np.ndarray, peak: float, rng: np.random.Generator) -> np.ndarray:
    """A round highlight near the middle, which adds up to `peak` to each value."""
    rows, columns = ((np.arange(length) - rng.uniform(0.2, 0.8) * length) / _side(image) for length in image.shape[:2])
    return image + peak * np.exp(-(rows[:, None] ** 2 + columns**2) / (2 * 0.25**2))[..., None]


def low_light(image: np.ndarray, exposure: float, rng: np.random.Generator) -> np.ndarray:
    """The share `exposure` of each value, with a sensor's shot noise, rounded to 8 bits."""
    dim = exposure * image
    return np.round(255 * (dim + 0.02 * np.sqrt(dim) * rng.standard_normal(image.shape, np.float32))) / 255


def compression(image: np.ndarray, quality: float, rng: np.random.Generator) -> np.ndarray:
    """JPEG at this `quality`, or at a lower one for a larger image, in which a block of 8x8 pixels hides less."""
    scaled = int(np.clip(quality * np.sqrt(REFERENCE_SIDE / _side(image)), 1, 95))

    def coded(pixels: np.ndarray) -> np.ndarray:
        Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", quality=scaled)
        return np.asarray(Image.open(stream))

    pixels = np.round(255 * image).astype(np.uint8)
    return (coded(pixels) if image.shape[2] == 3 else np.dstack(list(map(coded, np.moveaxis(pixels, 2, 0))))) / 255


def rotation(image: np.ndarray, degrees: float, rng: np.random.Generator) -> np.ndarray:
    """Turned about the middle, to the left or to the right."""
    angle, middle = np.radians(degrees) * rng.choice([-1, 1]), (np.array(image.shape[:2]) - 1) / 2
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return _moved(image, matrix, middle - matrix @ middle)


def shift(image: np.ndarray, length: float, rng: np.random.Generator) -> np.ndarray:
    """Moved by `length` in a random direction."""
    angle = rng.uniform(0, 2 * np.pi)
    return _moved(image, np.eye(2), length * _side(image) * np.array([np.sin(angle), np.cos(angle)]))


STRENGTHS: dict[str, tuple[Callable[[np.ndarray, float, np.random.Generator], np.ndarray], tuple[float, ...]]] = {
    "blur": (blur, (0.015, 0.022, 0.03, 0.04, 0.055)),
    "motion": (motion, (0.05, 0.075, 0.1, 0.14, 0.2)),
    "fog": (fog, (0.35, 0.65, 1.0, 1.4, 1.9)),
    "rain": (rain, (2.1, 1.8, 1.55, 1.25, 1.0)),
    "snow": (snow, (2.3, 1.95, 1.6, 1.2, 0.8)),
    "glare": (glare, (0.15, 0.3, 0.45, 0.65, 0.9)),
    "low-light": (low_light, (0.75, 0.6, 0.45, 0.3, 0.18)),
    "compression": (compression, (80, 60, 45, 25, 12)),
    "rotation": (rotation, (5, 10, 15, 22, 30)),
    "shift": (shift, (0.04, 0.08, 0.12, 0.16, 0.2)),
}
"""Each corruption's function, and its strength at each severity."""


def corrupt(image: np.ndarray, kind: str, severity: int) -> np.ndarray:
    """One float32 image `[height, width, channels]` under the corruption `kind`, at a `severity` from 1 to 5.

    The noise is seeded by the image's own pixels. An image so meets the same weather at every severity, for every
    model and in any batch, and the judge can make it again.
    """
    function, strengths = STRENGTHS[kind]
    rng = np.random.default_rng(zlib.crc32(kind.encode() + image.tobytes()))
    return np.clip(function(image, strengths[severity - 1], rng), 0, 1).astype(np.float32)
