"""Carlini and Wagner's L2 attack (2017), untargeted and batched."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfp_robust.attacks.adam import Adam
from tfp_robust.attacks.objectives import margin
from tfp_robust.core.options import Count, NonNegative, Positive, options
from tfp_robust.core.predictor import Predictor, traced
from tfp_robust.core.threat import MinimalAttack, per_image

INSIDE = 0.999
"""Pulls black and white pixels in from tanh's asymptotes, where they could never move."""


Gap = Callable[[Predictor, tf.Tensor, tf.Tensor], tf.Tensor]
"""From images and their labels to how far each is from a success."""


def _margin(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    return margin(predictor.scores(images), labels)


@traced
def _value(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, *, gap: Gap) -> tf.Tensor:
    return gap(predictor, images, labels)


@traced
def _slope(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, *, gap: Gap) -> tuple[tf.Tensor, tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(images)
        gaps = gap(predictor, images, labels)
    return gaps, tape.gradient(gaps, images, unconnected_gradients="zero")


@options
class CarliniWagner(MinimalAttack):
    """Minimizes |x' - x|^2 + c max(margin(x') + confidence, 0), with a binary search for each image's own c.

    An image that is misclassified already, or on which every round fails, comes back unchanged.
    """

    rounds: Count = 5
    steps: Count = 100
    learning_rate: Positive = 0.01
    initial_constant: Positive = 0.1
    confidence: NonNegative = 0.001  # above zero, so that rounding cannot undo a success

    @property
    def gap(self) -> Gap:
        return _margin

    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        found = images.copy()
        if (right := _value(predictor, images, labels, gap=self.gap).numpy() >= -self.confidence).any():
            found[right] = self._search(predictor, images[right], labels[right])
        return found

    def _search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        best, best_distance = images.copy(), np.full(len(images), np.inf)
        constants = np.full(len(images), self.initial_constant, np.float32)
        low, high = np.zeros_like(constants), np.full_like(constants, np.inf)
        for _ in range(self.rounds):
            w, adam = np.arctanh((2 * images - 1) * INSIDE), Adam(self.learning_rate)
            fooled, succeeded = np.zeros((2, len(images)), bool)
            for _ in range(self.steps):
                candidates = (np.tanh(w) + 1) / 2
                fooled, slope = self._hinge(predictor, candidates, labels, fooled)
                change = candidates - images
                distance = np.square(change).sum(axis=(1, 2, 3))
                better = fooled & (distance < best_distance)
                best[better], best_distance[better] = candidates[better], distance[better]
                succeeded |= fooled
                w += adam.step((2 * change + per_image(constants) * slope) * 2 * candidates * (1 - candidates))
            low, high = np.where(succeeded, low, constants), np.where(succeeded, constants, high)
            constants = np.where(np.isinf(high), constants * 10, (low + high) / 2)
        return best

    def _hinge(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, likely: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which images fool the model, and the gradient of max(margin + confidence, 0).

        That is zero where they do, so those that are `likely` to are first tried with no backward pass.
        """
        fooled, slope = likely.copy(), np.zeros_like(images)
        if likely.any():
            fooled[likely] = _value(predictor, images[likely], labels[likely], gap=self.gap).numpy() < -self.confidence
        if len(rows := np.flatnonzero(~fooled)):
            margins, slope[rows] = (out.numpy() for out in _slope(predictor, images[rows], labels[rows], gap=self.gap))
            fooled[rows] = margins < -self.confidence
            slope[fooled] = 0
        return fooled, slope
