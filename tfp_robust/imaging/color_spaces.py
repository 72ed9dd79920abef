"""Conversions from sRGB in [0, 1], with gradients that are finite everywhere."""

import numpy as np
import tensorflow as tf

from tfp_robust.core.shadows import D65, RGB_TO_XYZ

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""The weights of ITU-R BT.601."""

_YUV = np.stack([LUMA, ([0, 0, 1] - LUMA) * 0.436010 / 0.886, ([1, 0, 0] - LUMA) * 0.614975 / 0.701])


def _mixed(images: tf.Tensor, matrix: np.ndarray) -> tf.Tensor:
    """Each pixel times `matrix`. A whole row at a time is many times faster than a product over three channels."""
    width = images.shape[2]
    by_row = tf.constant(np.kron(np.eye(width), matrix.T), tf.float32)
    return tf.reshape(tf.reshape(images, [-1, 3 * width]) @ by_row, [-1, *images.shape[1:]])


def to_yuv(images: tf.Tensor) -> tf.Tensor:
    """Luma and two colour differences, from RGB `[batch, height, width, 3]` in [0, 1]."""
    return _mixed(images, _YUV)


def to_lab(images: tf.Tensor) -> tf.Tensor:
    """CIELAB under the illuminant D65, with lightness from 0 to 100."""

    def power(values: tf.Tensor, exponent: float) -> tf.Tensor:  # the floor lies in the branch that is not taken
        return tf.exp(exponent * tf.math.log(tf.maximum(values, 1e-3)))

    linear = tf.where(images > 0.04045, power((images + 0.055) / 1.055, 2.4), images / 12.92)
    white = _mixed(linear, RGB_TO_XYZ / D65[:, None])
    roots = tf.where(white > (6 / 29) ** 3, power(white, 1 / 3), white / (3 * (6 / 29) ** 2) + 4 / 29)
    return _mixed(roots - 4 / 29, np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]]))


def to_hsv(images: tf.Tensor) -> tf.Tensor:
    """Hue in turns, saturation and value. Grey has the hue zero."""
    red, green, blue = tf.unstack(images, axis=-1)
    value = tf.reduce_max(images, -1)
    chroma = value - tf.reduce_min(images, -1)
    rise = tf.where(red == value, green - blue, tf.where(green == value, blue - red, red - green))
    sector = tf.where(red == value, 0.0, tf.where(green == value, 2.0, 4.0))
    hue = (sector + tf.math.divide_no_nan(rise, chroma)) / 6
    return tf.stack([hue - tf.floor(hue), tf.math.divide_no_nan(chroma, value), value], axis=-1)


def from_hsv(images: tf.Tensor) -> tf.Tensor:
    """RGB in [0, 1], from hue in turns, saturation and value, `[batch, height, width, 3]`."""
    hue, saturation, value = tf.split(images, 3, axis=-1)
    turned = hue + tf.constant([5, 3, 1], tf.float32) / 6
    sixths = 6 * (turned - tf.floor(turned))
    return value * (1 - saturation * tf.clip_by_value(tf.minimum(sixths, 4 - sixths), 0, 1))
