"""APGD for segmenters, on the loss of Croce, Singh and Hein (2024)."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfp_robust.attacks.apgd import APGD
from tfp_robust.attacks.objectives import Objective
from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import Predictor, cross_entropy, log_mean_probability
from tfp_robust.core.threat import Attack, Threat


@dataclass(frozen=True)
class JensenShannon(Objective):
    """Twice the divergence between each pixel's prediction and its label, summed over a frame.

    It is bounded, so pixels that are wrong already stop drawing on the budget. Under the cross-entropy they never do.
    """

    def loss(self, logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        surprise = cross_entropy(labels, log_mean_probability(logits))  # zero where void, and so is the divergence
        p = tf.exp(-surprise)
        return tf.reduce_sum(2 * math.log(2) - (1 + p) * tf.math.log1p(p) - p * surprise, axis=[1, 2])

    def reached(self, logits: tf.Tensor, labels: tf.Tensor, *, noisy: bool) -> tf.Tensor:
        return tf.zeros(tf.shape(labels)[:1], tf.bool)


@options
class PixelAPGD(Attack):
    steps: Count = 50

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return APGD(steps=self.steps, objective=JensenShannon())(predictor, images, labels, threat, seed=seed)
