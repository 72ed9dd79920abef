"""`tfp_robust.laplace`: a trained classifier as a Bayesian one, without training it again."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.resizing import choose_resizing
from tfp_robust.adapters.sizing import fit, input_shape
from tfp_robust.adapters.target import adapt
from tfp_robust.api.auditing import opened
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.options import Positive, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.recipe import Architecture
from tfp_robust.errors import InputError, blamed_on, explained
from tfp_robust.posteriors.laplace import Features, GaussianLastLayer

MAX_WIDTH = 8192
"""The most inputs of the last layer, and the most classes."""

PRODUCTS = {"MatMul", "BatchMatMulV2", "BatchMatMulV3", "Conv2D", "Einsum"}
NOT_LINEAR = "laplace needs a model that ends in one dense layer, with nothing but a softmax or a sigmoid after it"


@options
class _Prior:
    prior_precision: Positive | None


@dataclass(frozen=True)
class _Extractor:
    """A user's model up to its last layer, as `GaussianLastLayer` takes it."""

    graph: Features
    image_shape: tuple[int, ...]

    architecture = Architecture()

    @property
    def size(self) -> tuple[int, ...]:
        return self.image_shape[:2]

    def features(self) -> Features:
        return self.graph

    def named_weights(self) -> dict[str, tf.Variable]:
        return {}  # they are constants in the graph


def laplace(
    model: Any, images: ArrayLike, labels: ArrayLike, *, prior_precision: float | None = None, **feeding: Any
) -> GaussianLastLayer:
    """A copy of `model` with a Gaussian posterior on its last layer, ready for `audit` and `export`.

    This is the Laplace approximation of Daxberger et al. (2021, https://arxiv.org/abs/2106.14806). The copy takes
    images in [0, 1], and numbers its classes as the labels do. `model` itself is not changed.

    Args:
        model: a Keras model or its file, which is not random and ends in a dense layer.
        images: those that the model was trained on, as `tfp_robust.audit` takes them. Fewer give a wider posterior.
        labels: their classes, as integers `[n]` or one-hot. They show that the model is fed rightly.
        prior_precision: that of the last layer's weights; a higher one gives a narrower posterior. By default it
            maximizes the marginal likelihood.
        **feeding: fields of `Feed`, such as `input_range`, which describe `model`.
    """
    with explained():
        prior, feed = _Prior(prior_precision=prior_precision), Feed(**feeding)
    subject, given, truth = opened(model, images, labels)
    resizing = choose_resizing(subject, lambda rows, way: given[rows], truth, feed)
    pictures = fit(given, input_shape(subject, feed), resizing.way)
    predictor = adapt(subject, pictures, truth, feed, graph=True).predictor
    if predictor.varies(pictures) or predictor.draws(pictures) > 1:
        raise InputError("laplace needs a single network that is not random: this model has several draws already")
    with blamed_on("laplace cannot take the model apart", ": it must use TensorFlow's operations alone"):
        features, weights = _last_layer(predictor, pictures)
    network = GaussianLastLayer("laplace", _Extractor(features, pictures.shape[1:]), weights.shape)
    network.infer(weights, pictures, prior.prior_precision)
    return network


def _centred(logits: tf.Tensor) -> np.ndarray:
    """Without the part that all classes share, which a softmax ignores and a log-softmax changes."""
    return logits[0].numpy() - logits[0].numpy().mean(axis=-1, keepdims=True)


def _last_layer(predictor: Predictor, images: Array) -> tuple[Features, np.ndarray]:
    """The features that go into the last product of the model's graph, and the weights from them to its logits.

    The weights, `[features + 1, classes]`, are read from the logits of unit features. So they hold whatever linear step
    follows the layer, and it does not matter how the model's layers are nested or which Keras made them.
    """
    whole = tf.function(lambda batch: predictor.sample(batch, tf.constant([0, 0])), autograph=False)
    traced = whole.get_concrete_function(tf.TensorSpec([None, *images.shape[1:]]))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)
    (pixels,), (logits,) = frozen.inputs, frozen.outputs
    inner = _last_product(logits).inputs[0]
    extract, finish = frozen.prune(pixels, inner), frozen.prune([pixels, inner], logits)

    batch = tf.constant(images[batches(images)[0]])
    found, expected = extract(batch), _centred(whole(batch))
    width = math.prod(found.shape[1:])
    if found.shape[0] != len(batch):
        raise InputError(NOT_LINEAR)
    if max(width, expected.shape[1]) > MAX_WIDTH:
        raise InputError(f"laplace takes a last layer of at most {MAX_WIDTH:,} inputs and outputs: this has {width:,}")
    units = np.eye(width + 1, width, dtype=np.float32).reshape(-1, *found.shape[1:])  # the last is zero
    parts = np.array_split(units, -(-len(units) // len(batch)))
    weights = np.concatenate([_centred(finish(batch[: len(part)], tf.constant(part))) for part in parts])
    weights[:-1] -= weights[-1]
    rebuilt = np.reshape(found, [-1, width]) @ weights[:-1] + weights[-1]
    if not np.allclose(rebuilt, expected, rtol=0, atol=1e-3 * max(np.abs(expected).max(), 1)):
        raise InputError(NOT_LINEAR)
    return lambda batch: tf.reshape(tf.cast(extract(batch), tf.float32), [-1, width]), weights


def _last_product(logits: tf.Tensor) -> tf.Operation:
    """The product that is fewest operations before the `logits`."""
    waiting = [logits.op]
    seen = set(waiting)
    for operation in waiting:
        if operation.type in PRODUCTS:
            return operation
        sources = [tensor.op for tensor in operation.inputs if tensor.op not in seen and tensor.dtype.is_floating]
        seen.update(sources)
        waiting += sources
    raise InputError(NOT_LINEAR)
