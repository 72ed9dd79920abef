"""From images in [0, 1] to what a user's model expects, and from its outputs to logits."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.stats import binomtest

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.foreign import Activated, Foreign
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.predictor import log_mean_probability
from tfp_robust.errors import InputError, blamed_on

RANGES = ((0.0, 1.0), (0.0, 255.0), (-1.0, 1.0), (-0.5, 0.5), (-128.0, 127.0))
PROBE_IMAGES = 256
FAR_BETTER = 0.05
"""Another feed is far better if it gets this share more of the images right, and a sign test puts that below 1 %."""

Shape = tuple[int | None, ...]


def image_shape(declared: Shape | None) -> Shape:
    """Height, width and channels from the shape of one input. None stands for any."""
    if declared is None:
        return None, None, None
    if len(declared) == 2:
        return *declared, 1
    if len(declared) != 3:
        raise InputError(f"the model takes inputs of shape {declared}, not images: pass a callable that reshapes them")
    return (*declared[1:], declared[0]) if _channels_first(declared) else declared


def _channels_first(declared: Shape | None) -> bool:
    return declared is not None and len(declared) == 3 and declared[0] in (1, 3) and declared[2] not in (1, 3, None)


def fit(images: np.ndarray, shape: Shape) -> np.ndarray:
    """The images at the model's size and in its colours. This comes before any attack, so ε is in its own pixels."""
    height, width, channels = (wanted or found for wanted, found in zip(shape, images.shape[1:], strict=True))
    if (height, width) != images.shape[1:3]:
        images = tf.image.resize(images, [height, width], antialias=True).numpy()
    if (images.shape[3], channels) == (3, 1):
        images = images @ np.array([[0.299], [0.587], [0.114]], np.float32)
    elif (images.shape[3], channels) == (1, 3):
        images = images.repeat(3, axis=3)
    elif images.shape[3] != channels:
        raise InputError(f"the model takes {channels} channels and the images have {images.shape[3]}")
    return images.clip(0, 1)


def _are_probabilities(outputs: np.ndarray) -> bool:
    sums_to_one = outputs.shape[-1] == 1 or np.allclose(outputs.sum(axis=-1), 1, atol=0.02)
    return bool(sums_to_one and 0 <= outputs.min() <= outputs.max() <= 1 + 1e-5)


