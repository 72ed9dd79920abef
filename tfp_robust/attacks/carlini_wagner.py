"""Carlini and Wagner's L2 attack (2017), untargeted and batched."""

import numpy as np
import tensorflow as tf

from tfp_robust.attacks.adam import Adam
from tfp_robust.attacks.objectives import margin, query
from tfp_robust.attacks.threat import MinimalAttack
from tfp_robust.options import Count, NonNegative, Positive, options
from tfp_robust.predictive import Predictor

INSIDE = 0.999
"""Pulls black and white pixels in from tanh's asymptotes, where they could never move."""


@tf.function(reduce_retracing=True)
def _evaluate(
    predictor: Predictor, w: tf.Tensor, images: tf.Tensor, labels: tf.Tensor, constants: tf.Tensor, confidence: float
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(w)
        candidates = (tf.tanh(w) + 1) / 2
        squared_distance = tf.reduce_sum(tf.square(candidates - images), axis=[1, 2, 3])
        shortfall = margin(predictor.scores(candidates), labels) + confidence
        loss = squared_distance + constants * tf.nn.relu(shortfall)
    return candidates, squared_distance, shortfall < 0, tape.gradient(loss, w)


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

    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        best = images.copy()
        best_distance = np.where(query(predictor, images, labels) < -self.confidence, 0, np.inf)
        constants = np.full(len(images), self.initial_constant, np.float32)
        low, high = np.zeros_like(constants), np.full_like(constants, np.inf)
        for _ in range(self.rounds):
            w, adam = np.arctanh((2 * images - 1) * INSIDE), Adam(self.learning_rate)
            succeeded = np.zeros(len(images), bool)
            for _ in range(self.steps):
                outputs = _evaluate(predictor, *map(tf.constant, (w, images, labels, constants)), self.confidence)
                candidates, distance, fooled, gradient = (output.numpy() for output in outputs)
                better = fooled & (distance < best_distance)
                best[better], best_distance[better] = candidates[better], distance[better]
                succeeded |= fooled
                w = w + adam.step(gradient)
            low, high = np.where(succeeded, low, constants), np.where(succeeded, constants, high)
            constants = np.where(np.isinf(high), constants * 10, (low + high) / 2)
        return best
