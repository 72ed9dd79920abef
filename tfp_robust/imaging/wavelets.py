"""Wavelet denoising by BayesShrink (Chang, Yu and Vetterli, 2000), on Haar wavelets.

Soft thresholding is the MAP estimate of a coefficient under Gaussian noise and a Laplace prior. Each channel of each
image sets its own noise level and thresholds, and the gradient goes through those too.
"""

import math

import tensorflow as tf

_HAAR = [[0.5, 0.5, 0.5, 0.5], [0.5, -0.5, 0.5, -0.5], [0.5, 0.5, -0.5, -0.5], [0.5, -0.5, -0.5, 0.5]]
"""From the four pixels of a square to its mean and three details, the diagonal one last. It is its own inverse."""

_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6744897501960817


def denoised(images: tf.Tensor, noise: float | None = None) -> tf.Tensor:
    """`noise` is the standard deviation to assume, instead of an estimate."""
    height, width, channels = images.shape[1:]
    planes = tf.reshape(tf.transpose(images, [0, 3, 1, 2]), [-1, height, width, 1])
    levels = max(int(math.log2(min(height, width))) - 3, 1)  # scikit-image's default
    planes = tf.reshape(_shrunk(planes, levels, noise), [-1, channels, height, width])
    return tf.clip_by_value(tf.transpose(planes, [0, 2, 3, 1]), 0, 1)


def _haar(squares: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.reshape(squares, [-1, 4]) @ _HAAR, [-1, *squares.shape[1:]])


def _noise(details: tf.Tensor) -> tf.Tensor:
    """The noise's standard deviation, from the median size of the `details` that are not zero."""
    sizes = tf.abs(tf.reshape(details, [-1, details.shape[1:].num_elements()]))
    order = tf.math.top_k(tf.stop_gradient(sizes), sizes.shape[1] // 2 + 1).indices
    count = tf.math.count_nonzero(sizes > 1e-6, axis=1, keepdims=True, dtype=tf.int32)
    middle = tf.gather(order, tf.concat([tf.maximum(count - 1, 0) // 2, count // 2], 1), batch_dims=1)
    return tf.reduce_mean(tf.gather(sizes, middle, batch_dims=1), 1)[:, None, None, None] / _MEDIAN_OF_ABSOLUTE_NORMAL


def _shrunk(planes: tf.Tensor, levels: int, noise: tf.Tensor | float | None) -> tf.Tensor:
    if not levels:
        return planes
    height, width = planes.shape[1:3]
    even = tf.pad(planes, [[0, 0], [0, height % 2], [0, width % 2], [0, 0]], "SYMMETRIC")
    mean, details = tf.split(_haar(tf.nn.space_to_depth(even, 2)), [1, 3], axis=-1)
    noise = _noise(details[..., 2]) if noise is None else noise
    signal = tf.maximum(tf.reduce_mean(tf.square(details), [1, 2], keepdims=True) - noise**2, 1e-12)
    details = tf.sign(details) * tf.nn.relu(tf.abs(details) - noise**2 * tf.math.rsqrt(signal))
    joined = _haar(tf.concat([_shrunk(mean, levels - 1, noise), details], axis=-1))
    return tf.nn.depth_to_space(joined, 2)[:, :height, :width]
