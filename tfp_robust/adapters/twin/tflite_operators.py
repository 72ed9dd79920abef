"""Every TFLite operator that a twin has. Each takes the operator's options from the file, and then its inputs."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.twin import layers, values
from tfp_robust.adapters.twin.values import Value, elementwise, numbers

Operator = Callable[..., Any]

SAME = 0
FUSED: dict[int, Callable[[Value], Value]] = {
    0: lambda x: x,
    1: partial(layers.clip, low=0),
    2: partial(layers.clip, low=-1, high=1),
    3: partial(layers.clip, low=0, high=6),
    4: partial(elementwise, tf.tanh),
}
"""The activations that an operator may end with, by their numbers in the schema."""

ACTIVATIONS: dict[str, Callable[..., tf.Tensor]] = {
    "ADD_N": lambda *parts: reduce(tf.add, parts),
    "ELU": tf.nn.elu,
    "FLOOR_DIV": tf.math.floordiv,
    "NOT_EQUAL": tf.not_equal,
    "RELU6": tf.nn.relu6,
    "RELU_0_TO_1": lambda x: tf.clip_by_value(x, 0, 1),
    "RELU_N1_TO_1": lambda x: tf.clip_by_value(x, -1, 1),
    "RSQRT": tf.math.rsqrt,
    "SELECT": tf.where,
    "SQUARE": tf.square,
    "SQUARED_DIFFERENCE": tf.math.squared_difference,
    "ZEROS_LIKE": tf.zeros_like,
}


def _plain(function: Operator) -> Operator:
    """An operator that needs no options."""
    return lambda options, *inputs: function(*inputs)


def _channels_last(function: Operator) -> Operator:
    """An operator on `[batch, height, width, channels]`, from one on `[batch, channels, height, width]`."""
    return lambda options, x, *others: values.transpose(
        function(options, values.transpose(x, [0, 3, 1, 2]), *others), [0, 2, 3, 1]
    )


def _convolve(order: tuple[int, ...], options: Any, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    weights = kernel.array().transpose(order)
    steps = (options.strideH, options.strideW), (options.dilationHFactor, options.dilationWFactor)
    pads = layers.same_pads(x, weights.shape[:2], *steps) if options.padding == SAME else [(0, 0), (0, 0)]
    return layers.convolve(x, weights, bias, *steps, pads)


def _pool(pool: Operator, options: Any, x: Value) -> Value:
    window, strides = (options.filterHeight, options.filterWidth), (options.strideH, options.strideW)
    pads = layers.same_pads(x, window, strides) if options.padding == SAME else [(0, 0), (0, 0)]
    return pool(x, window, strides, pads)


def _dense(options: Any, x: Value, weights: Value, bias: Value | None = None) -> Value:
    rows = x if x.shape[-1] == weights.shape[1] else values.reshape(x, [-1, weights.shape[1]])
    result = layers.affine(layers.matmul(rows, values.transpose(weights)), shift=bias)
    return result if options and options.keepNumDims else values.reshape(result, [-1, weights.shape[0]])


def _batch_matmul(options: Any, x: Value, y: Value) -> Value:
    def swapped(part: Value) -> Value:
        return values.transpose(part, [*range(part.rank - 2), -1, -2])

    return layers.matmul(swapped(x) if options.adjX else x, swapped(y) if options.adjY else y)


def _resize(nearest: bool, options: Any, x: Value, size: Value) -> Value:
    resize = tf.raw_ops.ResizeNearestNeighbor if nearest else tf.raw_ops.ResizeBilinear
    how = {"align_corners": bool(options.alignCorners), "half_pixel_centers": bool(options.halfPixelCenters)}
    return layers.on_maps(lambda maps: resize(images=maps, size=numbers(size), **how), x)


def _response_norm(options: Any, x: Value) -> Value:
    settings = options.radius, options.bias, options.alpha, options.beta
    return layers.on_maps(lambda maps: tf.nn.local_response_normalization(maps, *settings), x)


def _strided_slice(options: Any, x: Value, *bounds: Value) -> Value:
    if options.ellipsisMask or options.newAxisMask:
        raise NotImplementedError("it has an ellipsis or a new axis")
    slices, dropped = {}, []
    for axis, (start, stop, step) in enumerate(zip(*map(numbers, bounds), strict=True)):
        if options.shrinkAxisMask >> axis & 1:
            slices[axis] = slice(start, start + 1 or None)
            dropped.append(axis)
        else:
            open_start, open_end = options.beginMask >> axis & 1, options.endMask >> axis & 1
            slices[axis] = slice(None if open_start else start, None if open_end else stop, step)
    return values.squeeze(values.cut(x, slices), dropped) if dropped else values.cut(x, slices)


def _slice(x: Value, starts: Value, sizes: Value) -> Value:
    bounds = enumerate(zip(numbers(starts), numbers(sizes), strict=True))
    return values.cut(x, {axis: slice(start, None if size < 0 else start + size) for axis, (start, size) in bounds})


def _pad(x: Value, widths: Value, value: Value | None = None, mode: str = "constant") -> Value:
    return values.pad(x, dict(enumerate(widths.array().tolist())), mode, *numbers(value))


def _split(x: Value, count: int, axis: int) -> list[Value]:
    return values.split(x, [x.shape[axis] // count] * count, axis)


def _reduce(function: Operator, options: Any, x: Value, axes: Value) -> Value:
    return values.reduce(function, x, axes, options and options.keepDims) if numbers(axes) else x


def _softmax(options: Any, x: Value) -> Value:
    return layers.softmax(x if options.beta == 1 else layers.affine(x, Value.of(options.beta)))


OPERATORS: dict[str, Operator] = {
    **{name: _plain(partial(elementwise, function)) for (_, name), function in layers.ELEMENTWISE.items()},
    **{name: _plain(partial(elementwise, function)) for name, function in ACTIVATIONS.items()},
    **{name: partial(_reduce, function) for (_, name), function in layers.REDUCTIONS.items()},
    "AVERAGE_POOL_2D": _channels_last(partial(_pool, layers.average_pool)),
    "BATCH_MATMUL": _batch_matmul,
    "BROADCAST_ARGS": _plain(lambda *shapes: Value.of(np.broadcast_shapes(*map(numbers, shapes)))),
    "BROADCAST_TO": _plain(values.expand),
    "CAST": lambda dtype, x: layers.cast(x, dtype),  # it is given the type of its result in place of options
    "CONCATENATION": lambda options, *parts: values.concat(*parts, axis=options.axis),
    "CONV_2D": _channels_last(partial(_convolve, (1, 2, 3, 0))),
    "DEPTHWISE_CONV_2D": _channels_last(partial(_convolve, (1, 2, 0, 3))),
    "DEQUANTIZE": _plain(lambda x: x),
    "EXPAND_DIMS": _plain(values.unsqueeze),
    "FILL": _plain(lambda shape, value: values.expand(value, shape)),
    "FULLY_CONNECTED": _dense,
    "GATHER": lambda options, x, indices: values.gather(x, indices, options.axis),
    "GELU": lambda options, x: elementwise(partial(tf.nn.gelu, approximate=bool(options and options.approximate)), x),
    "L2_NORMALIZATION": _plain(lambda x: values.along(tf.math.l2_normalize, x, [-1])),
    "LEAKY_RELU": lambda options, x: elementwise(partial(tf.nn.leaky_relu, alpha=options.alpha), x),
    "LOCAL_RESPONSE_NORMALIZATION": _channels_last(_response_norm),
    "LOG_SOFTMAX": _plain(partial(layers.softmax, log=True)),
    "MAX_POOL_2D": _channels_last(partial(_pool, layers.max_pool)),
    "MIRROR_PAD": lambda options, x, widths: _pad(x, widths, mode="symmetric" if options.mode else "reflect"),
    "PACK": lambda options, *parts: values.concat(
        *(values.unsqueeze(part, options.axis) for part in parts), axis=options.axis
    ),
    "PAD": _plain(_pad),
    "PADV2": _plain(_pad),
    "QUANTIZE": _plain(lambda x: x),
    "RANGE": _plain(layers.arange),
    "RESHAPE": lambda options, x, shape=None: values.reshape(x, shape if numbers(shape) else options.newShape),
    "RESIZE_BILINEAR": _channels_last(partial(_resize, False)),
    "RESIZE_NEAREST_NEIGHBOR": _channels_last(partial(_resize, True)),
    "REVERSE_V2": _plain(lambda x, axes: values.along(tf.reverse, x, numbers(axes))),
    "SHAPE": _plain(lambda x: Value.of(np.array(x.shape, np.int64))),
    "SLICE": _plain(_slice),
    "SOFTMAX": _softmax,
    "SPLIT": lambda options, axis, x: _split(x, options.numSplits, *numbers(axis)),
    "SPLIT_V": _plain(lambda x, sizes, axis: values.split(x, numbers(sizes), *numbers(axis))),
    "SQUEEZE": lambda options, x: values.squeeze(x, options and options.squeezeDims),
    "STRIDED_SLICE": _strided_slice,
    "TILE": _plain(values.tile),
    "TRANSPOSE": _plain(values.transpose),
    "UNPACK": lambda options, x: [values.squeeze(part, options.axis) for part in _split(x, options.num, options.axis)],
}


def apply(name: str, options: Any, *inputs: Value | None) -> Any:
    """The operator called `name`, followed by the activation that its `options` name."""
    return FUSED[getattr(options, "fusedActivationFunction", 0)](OPERATORS[name](options, *inputs))
