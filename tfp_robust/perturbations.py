"""The paper's six input perturbations. Each maps float32 images in [0, 1] and a generator to such images.

`scaled(k)` gives the perturbation at k times the strength: the noise's standard deviation, or the share that is hit.

References:
- Pang et al. (2021): https://arxiv.org/abs/2106.09223
- Zhong et al. (2020): https://arxiv.org/abs/1708.04896
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from tfp_robust.core.arrays import Array, batches, collect
from tfp_robust.core.options import NonNegative, Positive, Share, options

__all__ = ["Erase", "EraseColor", "Gaussian", "Poisson", "SaltPepper", "Speckle", "perturb"]


def perturb(method: Callable[[np.ndarray, np.random.Generator], np.ndarray], images: Array, seed: int) -> Array:
    """The `images`, `[n, height, width, channels]`, changed by `method` a batch at a time, with noise from `seed`."""
    rng = np.random.default_rng(seed)
    return collect((method(images[rows], rng) for rows in batches(images)), like=images)


def _clip(images: np.ndarray) -> np.ndarray:
    return np.clip(images, 0, 1).astype(np.float32)


@options
class Gaussian:
    """x + n, with n normal."""

    variance: NonNegative = 0.01

    def scaled(self, factor: float) -> Self:
        """The same with `factor` times the standard deviation."""
        return replace(self, variance=self.variance * factor**2)

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _clip(images + self.variance**0.5 * rng.standard_normal(images.shape, np.float32))


@options
class Speckle(Gaussian):
    """x + x n, with n normal."""

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _clip(images * (1 + self.variance**0.5 * rng.standard_normal(images.shape, np.float32)))


@options
class SaltPepper:
    """Sets a share of the values, channel by channel, to 0 or 1."""

    amount: Share = 0.05

    def scaled(self, factor: float) -> Self:
        """The same with `factor` times the share."""
        return replace(self, amount=min(self.amount * factor, 1.0))

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        draws = rng.random(images.shape, np.float32)
        return _clip(np.where(draws < self.amount, draws < self.amount / 2, images))


@options
class Poisson:
    """Shot noise, where a white pixel stands for `photons` counts in every image."""

    photons: Positive = 255.0

    def scaled(self, factor: float) -> Self:
        """The same with `factor` times the standard deviation."""
        return replace(self, photons=self.photons / factor**2)

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _clip(rng.poisson(images * self.photons) / self.photons)


@options
class Erase:
    """Random Erasing (Zhong et al., 2020): one black rectangle in every image."""

    min_area: Share = 0.02
    max_area: Share = 0.4
    aspect: Positive = 0.3  # height over width lies between this and its inverse

    def __post_init__(self) -> None:
        if self.min_area > self.max_area or self.aspect > 1:
            raise ValueError("min_area must not exceed max_area, nor aspect 1")

    def scaled(self, factor: float) -> Self:
        """The same with `factor` times the area."""
        return replace(self, min_area=min(self.min_area * factor, 1.0), max_area=min(self.max_area * factor, 1.0))

    def fill(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """The pixels of a rectangle of this `shape`, `[rows, columns, channels]`."""
        return np.zeros(shape)

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        erased, (height, width) = images.copy(), images.shape[1:3]
        for image in erased:
            for _ in range(100):  # a rectangle that does not fit is drawn again, and in the end cut to fit
                area = rng.uniform(self.min_area, self.max_area) * height * width
                aspect = rng.uniform(self.aspect, 1 / self.aspect)
                rows, columns = round((area * aspect) ** 0.5), round((area / aspect) ** 0.5)
                if rows <= height and columns <= width:
                    break
            top, left = rng.integers(max(height - rows, 0) + 1), rng.integers(max(width - columns, 0) + 1)
            patch = image[top : top + rows, left : left + columns]
            patch[...] = self.fill(patch.shape, rng)
        return erased


@options
class EraseColor(Erase):
    """A rectangle drawn the same way, with a uniformly random colour in each pixel."""

    def fill(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return rng.random(shape)
