"""Mean-field inference in a conditional random field (Krähenbühl and Koltun, 2011), as differentiable steps.

References:
- Krähenbühl and Koltun (2011): https://arxiv.org/abs/1210.5644
- Teichmann and Cipolla (2019): https://arxiv.org/abs/1805.04777
"""

from itertools import product
from typing import Annotated

import tensorflow as tf
from pydantic import Field

from tfp_robust.core.options import Count, NonNegative, Positive, options


@options
class CRF:
    """A Potts model in which pixels within `radius` of each other pull towards one label if they look alike.

    The window is the truncation of Teichmann and Cipolla (2019), and so is passing the messages on a coarser grid.
    """

    steps: Annotated[Count, Field(le=100)] = 5
    radius: Annotated[Count, Field(le=8)] = 2  # in cells of the grid
    stride: Count = 2  # pixels to a cell's side
    weight: NonNegative = 1.0  # the pull of a near cell of the same colour
    color: Positive = 0.025  # the standard deviation of the kernel in colour; in place it is `radius`

    def refine(self, images: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """The logits of the approximate marginals, from those of a segmenter, `[batch, height, width, classes]`."""
        offsets = [pair for pair in product(range(-self.radius, self.radius + 1), repeat=2) if any(pair)]

        def coarse(x: tf.Tensor) -> tf.Tensor:  # channels first, so that a weight spreads over whole rows
            return tf.transpose(tf.nn.avg_pool2d(x, self.stride, self.stride, "SAME"), [0, 3, 1, 2])

        def neighbours(x: tf.Tensor) -> list[tf.Tensor]:
            (height, width), r = x.shape[2:], self.radius
            padded = tf.pad(x, [[0, 0], [0, 0], [r, r], [r, r]])
            return [tf.slice(padded, [0, 0, r + down, r + right], [-1, -1, height, width]) for down, right in offsets]

        colors, weights = coarse(images) / self.color, []
        for (down, right), other in zip(offsets, neighbours(colors), strict=True):
            apart, unlike = down**2 + right**2, tf.reduce_sum(tf.math.squared_difference(colors, other), 1, True)
            weights.append(self.weight * tf.exp(-(unlike + apart / self.radius**2) / 2))
        refined = logits
        for _ in range(self.steps):
            beliefs = neighbours(coarse(tf.nn.softmax(refined)))
            pull = tf.add_n([weight * belief for weight, belief in zip(weights, beliefs, strict=True)])
            refined = logits + tf.image.resize(tf.transpose(pull, [0, 2, 3, 1]), logits.shape[1:3])
        return refined
