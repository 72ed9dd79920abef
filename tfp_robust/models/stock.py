"""The KL terms of TFP's stock variational layers, taken out of a user's model so that training scales them once.

A stock layer adds its KL divergence unscaled, unless its author gave it a `kernel_divergence_fn` or a `kl_weight`
that divides by the size of her training set. The two cannot be told apart, so neither is used.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

Term = Callable[[], tuple[tfd.Distribution, tfd.Distribution]]
"""Gives the posterior and the prior of some weights."""


def take_terms(layers: Iterable[Any]) -> list[Term]:
    """Stop these built layers from adding KL terms to their `losses`, and give one term for each kernel or bias."""
    terms: list[Term] = []
    for layer in layers:
        if isinstance(layer, tfp.layers.DenseVariational) and layer.built:
            layer._kl_divergence_fn = _nothing
            terms.append(_general(layer))
        for part in ("kernel", "bias"):
            pair = getattr(layer, f"{part}_posterior", None), getattr(layer, f"{part}_prior", None)
            if getattr(layer, f"{part}_divergence_fn", None) and all(side is not None for side in pair):
                setattr(layer, f"{part}_divergence_fn", _nothing)
                terms.append(lambda pair=pair: pair)  # type: ignore[misc]
    return terms


def _nothing(*_: object) -> tf.Tensor:
    """A layer that added no loss at all would be given that of its first trace again by Keras."""
    return tf.zeros([])


def _general(layer: tfp.layers.DenseVariational) -> Term:
    def term() -> tuple[tfd.Distribution, tfd.Distribution]:
        inputs = tf.zeros([1, layer.input_spec.axes[-1]], layer.dtype)
        return layer._posterior(inputs), layer._prior(inputs)

    return term


def divergence(posterior: tfd.Distribution, prior: tfd.Distribution) -> tf.Tensor:
    """KL(posterior, prior) in nats: exact where TFP has a formula, and else estimated from one draw."""
    try:
        terms = tfd.kl_divergence(posterior, prior)
    except NotImplementedError:
        weights = posterior.sample()
        terms = tf.reduce_sum(posterior.log_prob(weights)) - tf.reduce_sum(prior.log_prob(weights))
    return tf.cast(tf.reduce_sum(terms), tf.float32)


def scales(posterior: tfd.Distribution) -> np.ndarray:
    """The standard deviation of each weight that is not a point, flattened. Without a formula, that of 100 draws."""
    try:
        found = posterior.stddev().numpy()
    except NotImplementedError:
        found = posterior.sample(100, seed=(0, 0)).numpy().std(axis=0)
    return found[found > 0]
