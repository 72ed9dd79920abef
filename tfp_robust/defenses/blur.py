"""Gaussian blur of a random width.

References:
- Arnab et al. (2018), who try it as a defense: https://arxiv.org/abs/1711.09856
"""

from typing import ClassVar

import tensorflow as tf

from tfp_robust.core.options import Positive, options
from tfp_robust.defenses.defense import RangedDefense, uniform
from tfp_robust.imaging.resampling import separable


@options
class GaussianBlur(RangedDefense):
    """Near an edge, the weights of the pixels that are there add up to one."""

    lowest: Positive = 0.5  # standard deviation, in pixels
    highest: Positive = 1.0

    name: ClassVar[str] = "gaussian-blur"

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        deviations = self.lowest + (self.highest - self.lowest) * uniform(images, seed, 1)[0]

        def weights(size: int) -> tf.Tensor:
            pixels = tf.range(size, dtype=tf.float32)
            return tf.nn.softmax(-tf.square((pixels[:, None] - pixels) / deviations[:, None, None]) / 2)

        return separable(images, *map(weights, images.shape[1:3]))
