"""One call of an outside model: from images in [0, 1] to the inputs it expects, and from its answer to scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.interface import SCORES, Activated, Foreign, Shape, channels_first
from tfp_robust.errors import InputError


def preprocess(images: Any, feed: Feed) -> Any:
    """What the model is given for `images` `[batch, height, width, channels]` in [0, 1], a tensor or an array."""
    (low, high), mean, std = feed.input_range, np.array(feed.mean, "f"), np.array(feed.std, "f")
    return (low + (high - low) * (images[..., ::-1] if feed.channels == "bgr" else images) - mean) / std


class Caller:
    """Calls `model` on preprocessed inputs, and gives its scores as `[draws, batch, ..., outputs]`.

    Args:
        model: what is called.
        segmenter: whether it gives scores for each pixel. A coarser grid of them is enlarged bilinearly.
    """

    def __init__(self, model: Foreign, *, segmenter: bool) -> None:
        self.model, self._shaped = model, _by_pixel if segmenter else _by_image

    def __call__(self, inputs: tf.Tensor) -> Activated:
        found = unpacked(self.model.call(arranged(inputs, self.model.shape)))
        return Activated(*(None if part is None else self._shaped(part, inputs) for part in found))


def unpacked(given: Any) -> Activated:
    """The scores in a model's answer, which may be a dictionary or a list."""
    if isinstance(given, Mapping):
        given = [given[name] for name in SCORES if name in given][:1] or list(given.values())
    if type(given) in (list, tuple) and (isinstance(given[0], Activated) or len(getattr(given[0], "shape", ()))):
        if len(given) > 1:
            raise InputError(f"the model has {len(given)} outputs: pass a callable that gives only the scores")
        given = given[0]
    return given if isinstance(given, Activated) else Activated.of(given)


def arranged(inputs: tf.Tensor, declared: Shape | None) -> tf.Tensor:
    """`inputs` `[batch, height, width, channels]` in the layout that the model declares for one of them."""
    if channels_first(declared):
        return tf.transpose(inputs, [0, 3, 1, 2])
    if declared and len(declared) == 1:
        return tf.reshape(inputs, [-1, *declared])
    return inputs[..., 0] if declared and len(declared) == 2 else inputs


def _by_image(given: Any, images: tf.Tensor) -> tf.Tensor:
    scores, count = tf.convert_to_tensor(given), images.shape[0]  # None in a graph for any batch
    shape = tuple(scores.shape)
    if count == 1 and len(shape) < 2:  # squeezed
        shape = (1, scores.shape.num_elements())
    if len(shape) == 4 and shape[1:3] == (1, 1):  # from a last convolution or pooling
        shape = (shape[0], shape[3])
    if not scores.dtype.is_floating or not 1 <= len(shape) <= 3 or shape[1 if len(shape) == 3 else 0] != count:
        raise InputError(f"the model gives {scores.dtype.name} {shape} for {count} images, not a score per class")
    return tf.reshape(tf.cast(scores, tf.float32), [-1, tf.shape(images)[0], shape[-1] if len(shape) > 1 else 1])


def _by_pixel(given: Any, frames: tf.Tensor) -> tf.Tensor:
    scores, (height, width) = tf.convert_to_tensor(given), frames.shape[1:3]
    shape = tuple(scores.shape)
    if not scores.dtype.is_floating or len(shape) != 4 or not 0.8 < shape[1] * width / shape[2] / height < 1.25:
        raise InputError(
            f"the model gives {scores.dtype.name} {shape} for frames of {tuple(frames.shape)}, and not scores of "
            "the shape [batch, height, width, classes]"
        )
    return tf.image.resize(tf.cast(scores, tf.float32), [height, width])[tf.newaxis]