class Fed:
    """A foreign model as a function from images in [0, 1] to logits `[draws, batch, classes]`.

    One call on `images` shows whether it takes tensors or only arrays, and what kind of numbers it gives.
    """

    def __init__(self, model: Foreign, feed: Feed, images: Array) -> None:
        self._model, self._feed = model, feed
        self._convert: Callable[[tf.Tensor], Any] = tf.identity
        batch = tf.constant(images[batches(images)[0]])
        with blamed_on(f"the model fails on a batch of shape {tuple(batch.shape)}"):
            try:
                first = self._outputs(batch)
            except (AttributeError, TypeError, ValueError):
                self._convert = np.array
                first = self._outputs(batch)
        with blamed_on("the model fails on a batch of one image, and attacks need batches of every size"):
            self._outputs(batch[:1])
        if not np.isfinite(first.outputs).all():
            raise InputError("the model's outputs are not finite on clean images")
        # Probabilities under the last softmax are a fault of the deployed model, so they are not looked past.
        self._uses_logits = first.logits is not None and not _are_probabilities(first.logits.numpy())
        self._probabilities = not self._uses_logits and _are_probabilities(first.outputs.numpy())
        self.draws, self.answer = len(first.outputs), (*first.outputs.shape[2:-1], max(first.outputs.shape[-1], 2))

    def by_draw(self, given: Any, images: tf.Tensor) -> tf.Tensor:
        """A model's outputs for these images as `[draws, batch, outputs]`."""
        outputs, count = tf.convert_to_tensor(given), images.shape[0]  # None in a graph for any batch
        shape = tuple(outputs.shape)
        if count == 1 and len(shape) < 2:  # squeezed
            shape = (1, outputs.shape.num_elements())
        if not outputs.dtype.is_floating or not 1 <= len(shape) <= 3 or shape[len(shape) == 3] != count:
            raise InputError(f"the model gives {outputs.dtype.name} {shape} for {count} images, not a score per class")
        return tf.reshape(tf.cast(outputs, tf.float32), [-1, tf.shape(images)[0], shape[-1] if len(shape) > 1 else 1])

    def _outputs(self, images: tf.Tensor) -> Activated:
        (low, high), declared = self._feed.input_range, self._model.shape
        inputs = low + (high - low) * (images[..., ::-1] if self._feed.channels == "bgr" else images)
        if _channels_first(declared):
            inputs = tf.transpose(inputs, [0, 3, 1, 2])
        given = self._model.call(self._convert(inputs[..., 0] if len(declared or ()) == 2 else inputs))
        if isinstance(given, Mapping):
            given = [given[name] for name in ("logits", "probabilities") if name in given][:1] or list(given.values())
        if type(given) in (list, tuple) and (isinstance(given[0], Activated) or len(getattr(given[0], "shape", ()))):
            if len(given) > 1:
                raise InputError(f"the model has {len(given)} outputs: pass a callable that gives only the scores")
            given = given[0]
        found = given if isinstance(given, Activated) else Activated.of(given)
        return Activated(*(None if part is None else self.by_draw(part, images) for part in found))

    def __call__(self, images: tf.Tensor) -> tf.Tensor:
        found = self._outputs(images)
        outputs = found.logits if self._uses_logits else found.outputs
        if outputs.shape[-1] == 1:
            outputs = tf.concat([1 - outputs if self._probabilities else tf.zeros_like(outputs), outputs], axis=-1)
        return tf.math.log(tf.nn.relu(outputs) + 1e-30) if self._probabilities else outputs

    def labels(self, images: np.ndarray) -> np.ndarray:
        parts = [log_mean_probability(self(tf.constant(images[rows]))) for rows in batches(images)]
        return np.concatenate(parts).argmax(axis=-1)


def refuse_misfeeding(model: Foreign, feed: Feed, images: Array, labels: np.ndarray, fed: type[Fed] = Fed) -> None:
    """Stop if another usual input range or channel order suits the model far better than `feed`."""
    rows = np.random.default_rng(0).permutation(len(labels))[:PROBE_IMAGES]  # they may be sorted by class
    images, known = images[rows], labels[rows] >= 0  # masks have void pixels
    labels = labels[rows][known]
    given = fed(model, feed, images).labels(images)[known] == labels
    orders = dict.fromkeys([feed.channels, "rgb", "bgr"] if images.shape[3] == 3 else [feed.channels])
    best, right = feed, given
    for channels, input_range in product(orders, dict.fromkeys([feed.input_range, *RANGES])):
        other = Feed(input_range=input_range, channels=channels)
        try:
            predicted = fed(model, other, images).labels(images)[known]
        except InputError:  # the model itself refuses this range
            continue
        if np.sum(predicted == labels) > right.sum() and len(set(predicted)) > 1:  # nonsense may give one class
            best, right = other, predicted == labels
    won, lost = int((right & ~given).sum()), int((given & ~right).sum())
    if won - lost >= FAR_BETTER * len(labels) and binomtest(won, won + lost, alternative="greater").pvalue < 0.01:
        raise InputError(
            f"the model gets {given.mean():.0%} right as it is fed, and {right.mean():.0%} with "
            f"{best.options_against(feed)}: a model that is fed wrongly cannot be judged"
        )


class FedFrames(Fed):
    def by_draw(self, given: Any, images: tf.Tensor) -> tf.Tensor:
        outputs, (height, width) = tf.convert_to_tensor(given), images.shape[1:3]
        shape = tuple(outputs.shape)
        if not outputs.dtype.is_floating or len(shape) != 4 or not 0.8 < shape[1] * width / shape[2] / height < 1.25:
            raise InputError(
                f"the model gives {outputs.dtype.name} {shape} for frames of {tuple(images.shape)}, and not scores of "
                "the shape [batch, height, width, classes]"
            )
        return tf.image.resize(tf.cast(outputs, tf.float32), [height, width])[tf.newaxis]
