"""From a model's output back through its graph to the logits, which keep their gradient when it is confident."""

import math

import tensorflow as tf

from tfp_robust.adapters.interface import Activated, Outputs
from tfp_robust.errors import InputError

RESHAPES = {"Cast", "CheckNumerics", "EnsureShape", "ExpandDims", "Identity", "Reshape", "Squeeze"}
SUMS = {"Add", "AddN", "AddV2"}
LOG_MEAN = {"AddV2", "Exp", "Log", "Sub", "Sum"}
CATEGORICAL_SAMPLES = {"Multinomial", "StatelessMultinomial"}
UNIFORM_SAMPLES = {"RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2"}


def last_activation(outputs: tf.Tensor) -> tuple[Activated, Outputs | None]:
    """A graph's `outputs` `[batch, ..., classes]` with their logits, and their kind if the last operations tell it.

    A sample of a categorical or a Bernoulli distribution is replaced by that distribution's probabilities.
    """
    source = _source(outputs)
    if source.type == "Less" and _reaches(source.inputs[0], UNIFORM_SAMPLES, RESHAPES | SUMS | {"Mul"}):
        return last_activation(source.inputs[1])
    if _is_categorical_sample(outputs):
        logits = _logits_of_sample(outputs)
        return Activated(tf.nn.softmax(logits), logits), "probabilities"
    if source.type == "Sigmoid" and outputs.dtype.is_floating:
        return Activated(outputs, _shaped_like(source.inputs[0], outputs)), "sigmoid"
    if not outputs.dtype.is_floating or source.outputs[0].shape[-1:] != outputs.shape[-1:]:
        return Activated(outputs, None), None
    if source.type == "Softmax":
        return Activated(outputs, _shaped_like(stable(source.inputs[0]), outputs)), "probabilities"
    if source.type == "Exp" and _reaches(outputs, {"LogSoftmax"}, RESHAPES | LOG_MEAN):  # as in our own exports
        return Activated(outputs, _shaped_like(source.inputs[0], outputs)), None
    if (mixture := _log_of_softmaxes(outputs)) and math.isclose(mixture[1], 1, rel_tol=1e-3):
        return Activated(outputs, mixture[0]), "probabilities"
    if source.type == "Log" and _log_of_softmaxes(source.inputs[0]):
        return Activated(stable(outputs), None), "logits"
    return Activated(outputs, None), "logits" if source.type == "LogSoftmax" or _is_linear_layer(source) else None


def stable(logits: tf.Tensor) -> tf.Tensor:
    """The same logits. Where a graph takes them as the logarithm of a softmax, they are taken without rounding."""
    source = _source(logits)
    if source.type == "Log" and (found := _log_of_softmaxes(source.inputs[0])):
        return _shaped_like(found[0], logits)
    return logits


def _source(tensor: tf.Tensor, through: set[str] = RESHAPES) -> tf.Operation:
    while tensor.op.type in through:
        tensor = tensor.op.inputs[0]
    return tensor.op


def _reaches(tensor: tf.Tensor, wanted: set[str], through: set[str]) -> bool:
    """Whether an operation of a `wanted` type leads to `tensor` by operations of the types in `through` alone."""
    waiting, seen = [tensor.op], set()
    while waiting:
        op = waiting.pop()
        if op.type in wanted:
            return True
        if op.type in through and op not in seen:
            seen.add(op)
            waiting += [source.op for source in op.inputs]
    return False


def _shaped_like(tensor: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.reshape(tf.cast(tensor, tf.float32), tf.shape(other)), other.shape)


def _is_linear_layer(op: tf.Operation) -> bool:
    """Whether `op` ends a dense layer with no activation. One that follows a softmax may only regroup the classes."""
    if op.type in {"Add", "AddV2", "BiasAdd"}:
        op = _source(op.inputs[0])
    return op.type == "MatMul" and _source(op.inputs[0]).type not in {"Softmax", "Sigmoid"}


def _is_categorical_sample(tensor: tf.Tensor) -> bool:
    """A mixture's sample is a product of two. A product of a sample and scores, as in a random ensemble, is none."""
    op = _source(tensor, RESHAPES | {"Mean", "OneHot", "Sum", "Transpose"})
    if op.type in {"Mul", "MulNoNan"}:
        return all(map(_is_categorical_sample, op.inputs))
    return op.type in CATEGORICAL_SAMPLES


def _logits_of_sample(sample: tf.Tensor) -> tf.Tensor:
    source = _source(sample, RESHAPES | {"OneHot", "Transpose"})
    if source.type not in CATEGORICAL_SAMPLES or sample.shape.rank not in (None, 1, 2):
        raise InputError(
            "the model returns a sample of a distribution whose scores cannot be reached: "
            "save it so that it returns logits or probabilities, or pass the model itself to tfp_robust.audit"
        )
    logits = stable(source.inputs[0])
    return tf.reshape(logits, [tf.shape(sample)[0], logits.shape[-1] or -1])


def _log_of_softmaxes(tensor: tf.Tensor) -> tuple[tf.Tensor, float] | None:
    """If `tensor` is a softmax, or a sum or a mean of such: its logarithm, and what it adds up to over the classes."""
    op = _source(tensor)
    if not tensor.shape.rank or not tensor.dtype.is_floating or op.outputs[0].shape[-1:] != tensor.shape[-1:]:
        return None
    if op.type == "Softmax":
        return _shaped_like(tf.nn.log_softmax(tf.cast(op.inputs[0], tf.float32)), tensor), 1.0
    if op.type not in SUMS | {"Mean", "Pack", "RealDiv"}:
        return None
    parts = []
    for part in op.inputs[:1] if op.type in {"Mean", "RealDiv"} else op.inputs:
        if not (found := _log_of_softmaxes(part)):
            return None
        parts.append(found)
    logs, totals = zip(*parts, strict=True)
    if op.type in SUMS and all(log.shape.is_compatible_with(logs[0].shape) for log in logs):
        return _shaped_like(tf.reduce_logsumexp(tf.stack(logs), axis=0), tensor), sum(totals)
    if op.type == "Pack" and len(set(totals)) == 1 and 0 <= op.get_attr("axis") < logs[0].shape.rank:
        return _shaped_like(tf.stack(logs, op.get_attr("axis")), tensor), totals[0]
    number = tf.get_static_value(op.inputs[-1])
    if number is None or number.size != 1:
        return None
    if op.type == "RealDiv" and number > 0:
        return _shaped_like(logs[0] - math.log(number.item()), tensor), totals[0] / number.item()
    if op.type == "Mean" and number not in (-1, logs[0].shape.rank - 1):
        count = tf.cast(tf.shape(logs[0])[number.item()], tf.float32)
        return _shaped_like(tf.reduce_logsumexp(logs[0], number.item()) - tf.math.log(count), tensor), totals[0]
    return None
