"""What an attacker may do, and the two kinds of attack."""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import numpy as np

from tfp_robust.core.arrays import Array, by_batch
from tfp_robust.core.options import NonNegative, options
from tfp_robust.core.predictor import Predictor

ROUNDING = {"linf": 1e-6, "l2": 1e-4}
"""How far float32 arithmetic may carry an image past the budget."""


def lengths(changes: np.ndarray, norm: str) -> np.ndarray:
    """The `linf` or `l2` norm of each image's change."""
    flat = changes.reshape(len(changes), -1)
    return np.abs(flat).max(axis=1) if norm == "linf" else np.sqrt(np.square(flat, dtype=float).sum(axis=1))


def distance(changed: Array, images: Array, norm: str) -> np.ndarray:
    return by_batch(lambda first, second: lengths(first - second, norm), changed, images)


def per_image(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)[:, None, None, None]


@options
class Threat:
    """Move an image by at most `epsilon` in `norm`, and stay in [0, 1]. In `linf` that bounds each value's change."""

    epsilon: NonNegative
    norm: Literal["linf", "l2"] = "linf"

    def __post_init__(self) -> None:
        if self.norm == "linf" and self.epsilon > 1:
            raise ValueError("pixels are in [0, 1], so an L-infinity budget is at most 1")

    def unit(self, directions: np.ndarray) -> np.ndarray:
        """The change of length one that goes furthest in each direction, or none for a direction of zero."""
        if self.norm == "linf":
            return np.sign(directions)
        return directions / per_image(np.maximum(lengths(directions, "l2"), np.finfo(np.float32).tiny))

    def random_start(self, images: np.ndarray, seed: int, budgets: np.ndarray) -> np.ndarray:
        """Uniform within each image's budget in L-infinity, and on its surface in L2."""
        noise = np.random.default_rng(seed).random(images.shape, np.float32) * 2 - 1
        change = per_image(budgets) * (noise if self.norm == "linf" else self.unit(noise))
        return self.project(images + change, images, budgets)

    def project(self, candidates: np.ndarray, images: np.ndarray, budgets: np.ndarray | None = None) -> np.ndarray:
        """The nearest images that are allowed. `budgets` gives each image its own epsilon."""
        epsilon = self.epsilon if budgets is None else per_image(budgets)
        if self.norm == "linf":
            return np.clip(candidates, np.maximum(images - epsilon, 0), np.minimum(images + epsilon, 1))
        shrink = np.minimum(epsilon / (per_image(lengths(candidates - images, "l2")) + np.float32(1e-20)), 1)
        return np.clip(images + (candidates - images) * shrink, 0, 1)

    def allows(self, distances: np.ndarray) -> np.ndarray:
        return distances <= self.epsilon + ROUNDING[self.norm]

    def check(self, candidates: Array, images: Array) -> None:
        if candidates.shape != images.shape:
            raise ValueError(f"adversarial images have the shape {candidates.shape} instead of {images.shape}")
        if not by_batch(lambda x: [0 <= x.min() <= x.max() <= 1], candidates).all():  # also false for NaN
            raise ValueError("adversarial images leave [0, 1]")
        if not self.allows(furthest := distance(candidates, images, self.norm).max()):
            raise ValueError(f"adversarial images lie {furthest:.6f} away, past the budget of {self.epsilon:.6f}")


Submit = Callable[[np.ndarray, np.ndarray, Threat], np.ndarray]
"""Hands in candidates for some rows of a batch, that all lie within a threat. Says which of them fool the model."""


class Attack(abc.ABC):
    """Settings for turning a batch of images with their true labels into adversarial ones. It never scores itself."""

    uses_gradients: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray: ...

    def verdict(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        """The attack, free to leave an image as soon as it fools `predictor`. Not for transfer."""
        return self(predictor, images, labels, threat, seed=seed)

    def descend(
        self,
        predictor: Predictor,
        images: np.ndarray,
        labels: np.ndarray,
        ladder: Sequence[Threat],
        rungs: np.ndarray,
        submit: Submit,
        *,
        seed: int = 0,
    ) -> None:
        """Attack each image at its rung of the rising `ladder`, and again one rung lower for as long as that succeeds.

        A failure costs every step and a success only a few, so this way an image pays for one failure in all.
        """
        rungs = rungs.copy()
        for rung in reversed(range(len(ladder))):
            if len(rows := np.flatnonzero(rungs == rung)):
                made = self.verdict(predictor, images[rows], labels[rows], ladder[rung], seed=seed + rung)
                rungs[rows] -= submit(rows, made, ladder[rung])


class MinimalAttack(Attack):
    """Looks for the nearest misclassified image, with no budget. Under a threat, its find is clipped."""

    @abc.abstractmethod
    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray: ...

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return threat.project(self.search(predictor, images, labels), images)
