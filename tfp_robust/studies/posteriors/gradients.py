"""The expected input gradient of a posterior, and the attacks that follow it.

Carbone et al. (2020, https://arxiv.org/abs/2002.04359) argue that it vanishes for an exact posterior.
"""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from scipy import special

from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.core.threat import Threat
from tfp_robust.models.network import Network

RANDOM_DRAWS = 64
"""Of a posterior that has no fixed samples."""

REACH = 2.5
"""The length of all of PGD's steps together, in budgets."""


class Gradients:
    """The input gradients of a network's single draws."""

    def __init__(self, network: Network) -> None:
        self.fixed, draw = network.fixed_draws, network.one_draw()
        self.available = self.fixed or (RANDOM_DRAWS if network.random else 1)
        labels, seed = tf.TensorSpec([None], tf.int64), tf.TensorSpec([2], tf.int32)

        @tf.function(input_signature=[tf.TensorSpec([None, *network.image_shape]), labels, seed], autograph=False)
        def log_odds(images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(images)
                odds = CrossEntropy()(tf.ensure_shape(draw(images, seed), [1, None, None]), labels, labels)
            return [odds, tape.gradient(odds, images)]

        self._log_odds = log_odds

    def each(
        self, images: np.ndarray, labels: np.ndarray, draws: int, rng: np.random.Generator
    ) -> Iterator[dict[str, np.ndarray]]:
        """For so many different draws, two gradients in the shape of the `images`.

        That of the "margin" is of the log odds against the label. That of the "loss" is of the cross-entropy, which is
        the same times the chance of an error. It is in float64, where a sure draw's does not round to zero.
        """
        for number in rng.choice(self.fixed or 2**30, min(draws, self.fixed or draws), replace=False):
            odds, gradient = (part.numpy().astype(float) for part in self._log_odds(images, labels, [int(number), 0]))
            yield {"loss": special.expit(odds)[:, None, None, None] * gradient, "margin": gradient}

    def agreement(self, images: np.ndarray, labels: np.ndarray, seed: int) -> dict[str, np.ndarray]:
        """For each gradient and image, the mean product of two different draws' over the mean square of one's.

        It is 1 if all draws agree, and 0 if their expectation vanishes. With agreement a, the mean of n draws has
        sqrt(a + (1 - a) / n) of the length of one, where both are roots of mean squares.
        """
        sums = {name: np.zeros(images.shape) for name in ("loss", "margin")}
        squares = {name: np.zeros(len(images)) for name in sums}
        for gradients in self.each(images, labels, self.available, np.random.default_rng(seed)):
            for name, gradient in gradients.items():
                sums[name] += gradient
                squares[name] += _squared(gradient)
        tiny = np.finfo(float).tiny
        return {
            name: (_squared(sums[name]) - squares[name]) / (self.available - 1) / np.maximum(squares[name], tiny)
            for name in sums
        }

    def attack(
        self, images: np.ndarray, labels: np.ndarray, threat: Threat, *, steps: int, draws: int, seed: int
    ) -> np.ndarray:
        """FGSM for one step and otherwise PGD, on the mean gradient of the loss over new `draws` at each step."""
        rng, current = np.random.default_rng(seed), images if steps == 1 else threat.random_start(images, seed)
        for _ in range(steps):
            direction = np.sign(sum(found["loss"] for found in self.each(current, labels, draws, rng)))
            current = threat.project(current + np.float32(threat.epsilon * min(REACH / steps, 1) * direction), images)
        return current


def _squared(gradients: np.ndarray) -> np.ndarray:
    return np.square(gradients).sum(axis=(1, 2, 3))
