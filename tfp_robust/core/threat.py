"""What an attacker may do, and what counts as a success."""

from dataclasses import replace
from typing import Annotated, Self

import numpy as np

from tfp_robust.core.arrays import Array, by_batch
from tfp_robust.core.goals import Goal, WrongPixels
from tfp_robust.core.options import NonNegative, one_of, options
from tfp_robust.core.regions import REGIONS, Region, per_image


def distance(changed: Array, images: Array, norm: str) -> np.ndarray:
    """The size of each image's change, `[n]`, in the region called `norm`."""
    return by_batch(lambda first, second: REGIONS[norm].size(first - second), changed, images)


@options
class Threat:
    """Move an image by at most `epsilon` in `norm`, stay in [0, 1], and reach the `goal`.

    Images are float32 `[n, height, width, channels]`. Where a method takes `budgets`, `[n]`, they replace `epsilon`.
    """

    epsilon: NonNegative
    norm: Annotated[str, one_of(REGIONS)] = "linf"
    goal: Goal = Goal()

    def __post_init__(self) -> None:
        if self.norm == "linf" and self.epsilon > 1:
            raise ValueError("pixels are in [0, 1], so an L-infinity budget is at most 1")

    @property
    def region(self) -> Region:
        """What measures a change."""
        return REGIONS[self.norm]

    def on(self, labels: np.ndarray) -> Self:
        """The threat for these labels: with masks, the goal is wrong pixels."""
        return replace(self, goal=WrongPixels()) if labels.ndim > 1 else self

    def unit(self, directions: np.ndarray) -> np.ndarray:
        """The change of size one that goes furthest in each direction, or none for a direction of zero."""
        return self.region.unit(directions)

    def random_start(self, images: np.ndarray, seed: int, budgets: np.ndarray | None = None) -> np.ndarray:
        """Random allowed images: uniform within the budget in L-infinity, and on its surface in L2."""
        noise = np.random.default_rng(seed).random(images.shape, np.float32) * 2 - 1
        return self.project(images + self._radius(images, budgets) * self.region.random(noise), images, budgets)

    def project(self, candidates: np.ndarray, images: np.ndarray, budgets: np.ndarray | None = None) -> np.ndarray:
        """The allowed images that are nearest to `candidates`."""
        return self.region.project(candidates, images, self._radius(images, budgets))

    def _radius(self, images: np.ndarray, budgets: np.ndarray | None) -> np.ndarray:
        return per_image(np.full(len(images), self.epsilon) if budgets is None else budgets)

    def allows(self, distances: np.ndarray) -> np.ndarray:
        """Whether changes of these sizes are within the budget."""
        return distances <= self.epsilon + self.region.rounding

    def check(self, candidates: Array, images: Array) -> None:
        """Raise a `ValueError` unless every candidate is allowed."""
        if candidates.shape != images.shape:
            raise ValueError(f"adversarial images have the shape {candidates.shape} instead of {images.shape}")
        if not by_batch(lambda x: [0 <= x.min() <= x.max() <= 1], candidates).all():  # also false for NaN
            raise ValueError("adversarial images leave [0, 1]")
        if not self.allows(furthest := distance(candidates, images, self.norm).max()):
            raise ValueError(f"adversarial images lie {furthest:.6f} away, past the budget of {self.epsilon:.6f}")


UNBOUNDED = Threat(epsilon=1.0)
"""Any image at all."""
