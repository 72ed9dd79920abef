"""Random resizing and padding (Xie et al., 2018)."""

from typing import Annotated, ClassVar

import tensorflow as tf
from pydantic import Field

from tfp_robust.defenses.defense import Defense, separable, uniform
from tfp_robust.options import Positive, options


def _placed(size: int, lengths: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """Matrices that shrink an axis bilinearly to `lengths` and put it at `places`, in [0, 1) of the room left."""
    pixels, lengths = tf.range(size, dtype=tf.float32), lengths[:, None]
    inside = pixels - tf.floor(places[:, None] * (size - lengths + 1))
    sources = tf.clip_by_value((inside + 0.5) * size / lengths - 0.5, 0, size - 1)
    weights = tf.nn.relu(1 - tf.abs(sources[..., None] - pixels))
    return tf.where(((inside >= 0) & (inside < lengths))[..., None], weights, 0.0)


@options
class ResizePad(Defense):
    """Shrinks an image by a whole number of pixels and pads it with black, so that the model keeps its input size."""

    smallest: Annotated[Positive, Field(lt=1)] = 299 / 331  # share of the side; at least one pixel less

    name: ClassVar[str] = "resize-pad"

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        (height, width), (scale, top, left) = images.shape[1:3], uniform(images, seed, 3)
        side = max(height, width)
        shortest = max(min(round(self.smallest * side), side - 1), 1)
        share = (shortest + tf.floor(scale * (side - shortest + 1))) / side
        down, across = (
            _placed(size, tf.maximum(tf.round(share * size), 1), place)
            for size, place in ((height, top), (width, left))
        )
        return separable(images, down, across)
