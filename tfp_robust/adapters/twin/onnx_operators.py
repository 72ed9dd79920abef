"""Every ONNX operator that a twin has. Inputs come by position, and attributes under ONNX's names.

What is an attribute in an early opset and an input in a later one is a single parameter here.
"""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.twin import layers, values
from tfp_robust.adapters.twin.onnx_layers import LAYERS
from tfp_robust.adapters.twin.onnx_quantized import QUANTIZED
from tfp_robust.adapters.twin.values import Value, elementwise, numbers

ACTIVATIONS: dict[str, Callable[..., tf.Tensor]] = {
    "BiasGelu": lambda x, bias: tf.nn.gelu(x + bias),
    "Celu": lambda x, alpha=1.0: alpha * tf.nn.elu(x / alpha),
    "Elu": lambda x, alpha=1.0: tf.nn.relu(x) + alpha * tf.math.expm1(-tf.nn.relu(-x)),
    "Erf": tf.math.erf,
    "FastGelu": lambda x, bias=0.0: tf.nn.gelu(x + bias, approximate=True),
    "Gelu": lambda x, approximate="none": tf.nn.gelu(x, approximate == "tanh"),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: tf.nn.relu6(6 * alpha * x + 6 * beta) / 6,
    "IsNaN": tf.math.is_nan,
    "LeakyRelu": lambda x, alpha=0.01: tf.nn.leaky_relu(x, alpha),
    "Mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "QuickGelu": lambda x, alpha=1.702: x * tf.sigmoid(alpha * x),
    "Reciprocal": tf.math.reciprocal,
    "Selu": lambda x, **defaults: tf.nn.selu(x),
    "Softplus": tf.nn.softplus,
    "Softsign": tf.nn.softsign,
    "Sum": lambda *parts: functools.reduce(tf.add, parts),
    "Swish": lambda x, alpha=1.0: x * tf.sigmoid(alpha * x),
}


def _elementwise(function: Callable[..., tf.Tensor], *inputs: Value, fmod: int = 0, **attributes: Any) -> Value:
    return elementwise(partial(function, **attributes), *inputs)


def _reduce(function: Any, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    return x if noop_with_empty_axes and not numbers(axes) else values.reduce(function, x, axes, keepdims)


def _reshape(x: Value, shape: Value, allowzero: int = 0) -> Value:
    return values.reshape(x, [size if size or allowzero else x.shape[axis] for axis, size in enumerate(numbers(shape))])


def _slice(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    count = len(numbers(starts))
    bounds = (np.clip(numbers(part), -(2**30), 2**30).tolist() for part in (starts, ends))
    slices = map(slice, *bounds, numbers(steps) or [1] * count)
    return values.cut(x, dict(zip(numbers(axes) or range(count), slices, strict=True)))


def _split(x: Value, split: Any = None, *, num_outputs: int, axis: int = 0) -> list[Value]:
    size = math.ceil(x.shape[axis] / num_outputs)
    return values.split(x, numbers(split) or [*[size] * (num_outputs - 1), -1], axis)


def _pad(x: Value, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Value:
    pairs = np.reshape(numbers(pads), (2, -1)).T.tolist()
    return values.pad(x, dict(zip(numbers(axes) or range(x.rank), pairs, strict=True)), mode, *numbers(value))


def _clip(x: Value, min: Any = None, max: Any = None) -> Value:
    return layers.clip(x, *numbers(min) or [-np.inf], *numbers(max))


def _noise(draw: Callable[..., tf.Tensor], like: Value, *parameters: float) -> Value:
    runs = 1 if like.constant else tf.shape(like.data)[0]
    return Value(draw([runs, *like.data.shape[1:]], *parameters), like.shape, like.axes)


def _fused(layer: str, *inputs: Value, activation: str, activation_params: Any = (), **given: Any) -> Value:
    """A layer and its activation, as ONNX Runtime's optimizer joins them."""
    named = [given.pop(name) for name in ("activation_alpha", "activation_beta") if name in given]
    result = layers.affine(LAYERS[layer](*inputs[:3], **given), None, *inputs[3:])
    if activation in ACTIVATIONS:
        return elementwise(lambda data: ACTIVATIONS[activation](data, *activation_params, *named), result)
    return OPERATORS[activation](result, *activation_params)


def _branch(condition: Value, *results: Value) -> list[Value]:
    """The results of the first branch, or those of the second, which follow them."""
    return list(results[: len(results) // 2] if numbers(condition)[0] else results[len(results) // 2 :])


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: partial(_elementwise, function) for (name, _), function in layers.ELEMENTWISE.items()},
    **{name: partial(_elementwise, function) for name, function in ACTIVATIONS.items()},
    **{name: partial(_reduce, function) for (name, _), function in layers.REDUCTIONS.items()},
    **LAYERS,
    **QUANTIZED,
    "Cast": lambda x, to, **saturation: layers.cast(x, to),
    "CastLike": lambda x, like, **saturation: layers.cast(x, tf.as_dtype(like.data.dtype).as_numpy_dtype),
    "Clip": _clip,
    "Concat": values.concat,
    "ConstantOfShape": lambda shape, value=0.0: Value.of(np.full(numbers(shape), np.ravel(value)[0])),
    "Expand": values.expand,
    "Flatten": lambda x, axis=1: values.reshape(x, [math.prod(x.shape[:axis]), -1]),
    "FusedConv": partial(_fused, "Conv"),
    "FusedGemm": partial(_fused, "Gemm"),
    "Gather": values.gather,
    "Identity": lambda x: x,
    "If": _branch,
    "Pad": _pad,
    "RandomNormalLike": lambda x, mean=0.0, scale=1.0, **_: _noise(tf.random.normal, x, mean, scale),
    "RandomUniformLike": lambda x, low=0.0, high=1.0, **_: _noise(tf.random.uniform, x, low, high),
    "Range": layers.arange,
    "ReduceL2": partial(_reduce, tf.math.reduce_euclidean_norm),
    "ReduceLogSumExp": partial(_reduce, tf.reduce_logsumexp),
    "ReduceSumSquare": partial(_reduce, lambda x, axes, keepdims: tf.reduce_sum(tf.square(x), axes, keepdims)),
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: Value.of(np.array(x.shape[start:end], np.int64)),
    "Size": lambda x: Value.of(math.prod(x.shape)),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": values.squeeze,
    "Tile": values.tile,
    "Transpose": values.transpose,
    "Unsqueeze": values.unsqueeze,
}
