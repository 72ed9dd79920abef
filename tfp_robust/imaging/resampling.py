"""Bilinear resampling as a product with matrices, so that each image of a batch can have its own geometry."""

import tensorflow as tf


def separable(images: tf.Tensor, down: tf.Tensor, across: tf.Tensor) -> tf.Tensor:
    """Each image's rows mixed by its matrix in `down` and its columns by that in `across`, `[batch, new, old]`."""
    return tf.einsum("nxw,nywc->nyxc", across, tf.einsum("nyh,nhwc->nywc", down, images))


def _bilinear(pixels: tf.Tensor, new: tf.Tensor, old: tf.Tensor, start: tf.Tensor, size: int) -> tf.Tensor:
    """Weights on an axis of `size` for `pixels` of a copy of its `old` pixels from `start`, resized to `new`."""
    sources = start + tf.clip_by_value((pixels + 0.5) * old / new - 0.5, 0, old - 1)
    return tf.nn.relu(1 - tf.abs(sources[..., None] - tf.range(size, dtype=tf.float32)))


def placed(size: int, lengths: tf.Tensor, starts: tf.Tensor) -> tf.Tensor:
    """Matrices that shrink an axis to `lengths` and put it at `starts`, with zeros around it."""
    inside, lengths = tf.range(size, dtype=tf.float32) - starts[:, None], lengths[:, None]
    weights = _bilinear(inside, lengths, size, 0, size)
    return tf.where(((inside >= 0) & (inside < lengths))[..., None], weights, 0.0)


def enlarged(images: tf.Tensor, tops: tf.Tensor, lefts: tf.Tensor, side: int) -> tf.Tensor:
    """A square of `side` pixels from each image, at the image's size."""
    down, across = (
        _bilinear(tf.range(size, dtype=tf.float32), size, side, starts[:, None], size)
        for size, starts in zip(images.shape[1:3], (tops, lefts), strict=True)
    )
    return separable(images, down, across)
