"""Changes of colour.

References:
- Arnab et al. (2018), who try both as defenses: https://arxiv.org/abs/1711.09856
"""

from typing import ClassVar

import tensorflow as tf

from tfp_robust.core.options import Share, options
from tfp_robust.defenses.defense import Defense, uniform
from tfp_robust.errors import InputError
from tfp_robust.imaging.color_spaces import LUMA, from_hsv, to_hsv


def _needs_color(images: tf.Tensor, name: str) -> None:
    if images.shape[3] != 3:
        raise InputError(f"{name} needs RGB images, and these have {images.shape[3]} channels")


@options
class HSVJitter(Defense):
    """One uniform change of hue, saturation and value for each image."""

    hue: Share = 0.05  # turns either way
    saturation: Share = 0.2  # log of the largest factor
    value: Share = 0.2

    name: ClassVar[str] = "hsv-jitter"

    @property
    def random(self) -> bool:
        return any([self.hue, self.saturation, self.value])

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        _needs_color(images, self.name)
        turn, tint, light = (2 * draw[:, None, None] - 1 for draw in uniform(images, seed, 3))
        hue, saturation, value = tf.unstack(to_hsv(images), axis=-1)
        saturation = tf.minimum(saturation * tf.exp(self.saturation * tint), 1)
        value = tf.minimum(value * tf.exp(self.value * light), 1)
        changed = from_hsv(tf.stack([hue + self.hue * turn, saturation, value], axis=-1))
        return tf.clip_by_value(changed, 0, 1)


@options
class Grayscale(Defense):
    """Luma by the weights of ITU-R BT.601, in all three channels."""

    name: ClassVar[str] = "grayscale"

    @property
    def random(self) -> bool:
        return False

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        _needs_color(images, self.name)
        return tf.repeat(tf.reduce_sum(images * LUMA, -1, keepdims=True), 3, axis=-1)
