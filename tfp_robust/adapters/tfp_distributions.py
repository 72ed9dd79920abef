"""A model that ends in a TFP distribution is read through the distribution's parameters, never through a sample."""

from typing import Any

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_robust.adapters.activations import last_activation, stable
from tfp_robust.adapters.interface import Activated, Outputs
from tfp_robust.errors import InputError


def distribution_of(output: Any) -> tfd.Distribution | None:
    """The distribution that a model's `output` is, or that a TFP layer turned into this tensor. Otherwise None."""
    output = getattr(output, "_tfp_distribution", output)
    return output if isinstance(output, tfd.Distribution) else None


def scores_of(distribution: tfd.Distribution) -> tuple[Activated, Outputs]:
    """The probabilities and the logits `[batch, ..., classes]` of a distribution over classes, and their kind."""
    distribution = _unwrapped(distribution)
    if isinstance(distribution, tfd.Bernoulli):
        logits = _logits(distribution)
        return Activated(tf.sigmoid(logits), logits), "sigmoid"
    if _is_a(distribution, "MixtureSameFamily"):
        weights = tf.nn.log_softmax(_categorical_logits(distribution.mixture_distribution))
        components = tf.nn.log_softmax(_categorical_logits(distribution.components_distribution))
        logits = tf.reduce_logsumexp(weights[..., tf.newaxis] + components, axis=-2)
    else:
        logits = _categorical_logits(distribution)
    return Activated(tf.nn.softmax(logits), logits), "probabilities"


def _is_a(distribution: tfd.Distribution, name: str) -> bool:
    """TFP makes some distributions as a private twin of the class that was asked for, so `isinstance` fails."""
    return type(distribution).__name__.removeprefix("_") == name


def _unwrapped(distribution: tfd.Distribution) -> tfd.Distribution:
    if hasattr(distribution, "tensor_distribution"):  # what a TFP layer returns
        return _unwrapped(distribution.tensor_distribution)
    return _unwrapped(distribution.distribution) if _is_a(distribution, "Independent") else distribution


def _categorical_logits(distribution: tfd.Distribution) -> tf.Tensor:
    distribution = _unwrapped(distribution)
    if not isinstance(distribution, tfd.Categorical | tfd.OneHotCategorical):
        raise InputError(
            f"the model ends in a {type(distribution).__name__} distribution, which gives no probabilities of classes: "
            "pass a callable that gives the scores"
        )
    return _logits(distribution)


def _logits(distribution: tfd.Distribution) -> tf.Tensor:
    """For a distribution that was given probabilities, these are what went into their softmax or sigmoid."""
    if distribution.probs is None:
        logits = distribution.logits_parameter()
        return stable(logits) if tf.is_symbolic_tensor(logits) else logits
    probabilities, binary = distribution.probs, isinstance(distribution, tfd.Bernoulli)
    if tf.is_symbolic_tensor(probabilities):
        found, kind = last_activation(probabilities)
        if kind == ("sigmoid" if binary else "probabilities"):
            return found.logits
    elif (logits := Activated.of(probabilities).logits) is not None:
        again = tf.sigmoid(logits) if binary else tf.nn.softmax(logits)
        if tf.reduce_max(tf.abs(again - probabilities)) < 1e-5:
            return logits
    logits = tf.math.log(probabilities + 1e-30)
    return logits - tf.math.log(1 - probabilities + 1e-30) if binary else logits
