"""The sets of images that an attacker may choose from. Each is a ball of some radius around the clean image."""

import abc
from typing import ClassVar

import numpy as np


def per_image(values: np.ndarray) -> np.ndarray:
    """`[n]` as float32 `[n, 1, 1, 1]`, to scale images by."""
    return values.astype(np.float32)[:, None, None, None]


class Region(abc.ABC):
    """A way to measure a change. All arrays are `[n, height, width, channels]` unless they are said to be `[n]`."""

    rounding: ClassVar[float] = 0.0
    """How far float32 arithmetic may carry an image past its budget."""

    @abc.abstractmethod
    def size(self, changes: np.ndarray) -> np.ndarray:
        """The size of each change, `[n]`."""

    @abc.abstractmethod
    def unit(self, directions: np.ndarray) -> np.ndarray:
        """The change of size one that goes furthest in each direction, or none for a direction of zero."""

    @abc.abstractmethod
    def project(self, candidates: np.ndarray, images: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """The images nearest to `candidates` that lie in [0, 1] and within `radius`, `[n, 1, 1, 1]`, of `images`."""

    def random(self, noise: np.ndarray) -> np.ndarray:
        """A random change of size one or less, from `noise` that is uniform in [-1, 1]."""
        return self.unit(noise)


class Linf(Region):
    """The largest change of any value."""

    rounding = 1e-6

    def size(self, changes: np.ndarray) -> np.ndarray:
        return np.abs(changes).max(axis=(1, 2, 3))

    def unit(self, directions: np.ndarray) -> np.ndarray:
        return np.sign(directions)

    def project(self, candidates: np.ndarray, images: np.ndarray, radius: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(candidates, np.maximum(images - radius, 0)), np.minimum(images + radius, 1))

    def random(self, noise: np.ndarray) -> np.ndarray:
        return noise


class L2(Region):
    """The Euclidean length of the change."""

    rounding = 1e-4

    def size(self, changes: np.ndarray) -> np.ndarray:
        return np.sqrt(np.einsum("nhwc,nhwc->n", changes, changes, dtype=float))

    def unit(self, directions: np.ndarray) -> np.ndarray:
        return directions / per_image(np.maximum(self.size(directions), np.finfo(np.float32).tiny))

    def project(self, candidates: np.ndarray, images: np.ndarray, radius: np.ndarray) -> np.ndarray:
        """Shrinks the change and clips it. The length that clipping frees goes to the values that were not clipped."""
        change, clipped, found = candidates - images, np.zeros(images.shape, bool), images
        for _ in range(3):
            spare = np.maximum(radius**2 - per_image(self.size((found - images) * clipped)) ** 2, 0)
            scale = np.minimum(np.sqrt(spare) / (per_image(self.size(change * ~clipped)) + np.float32(1e-20)), 1)
            moved = np.where(clipped, found, images + scale * change)
            found = np.clip(moved, 0, 1)
            if np.array_equal(found, moved):
                break
            clipped |= found != moved
        return found


REGIONS: dict[str, Region] = {"linf": Linf(), "l2": L2()}
"""Each region by the name that a threat's `norm` gives it."""
