"""Optimizers whose rate rises and then falls to zero (Smith and Topin, 2018, https://arxiv.org/abs/1708.07120)."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tf_keras.optimizers.legacy import SGD, Adam, Optimizer

from tfp_robust.models.tuning import is_scale

PEAK = 0.2
"""The share of the steps after which the rate is highest."""

SCALE_RATE = 0.02
"""Adam's peak for the widths of a posterior. Their gradients are so small that SGD would leave them as they start."""

USUAL_WEIGHT = 0.03
"""Stands for the size of a bias or a gain, and of a kernel that is all zeros."""


class OneCycle:
    """Updates groups of variables, each with its own optimizer, over so many `steps`."""

    def __init__(self, steps: int) -> None:
        self.steps, self.iterations = steps, tf.Variable(0, dtype=tf.int64, trainable=False)
        self._groups: list[tuple[Optimizer, Sequence[tf.Variable], float]] = []

    @classmethod
    def from_scratch(cls, variables: Sequence[tf.Variable], steps: int, rate: float, decay: float) -> "OneCycle":
        """Nesterov SGD with weight `decay` on the kernels."""
        made, weights = cls(steps), [variable for variable in variables if not is_scale(variable)]
        made._groups = [
            (SGD(made._rate(rate), 0.9, nesterov=True), [w for w in weights if w.shape.rank > 1], decay),
            (SGD(made._rate(rate), 0.9, nesterov=True), [w for w in weights if w.shape.rank <= 1], 0.0),
            (Adam(made._rate(SCALE_RATE), epsilon=1e-12), list(filter(is_scale, variables)), 0.0),
        ]
        return made

    @classmethod
    def fine_tuning(cls, variables: Sequence[tf.Variable], steps: int, rate: float) -> "OneCycle":
        """Adam, whose `rate` is a share of each kernel's root mean square, so that it suits very different models."""
        made = cls(steps)
        for variable in variables:
            size = float(np.sqrt(np.mean(np.square(variable.numpy(), dtype=float)))) if variable.shape.rank > 1 else 0
            made._groups.append((Adam(made._rate(rate * (size or USUAL_WEIGHT))), [variable], 0.0))
        return made

    def done(self) -> tf.Tensor:
        """The share of the steps that have been taken."""
        return tf.cast(self.iterations, tf.float32) / self.steps

    def _rate(self, peak: float) -> Callable[[], tf.Tensor]:
        return lambda: peak * tf.minimum((self.done() + 1 / self.steps) / PEAK, (1 - self.done()) / (1 - PEAK))

    def update(self, loss: tf.Tensor, tape: tf.GradientTape) -> None:
        """Take one step down the `loss`."""
        gradients = tape.gradient(loss, [variables for _, variables, _ in self._groups])
        for (optimizer, variables, decay), found in zip(self._groups, gradients, strict=True):
            pairs = [(g + decay * v if decay else g, v) for g, v in zip(found, variables, strict=True) if g is not None]
            if pairs:
                optimizer.apply_gradients(pairs)
        self.iterations.assign_add(1)

    def variables(self) -> list[tf.Variable]:
        """All of its state, once `update` has been traced."""
        return [self.iterations, *(variable for optimizer, _, _ in self._groups for variable in optimizer.variables())]
