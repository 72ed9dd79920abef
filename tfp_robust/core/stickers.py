"""One sticker on many images, each time at another place and angle and in another light.

The changes are those of Expectation over Transformation (Athalye et al., 2018, https://arxiv.org/abs/1707.07397).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tfp_robust.core.units import MAX_PATCH

MAX_SHIFT = 0.06
"""How far a sticker lands from its place, along each axis, as a share of the image."""

MAX_DEGREES = 15.0

LIGHT = (0.8, 1.2)
"""A sticker's white is the brightest value of its image times a factor in this range, and at most 1."""


def covered_side(side: int) -> int:
    """The side of a square that holds every pixel which a turned sticker touches."""
    angle = math.radians(MAX_DEGREES)
    return min(math.ceil((side + 1) * (math.cos(angle) + math.sin(angle))), MAX_PATCH)


@dataclass(frozen=True)
class Sticker:
    """`pixels` `[side, side, channels]` in [0, 1], whose middle belongs at a `place` given as shares of the image."""

    pixels: np.ndarray
    place: tuple[float, float]


class Poses:
    """A random place, angle and light for a sticker on each of the `images`, `[n, height, width, channels]`.

    Args:
        images: float32 in [0, 1].
        sticker: gives the side and the intended place. Its pixels play no part.
        rng: of the poses.
    """

    def __init__(self, images: np.ndarray, sticker: Sticker, rng: np.random.Generator) -> None:
        (count, height, width, _), side = images.shape, len(sticker.pixels)
        middles = (sticker.place + rng.uniform(-MAX_SHIFT, MAX_SHIFT, (count, 2))) * (height, width) - 0.5
        angles = np.radians(rng.uniform(-MAX_DEGREES, MAX_DEGREES, (count, 1, 1)))
        light = np.minimum(images.max(axis=(1, 2, 3)) * rng.uniform(*LIGHT, count), 1)
        down = np.arange(height)[:, None] - middles[:, 0, None, None]
        across = np.arange(width) - middles[:, 1, None, None]
        rows = (np.cos(angles) * down - np.sin(angles) * across).ravel() + (side - 1) / 2
        columns = (np.sin(angles) * down + np.cos(angles) * across).ravel() + (side - 1) / 2
        touched = np.flatnonzero((np.minimum(rows, columns) > -1) & (np.maximum(rows, columns) < side))
        weights = _bilinear(rows[touched], columns[touched], side)
        self._images, self._touched, self._shape = images, touched, sticker.pixels.shape
        self._clear = np.maximum(1 - weights.sum(axis=1), 0)[:, None]
        self._lit = sparse.diags_array(light[touched // (height * width)]) @ weights

    def applied(self, pixels: np.ndarray) -> np.ndarray:
        """The images with a sticker of these `pixels` on them."""
        flat = self._images.reshape(-1, self._shape[2]).copy()
        flat[self._touched] = self._clear * flat[self._touched] + self._lit @ pixels.reshape(-1, self._shape[2])
        return flat.reshape(self._images.shape).clip(0, 1)

    def pulled_back(self, gradients: np.ndarray) -> np.ndarray:
        """The gradient with respect to the sticker's pixels, from those with respect to the `applied` images."""
        return (self._lit.T @ gradients.reshape(-1, self._shape[2])[self._touched]).reshape(self._shape)


def _bilinear(rows: np.ndarray, columns: np.ndarray, side: int) -> sparse.csr_array:
    """The weight of each pixel of a square at each of some points, `[points, side * side]`. Outside it is zero."""
    near_rows = np.floor(rows).astype(int) + np.array([[0], [0], [1], [1]])
    near_columns = np.floor(columns).astype(int) + np.array([[0], [1], [0], [1]])
    weights = (1 - np.abs(rows - near_rows)) * (1 - np.abs(columns - near_columns))
    inside = (np.minimum(near_rows, near_columns) >= 0) & (np.maximum(near_rows, near_columns) < side)
    where = np.nonzero(inside)[1], (near_rows * side + near_columns)[inside]
    return sparse.csr_array((weights[inside], where), shape=(len(rows), side * side))
