"""What an attacker may do, and what counts as a success."""

from collections import ChainMap
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np

from tfp_robust.core.arrays import Array, by_batch
from tfp_robust.core.goals import Goal, WrongPixels
from tfp_robust.core.options import NonNegative, one_of, options
from tfp_robust.core.physical import PHYSICAL
from tfp_robust.core.regions import REGIONS, Region, per_image
from tfp_robust.core.units import CORRUPTIONS, check_budget, parse_threat
from tfp_robust.errors import InputError


def distance(changed: Array, images: Array, norm: str) -> np.ndarray:
    """The size of each image's change, `[n]`, in the region called `norm`."""
    return by_batch(lambda first, second: REGIONS[norm].size(first - second), changed, images)


@options
class Threat:
    """Move an image by at most `epsilon` in `norm`, stay in [0, 1], and reach the `goal`.

    A `norm` may also name a physical region. Then `epsilon` is a patch's side, a shadow's depth or a corruption's
    severity, and the methods that steer a step within a ball, `unit` and `project`, do not apply.

    Images are float32 `[n, height, width, channels]`. Where a method takes `budgets`, `[n]`, they replace `epsilon`.
    """

    epsilon: NonNegative
    norm: Annotated[str, one_of(ChainMap[str, Any](PHYSICAL, REGIONS))] = "linf"
    goal: Goal = Goal()

    def __post_init__(self) -> None:
        check_budget(self.norm, self.epsilon)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Any error within the region that `text` names, such as `linf:8/255`, `patch:5`, `shadow` or `fog:3`."""
        named = parse_threat(text)
        if named.kind != named.norm:
            raise ValueError(f"{text!r} needs a class: give a region alone, such as {named.norm}:{named.epsilon:g}")
        return cls(epsilon=named.epsilon, norm=named.norm)

    @property
    def physical(self) -> bool:
        """Whether its region is a patch, a shadow or a corruption, and not a ball around the image."""
        return self.norm in PHYSICAL

    @property
    def norms(self) -> tuple[str, ...]:
        """The name of its region, and of those that it is made of."""
        return (self.norm, *CORRUPTIONS) if self.norm == "corruption" else (self.norm,)

    def check_fits(self, shape: tuple[int, ...]) -> None:
        """Raise an `InputError` if this is a patch that images of this height and width have no room for."""
        if self.norm == "patch" and self.epsilon > min(shape[:2]):
            side = int(self.epsilon)
            raise InputError(f"a patch of {side}x{side} pixels is larger than the images, of {shape[0]}x{shape[1]}")

    @property
    def region(self) -> Region:
        """What measures a change within a ball."""
        if self.physical:
            raise ValueError(f"{self.norm} is no ball around the image, so only its own attacks can search it")
        return REGIONS[self.norm]

    def on(self, labels: np.ndarray) -> Self:
        """The threat for these labels: with masks, the goal is wrong pixels."""
        return replace(self, goal=WrongPixels()) if labels.ndim > 1 else self

    def unit(self, directions: np.ndarray) -> np.ndarray:
        """The change of size one that goes furthest in each direction, or none for a direction of zero."""
        return self.region.unit(directions)

    def random_start(self, images: np.ndarray, seed: int, budgets: np.ndarray | None = None) -> np.ndarray:
        """Random allowed images: uniform within the budget in L-infinity, and on its surface in L2."""
        rng = np.random.default_rng(seed)
        if self.physical:
            return PHYSICAL[self.norm].random(images, self.epsilon, rng)
        noise = rng.random(images.shape, np.float32) * 2 - 1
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
        if self.physical:
            if not by_batch(partial(PHYSICAL[self.norm].contains, epsilon=self.epsilon), candidates, images).all():
                raise ValueError(f"adversarial images lie outside the region {self.norm}:{self.epsilon:g}")
        elif not self.allows(furthest := distance(candidates, images, self.norm).max()):
            raise ValueError(f"adversarial images lie {furthest:.6f} away, past the budget of {self.epsilon:.6f}")


UNBOUNDED = Threat(epsilon=1.0)
"""Any image at all."""
