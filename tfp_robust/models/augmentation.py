"""Random changes of viewpoint and light for training. None resembles a perturbation or attack that is scored."""

import math

import tensorflow as tf

from tfp_robust.models.recipe import Augmentation


def augment(images: tf.Tensor, seed: tf.Tensor, limits: Augmentation) -> tf.Tensor:
    """Change each of the square `images`, in [0, 1], by its own uniform draws within `limits`."""
    draws = tf.random.stateless_uniform([9, tf.shape(images)[0]], seed, -1.0, 1.0)
    right, down, turn, zoom, brightness, contrast, *coins = tf.unstack(draws)

    def per_image(values: tf.Tensor) -> tf.Tensor:
        return values[:, None, None, None]

    if limits.mirror:
        images = tf.where(per_image(coins[0] > 0), images[:, ::-1], images)
        images = tf.where(per_image(coins[1] > 0), images[:, :, ::-1], images)
        images = tf.where(per_image(coins[2] > 0), tf.transpose(images, [0, 2, 1, 3]), images)
    if limits.shift or limits.rotate or limits.zoom:
        size = images.shape[1]
        centre, angle, scale = (size - 1) / 2, turn * math.radians(limits.rotate), tf.exp(zoom * limits.zoom)
        cos, sin = scale * tf.cos(angle), scale * tf.sin(angle)
        x = centre * (1 - cos + sin) + right * limits.shift * size
        y = centre * (1 - cos - sin) + down * limits.shift * size
        images = tf.raw_ops.ImageProjectiveTransformV3(
            images=images,
            transforms=tf.stack([cos, -sin, x, sin, cos, y, tf.zeros_like(x), tf.zeros_like(x)], axis=1),
            output_shape=[size, size],
            fill_value=0.0,
            interpolation="BILINEAR",
            fill_mode="NEAREST",
        )
    if limits.light:
        mean = tf.reduce_mean(images, axis=[1, 2, 3], keepdims=True)
        images = mean + (images - mean) * per_image(tf.exp(contrast * limits.light))
        images = tf.clip_by_value(images * per_image(tf.exp(brightness * limits.light)), 0.0, 1.0)
    return images
