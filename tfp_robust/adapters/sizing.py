"""The size and colours that a model takes, and images brought to them."""

import hashlib
import math

import numpy as np
import tensorflow as tf
from PIL import Image

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.interface import Foreign, Shape, channels_first
from tfp_robust.adapters.opening import Ensemble, Model, undefended
from tfp_robust.core.arrays import Array, batches, by_batch, collect
from tfp_robust.core.predictor import Predictor
from tfp_robust.data.images import Resize
from tfp_robust.errors import InputError
from tfp_robust.models import TrainedModel

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


def declared_shape(model: Model) -> Shape:
    """The height, width and channels that the model itself asks for."""
    bare = undefended(model)
    if isinstance(bare, Ensemble):
        return _common_shape([input_shape(member.model, member.feed or Feed()) for member in bare.members])
    if isinstance(bare, Predictor):
        return bare.facts.shape
    if not isinstance(bare, Foreign):
        return (bare.network if isinstance(bare, TrainedModel) else bare).image_shape
    if bare.shape is None:
        return None, None, None
    if len(bare.shape) == 2:
        return *bare.shape, 1
    if len(bare.shape) == 1 and (side := math.isqrt(bare.shape[0] or 0)) ** 2 == bare.shape[0]:
        return side, side, 1  # such as MNIST's 784. Flat colour images come in two layouts, so they are refused
    if len(bare.shape) != 3:
        raise InputError(
            f"the model takes inputs of shape {bare.shape}, not images: pass a callable that reshapes them"
        )
    return (*bare.shape[1:], bare.shape[0]) if channels_first(bare.shape) else bare.shape


def _common_shape(shapes: list[Shape]) -> Shape:
    sides = [set(side) - {None} for side in zip(*shapes, strict=True)]
    if max(map(len, sides)) > 1:
        taken = " and ".join(dict.fromkeys("x".join(str(side or "any") for side in shape) for shape in shapes))
        raise InputError(f"the members of an ensemble must take the same images, and these take {taken}")
    return tuple(side.pop() if side else None for side in sides)


def input_shape(model: Model, feed: Feed) -> Shape:
    """The `declared_shape`, completed by what the `feed` says."""
    height, width, channels = declared_shape(model)
    if feed.image_size:
        if height not in (None, feed.image_size[0]) or width not in (None, feed.image_size[1]):
            raise InputError(
                f"the model takes images of {height or 'any'}x{width or 'any'}, not {size_text(feed.image_size)}: "
                "leave out --image-size (image_size in Python or a TOML file)"
            )
        height, width = feed.image_size
    return height, width, channels or (1 if feed.channels == "grey" else None)


def size_text(shape: Shape) -> str:
    """Height and width, as in `96x128`."""
    return f"{shape[0]}x{shape[1]}"


def fit(images: Array, shape: Shape, resize: Resize = "antialiased") -> Array:
    """The images at that size and in those colours. This comes before any attack, so ε is in the model's pixels."""
    height, width, channels = (wanted or found for wanted, found in zip(shape, images.shape[1:], strict=True))
    if (height, width, channels) == images.shape[1:]:
        return images
    if channels != images.shape[3] and {channels, images.shape[3]} != {1, 3}:
        raise InputError(f"the model takes {channels} channels and the images have {images.shape[3]}")

    def fitted(batch: np.ndarray) -> np.ndarray:
        if (height, width) != batch.shape[1:3]:
            batch = _resized(batch, height, width, resize)
        if channels != batch.shape[3]:
            batch = batch @ LUMA if channels == 1 else batch.repeat(3, axis=3)
        return batch.clip(0, 1)

    return collect((fitted(images[rows]) for rows in batches(images)), like=images)


def _resized(batch: np.ndarray, height: int, width: int, resize: Resize) -> np.ndarray:
    if resize != "nearest":
        return tf.image.resize(batch, [height, width], antialias=resize == "antialiased").numpy()
    # Where two pixels are equally near, TensorFlow may take another than Pillow, which Keras's `load_img` calls.
    places = np.arange(batch.shape[1] * batch.shape[2], dtype=np.int32).reshape(batch.shape[1:3])
    nearest = np.asarray(Image.fromarray(places).resize((width, height), Image.Resampling.NEAREST))
    return batch.reshape(len(batch), -1, batch.shape[3])[:, nearest]


def canonical_order(images: Array, labels: np.ndarray | None = None) -> np.ndarray:
    """Row numbers that sort the images by a hash of their pixels, and equal images by their labels `[n]`.

    It is a shuffle that does not depend on the order that the images came in.
    """
    hashes = by_batch(lambda batch: [hashlib.sha256(image.tobytes()).hexdigest() for image in batch], images)
    return np.lexsort([hashes] if labels is None else [labels, hashes])
