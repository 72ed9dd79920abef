"""Random changes of viewpoint and light for training. None resembles a perturbation or attack that is scored."""

import math

import tensorflow as tf

from tfp_robust.core.recipe import Augmentation


def _warped(images: tf.Tensor, transforms: tf.Tensor, interpolation: str, fill: str) -> tf.Tensor:
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=transforms,
        output_shape=images.shape[1:3],
        fill_value=-1.0,
        interpolation=interpolation,
        fill_mode=fill,
    )


def augment(images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor, limits: Augmentation) -> tuple[tf.Tensor, tf.Tensor]:
    """Change each of the `images`, in [0, 1], by its own uniform draws within `limits`.

    Labels that are masks move along, and are void where a frame has been continued past its edge.
    """
    masks = labels.shape.rank == 3
    draws = tf.random.stateless_uniform([9, tf.shape(images)[0]], seed, -1.0, 1.0)
    right, down, turn, zoom, brightness, contrast, *coins = tf.unstack(draws)

    def per_image(values: tf.Tensor) -> tf.Tensor:
        return values[:, None, None, None]

    if limits.mirror:
        images = tf.where(per_image(coins[1] > 0), images[:, :, ::-1], images)
    if limits.mirror and masks:
        labels = tf.where(coins[1][:, None, None] > 0, labels[:, :, ::-1], labels)
    elif limits.mirror:
        images = tf.where(per_image(coins[0] > 0), images[:, ::-1], images)
        images = tf.where(per_image(coins[2] > 0), tf.transpose(images, [0, 2, 1, 3]), images)
    if limits.shift or limits.rotate or limits.zoom:
        (height, width), angle = images.shape[1:3], turn * math.radians(limits.rotate)
        cos, sin = (tf.exp(zoom * limits.zoom) * part(angle) for part in (tf.cos, tf.sin))
        aspect = (height - 1) / (width - 1)
        x = (width - 1) / 2 * (1 - cos + sin * aspect) + right * limits.shift * width
        y = (height - 1) / 2 * (1 - cos - sin / aspect) + down * limits.shift * height
        transforms = tf.stack([cos, -sin, x, sin, cos, y, tf.zeros_like(x), tf.zeros_like(x)], axis=1)
        images = _warped(images, transforms, "BILINEAR", "NEAREST")
        if masks:
            labels = _warped(labels[..., None], transforms, "NEAREST", "CONSTANT")[..., 0]
    if limits.light:
        mean = tf.reduce_mean(images, axis=[1, 2, 3], keepdims=True)
        images = mean + (images - mean) * per_image(tf.exp(contrast * limits.light))
        images = tf.clip_by_value(images * per_image(tf.exp(brightness * limits.light)), 0.0, 1.0)
    return images, labels
