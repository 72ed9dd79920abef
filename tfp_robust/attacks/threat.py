"""What an attacker may do, and the two kinds of attack."""

import abc
from typing import ClassVar

import numpy as np

from tfp_robust.options import Share, options
from tfp_robust.predictive import Predictor

ROUNDING = 1e-6
"""How far float32 arithmetic may carry a pixel past the budget."""


@options
class Threat:
    """Change each value by at most `epsilon` (the L-infinity norm), and stay in [0, 1]."""

    epsilon: Share

    def project(self, candidates: np.ndarray, images: np.ndarray) -> np.ndarray:
        return np.clip(candidates, np.maximum(images - self.epsilon, 0), np.minimum(images + self.epsilon, 1))

    def check(self, candidates: np.ndarray, images: np.ndarray) -> None:
        if candidates.shape != images.shape:
            raise ValueError(f"adversarial images have the shape {candidates.shape} instead of {images.shape}")
        if not 0 <= candidates.min() <= candidates.max() <= 1:  # also false for NaN
            raise ValueError("adversarial images leave [0, 1]")
        if (distance := np.abs(candidates - images).max()) > self.epsilon + ROUNDING:
            raise ValueError(f"adversarial images lie {distance:.6f} away, past the budget of {self.epsilon:.6f}")


class Attack(abc.ABC):
    """Settings for turning a batch of images with their true labels into adversarial ones. It never scores itself."""

    uses_gradients: ClassVar[bool] = True

    @abc.abstractmethod
    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray: ...


class MinimalAttack(Attack):
    """Looks for the nearest misclassified image in L2, with no budget. Under a threat, its find is clipped."""

    @abc.abstractmethod
    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray: ...

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return threat.project(self.search(predictor, images, labels), images)
