"""FGSM as segmenters meet it, on the schedule of Kurakin et al. (2017, https://arxiv.org/abs/1611.01236)."""

import math
from typing import ClassVar

import numpy as np
import tensorflow as tf
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

from tfp_robust.attacks.cleverhans import cleverhans_arguments
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import options
from tfp_robust.core.predictor import Predictor, cross_entropy
from tfp_robust.core.threat import Threat


@options
class IterativeFGSM(Attack):
    """With ε in levels of 255: min(ε + 4, ⌈1.25 ε⌉) steps of min(1, ε). Void pixels are no part of the loss."""

    least_likely: ClassVar[bool] = False
    """Aim at the class that the clean image makes least likely, instead of away from the true one."""

    def schedule(self, epsilon: float) -> tuple[int, float]:
        """The number of steps and their size."""
        levels = round(255 * epsilon, 6)
        return math.ceil(min(levels + 4, 1.25 * levels)), min(1 / 255, epsilon)

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        if self.least_likely:
            labels = np.where(labels < 0, labels, np.argmin(predictor.scores(tf.constant(images)), axis=-1))
        steps, size = self.schedule(threat.epsilon)
        return projected_gradient_descent(
            **cleverhans_arguments(predictor, images, labels, threat),
            loss_fn=cross_entropy,
            targeted=self.least_likely,
            eps_iter=size,
            nb_iter=steps,
        ).numpy()


@options
class IterativeLeastLikely(IterativeFGSM):
    """The same steps toward each pixel's least likely class."""

    least_likely: ClassVar[bool] = True


@options
class LeastLikely(IterativeLeastLikely):
    """One step of the whole budget."""

    def schedule(self, epsilon: float) -> tuple[int, float]:
        return 1, epsilon
