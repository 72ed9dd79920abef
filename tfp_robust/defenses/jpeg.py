"""JPEG compression at a random quality.

References:
- Dziugaite et al. (2016): https://arxiv.org/abs/1608.00853
- Arnab et al. (2018), who try it as a defense: https://arxiv.org/abs/1711.09856
"""

from typing import Annotated, ClassVar

import tensorflow as tf
from pydantic import Field

from tfp_robust.core.options import Count, options
from tfp_robust.defenses.defense import RangedDefense, straight_through, uniform

Quality = Annotated[Count, Field(le=100)]


@options
class JPEG(RangedDefense):
    """The real codec, with colour at half the resolution. It has no gradient, so attacks see straight through it."""

    lowest: Quality = 50
    highest: Quality = 100

    name: ClassVar[str] = "jpeg"

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        def recompress(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            content = tf.raw_ops.EncodeJpegVariableQuality(images=pair[0], quality=pair[1])
            return tf.io.decode_jpeg(content, images.shape[3], dct_method="INTEGER_ACCURATE")

        qualities = self.lowest + tf.cast((self.highest - self.lowest + 1) * uniform(images, seed, 1)[0], tf.int32)
        pixels = tf.saturate_cast(tf.round(tf.stop_gradient(images) * 255), tf.uint8)
        decoded = tf.map_fn(recompress, (pixels, qualities), fn_output_signature=tf.uint8)
        return straight_through(images, tf.cast(decoded, tf.float32) / 255)
