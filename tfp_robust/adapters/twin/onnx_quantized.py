"""ONNX's quantized operators as float ones. `Graph` rounds their results, so only weights need their scales here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import tensorflow as tf

from tfp_robust.adapters.twin import layers, values
from tfp_robust.adapters.twin.onnx_layers import EARLIER, LAYERS
from tfp_robust.adapters.twin.values import Value, elementwise


def _spread(numbers: Value | None, x: Value, axis: int, block_size: int) -> np.ndarray:
    """A scale or a zero point for the tensor, for each slice or for each block, shaped to broadcast with `x`."""
    array = np.zeros((), np.float32) if numbers is None else numbers.array().astype(np.float32)
    if array.size == 1:
        return array.reshape(())
    if block_size:
        return array.take(np.arange(x.shape[axis]) // block_size, axis)
    return array.reshape(-1, *[1] * (x.rank - 1 - axis % x.rank))


def _quantize(x: Value, scale: Value, zero: Value | None = None, axis: int = 1, block_size: int = 0, **_: int) -> Value:
    if not x.constant:
        return x
    ends = ml_dtypes.iinfo(np.uint8 if zero is None else zero.data.dtype)
    steps = np.rint(x.array() / _spread(scale, x, axis, block_size)) + _spread(zero, x, axis, block_size)
    return Value.of(steps.clip(ends.min, ends.max))


def _real(x: Value, scale: Value, zero: Value | None = None, axis: int = 1, block_size: int = 0, **_: int) -> Value:
    if not x.constant:
        return x
    steps = x.array().astype(np.float32) - _spread(zero, x, axis, block_size)
    return Value.of(steps * _spread(scale, x, axis, block_size))


def _bias(input_scale: Value, weight_scale: Value, bias: Value | None = None) -> Value | None:
    return None if bias is None else Value.of(bias.array() * input_scale.array() * weight_scale.array())


def _conv(*inputs: Any, **given: Any) -> Value:
    x, scale, _, kernel, kernel_scale, kernel_zero, _, _, *bias = inputs
    real = _real(kernel, kernel_scale, kernel_zero, axis=0)
    return LAYERS["Conv"](x, real, _bias(scale, kernel_scale, *bias), **given)


def _gemm(*inputs: Any, **given: Any) -> Value:
    x, scale, _, weights, weight_scale, weight_zero, *bias = inputs[:7]
    real = _real(weights, weight_scale, weight_zero, axis=0 if given.get("transB") else 1)
    return LAYERS["Gemm"](x, real, _bias(scale, weight_scale, *bias), **given | {"beta": given.get("alpha", 1.0)})


def _binary(function: Callable[..., Value], *inputs: Any) -> Value:
    return function(_real(*inputs[:3]), _real(inputs[3], inputs[4], inputs[5], axis=-1))


def _concat(scale: Value, zero: Value, *inputs: Value, axis: int) -> Value:
    return values.concat(*map(_real, inputs[::3], inputs[1::3], inputs[2::3]), axis=axis)


def _pool(name: str, x: Value, *grids: Value, channels_last: int = 0, **given: Any) -> Value:
    if channels_last:
        return values.transpose(LAYERS[name](values.transpose(x, [0, 3, 1, 2]), **given), [0, 2, 3, 1])
    return LAYERS[name](x, **given)


def _softmax(x: Value, *grids: Value, opset: int, axis: int = -1) -> Value:
    changed, earlier = EARLIER["Softmax"]
    return (earlier if opset < changed else layers.softmax)(x, axis)


def _integer(name: str, axis: int, x: Value, y: Value, x_zero: Any = None, y_zero: Any = None, **given: Any) -> Value:
    """After `DynamicQuantizeLinear`, whose scale the twin takes to be 1."""
    return LAYERS[name](x, _real(y, Value.of(1.0), y_zero, axis), **given)


QUANTIZED: dict[str, Callable[..., Any]] = {
    "ConvInteger": partial(_integer, "Conv", 0),
    "DequantizeLinear": _real,
    "DynamicQuantizeLinear": lambda x: [x, Value.of(1.0), Value.of(0.0)],
    "MatMulInteger": partial(_integer, "MatMul", -1),
    "QGemm": _gemm,
    "QLinearAdd": partial(_binary, partial(elementwise, tf.add)),
    "QLinearAveragePool": partial(_pool, "AveragePool"),
    "QLinearConcat": _concat,
    "QLinearConv": _conv,
    "QLinearGlobalAveragePool": partial(_pool, "GlobalAveragePool"),
    "QLinearLeakyRelu": lambda x, *grids, alpha=0.01: elementwise(partial(tf.nn.leaky_relu, alpha=alpha), x),
    "QLinearMatMul": partial(_binary, layers.matmul),
    "QLinearMul": partial(_binary, partial(elementwise, tf.multiply)),
    "QLinearSigmoid": lambda x, *grids: elementwise(tf.sigmoid, x),
    "QLinearSoftmax": _softmax,
    "QuantizeLinear": _quantize,
}

OUTPUT_SCALE = {
    "QuantizeLinear": 1,
    "QLinearConcat": 0,
    "QGemm": 7,
    **dict.fromkeys(["QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul"], 6),
    **dict.fromkeys(["QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu"], 3),
    **dict.fromkeys(["QLinearSigmoid", "QLinearSoftmax"], 3),
}
"""The place of the result's scale among an operator's inputs. Its zero point follows."""

INPUT_SCALE = dict.fromkeys({"DequantizeLinear", *OUTPUT_SCALE} - {"QuantizeLinear", "QLinearConcat"}, 1)
"""The same for the scale of the first input."""
