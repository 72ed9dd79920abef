"""The kinds of attack. An attack proposes images, and never scores itself."""

import abc
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat


class Attack(abc.ABC):
    """Settings for turning a batch of images with their true labels into adversarial ones."""

    uses_gradients: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        """Adversarial copies of `images`, float32 `[n, height, width, channels]` in [0, 1], that `threat` allows.

        `labels` are int64 `[n]`, or a segmenter's masks `[n, height, width]`. All noise must come from `seed`.
        """

    def verdict(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        """The same, but free to leave an image as soon as it fools `predictor`. Such images hardly transfer."""
        return self(predictor, images, labels, threat, seed=seed)


class MinimalAttack(Attack):
    """Looks for the nearest misclassified image, with no budget. Under a threat, its find is clipped."""

    @abc.abstractmethod
    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The nearest misclassified copy that it finds of each of the `images`, in the same shape."""

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return threat.project(self.search(predictor, images, labels), images)


@dataclass
class Rows:
    """Arrays with one row for each attempt."""

    def take(self, rows: np.ndarray) -> Self:
        """Those of some attempts, by their numbers or by a mask."""
        return type(self)(*(field[rows] for field in vars(self).values()))


@dataclass
class Attempts(Rows):
    """Images under attack. One image may be there several times, with another rival each time."""

    images: np.ndarray  # clean
    labels: np.ndarray
    rivals: np.ndarray  # the class to aim at, or -1 for any
    budgets: np.ndarray


class ResumableAttack(Attack):
    """Can go on from an earlier result, so that long runs can be kept for the images where they matter."""

    @property
    @abc.abstractmethod
    def effort(self) -> int:
        """The steps or queries of a whole run."""

    def start(self, attempts: Attempts, threat: Threat, seed: int) -> np.ndarray:
        """The images that a run begins with."""
        return attempts.images.copy()

    @abc.abstractmethod
    def improve(
        self, predictor: Predictor, attempts: Attempts, points: np.ndarray, threat: Threat, effort: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Better images than `points` after that `effort`, and each one's gap to the threat's goal, `[n]`."""

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        attempts = Attempts(images, labels, np.full(len(images), -1), np.full(len(images), threat.epsilon))
        start = self.start(attempts, threat, seed)
        return self.improve(predictor, attempts, start, threat.on(labels), self.effort, seed)[0]
