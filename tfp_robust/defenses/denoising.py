"""Wavelet denoising, alone and after pixel deflection.

References:
- Gowda and Yuan (2020): https://arxiv.org/abs/2003.05005
- Prakash et al. (2018): https://arxiv.org/abs/1801.08926
"""

from typing import ClassVar

import tensorflow as tf

from tfp_robust.core.options import Count, Positive, Share, options
from tfp_robust.defenses.defense import Defense
from tfp_robust.imaging.wavelets import denoised


@options
class WaveletDenoise(Defense):
    """The first step of the colour ensemble. Each image's noise is estimated from the image."""

    name: ClassVar[str] = "wavelet-denoise"

    @property
    def random(self) -> bool:
        return False

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return denoised(images)


@options
class PixelDeflection(Defense):
    """Prakash et al. (2018): some pixels take a random neighbour's colour, and the image is then denoised."""

    share: Share = 0.01  # of the pixels
    window: Count = 2  # how far a neighbour may lie, in pixels
    noise: Positive = 0.04  # the standard deviation that the denoiser assumes

    name: ClassVar[str] = "pixel-deflection"

    @property
    def random(self) -> bool:
        return self.share > 0

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        height, width, channels = images.shape[1:]
        draws = tf.random.stateless_uniform([tf.shape(images)[0], 3, height, width], seed)
        moves = tf.cast(tf.floor(draws[:, 1:] * (2 * self.window + 1)), tf.int32) - self.window
        down, right = tf.unstack(tf.where(draws[:, :1] < self.share, moves, 0), axis=1)
        rows = tf.clip_by_value(tf.range(height)[:, None] + down, 0, height - 1)
        columns = tf.clip_by_value(tf.range(width) + right, 0, width - 1)
        pixels = tf.reshape(images, [-1, height * width, channels])
        return denoised(tf.gather(pixels, rows * width + columns, batch_dims=1), self.noise)
