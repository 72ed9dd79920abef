"""ONNX's layers (https://onnx.ai/onnx/operators/). Inputs come by position, and attributes under ONNX's names."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.twin import layers, values
from tfp_robust.adapters.twin.layers import Pads
from tfp_robust.adapters.twin.values import Value, elementwise, numbers

NEAREST: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _pads(x: Value, window: Sequence[int], given: dict[str, Any]) -> Pads:
    if not given.get("auto_pad", "").startswith("SAME"):
        top, left, bottom, right = given.get("pads", [0] * 4)
        return [(top, bottom), (left, right)]
    same = layers.same_pads(x, window, given.get("strides", (1, 1)), given.get("dilations", (1, 1)))
    return same if given["auto_pad"] == "SAME_UPPER" else [(after, before) for before, after in same]


def _conv(x: Value, kernel: Value, bias: Value | None = None, **given: Any) -> Value:
    if x.rank == 3:  # as a map with one row
        before, after = given.get("pads", (0, 0))
        flat = {name: [1, *given.get(name, [1])] for name in ("strides", "dilations")} | {"pads": [0, before, 0, after]}
        return values.squeeze(_conv(values.unsqueeze(x, 2), values.unsqueeze(kernel, 2), bias, **given | flat), 2)
    steps = given.get("strides", (1, 1)), given.get("dilations", (1, 1))
    return layers.convolve(x, kernel.array().transpose(2, 3, 1, 0), bias, *steps, _pads(x, kernel.shape[2:], given))


def _pool(x: Value, *, largest: bool, kernel_shape: list[int], **given: Any) -> Value:
    strides, stated = given.get("strides", (1, 1)), _pads(x, kernel_shape, given)
    pads = list(stated)
    for axis, (before, after) in enumerate(stated if given.get("ceil_mode") else []):
        end = before + x.shape[2 + axis]
        last = math.ceil((end + after - kernel_shape[axis]) / strides[axis]) * strides[axis]
        if last < end:  # a window may not start in the padding
            pads[axis] = before, last + kernel_shape[axis] - end
    if largest:
        return layers.max_pool(x, kernel_shape, strides, pads)
    return layers.average_pool(x, kernel_shape, strides, pads, stated if given.get("count_include_pad") else None)


def _gemm(x: Value, y: Value, bias: Value | None = None, *, alpha: float = 1, beta: float = 1, **given: int) -> Value:
    x, y = (values.transpose(part) if given.get(f"trans{name}") else part for name, part in (("A", x), ("B", y)))
    shift = None if bias is None else layers.affine(bias, Value.of(beta))
    return layers.affine(layers.matmul(x, y), None if alpha == 1 else Value.of(alpha), shift)


def _einsum(*parts: Value, equation: str) -> Value:
    inputs, output = equation.replace(" ", "").split("->")
    runs = next(letter for letter in "ZYXWVUzyxwvu" if letter not in equation)
    terms = [term if part.constant else runs + term for term, part in zip(inputs.split(","), parts, strict=True)]
    tensors = [values.captured(part.array()) if part.constant else part.laid(range(part.rank)) for part in parts]
    result = tf.einsum(f"{','.join(terms)}->{runs}{output}", *tensors)
    return Value(result, tuple(result.shape[1:]), tuple(range(result.shape.rank - 1)))


def _attention(query: Value, key: Value, value: Value, *, scale: float | None = None, **modes: Any) -> Value:
    scores = layers.matmul(query, values.transpose(key, [0, 1, 3, 2]))
    return layers.matmul(layers.softmax(layers.affine(scores, Value.of(scale or query.shape[3] ** -0.5))), value)


def _batch_norm(x: Value, *weights: Value, epsilon: float = 1e-5, **training: Any) -> Value:
    gain, bias, mean, variance = (layers.by_channel(part, x).array() for part in weights)
    scale = gain / np.sqrt(variance + epsilon)
    return layers.affine(x, Value.of(scale), Value.of(bias - mean * scale))


def _instance_norm(x: Value, *weights: Value, epsilon: float = 1e-5) -> Value:
    standardized = layers.standardize(x, range(2, x.rank), epsilon)
    return layers.affine(standardized, *(layers.by_channel(part, x) for part in weights))


def _group_norm(x: Value, *weights: Value, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    groups = layers.standardize(values.reshape(x, [x.shape[0], num_groups, -1]), [2], epsilon)
    return layers.affine(values.reshape(groups, x.shape), *(layers.by_channel(part, x) for part in weights))


def _layer_norm(x: Value, *weights: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Value:
    return layers.affine(layers.standardize(x, range(axis % x.rank, x.rank), epsilon), *weights)


def _response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return layers.on_maps(lambda maps: tf.nn.local_response_normalization(maps, size // 2, bias, alpha / size, beta), x)


def _dropout(x: Value, ratio: Any = 0.5, training: Value | None = None, **seed: int) -> Value:
    if not any(numbers(training)):
        return x
    return elementwise(lambda data: tf.nn.dropout(data, *numbers(ratio) or [0.5]), x)


def _cubic(distances: np.ndarray, a: float) -> np.ndarray:
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), a * np.polyval([1, -5, 8, -4], distances)
    return np.select([distances <= 1, distances < 2], [near, far])


def _sources(old: int, new: int, scale: float, mode: str) -> np.ndarray:
    """Where each of `new` pixels lies among the `old` ones. The runtime finds that in float32, which settles ties."""
    places, factor = np.arange(new, dtype=np.float32), np.float32(scale)
    return {
        "half_pixel": (places + 0.5) / factor - 0.5,
        "pytorch_half_pixel": ((places + 0.5) / factor - 0.5) * (new > 1),
        "tf_half_pixel_for_nn": (places + 0.5) / factor,
        "align_corners": places * (old - 1) / max(new - 1, 1),
        "asymmetric": places / factor,
    }[mode]


def _resize(x: Value, roi: Any = None, scales: Any = None, sizes: Any = None, **given: Any) -> Value:
    mode = given.get("mode", "nearest")
    kernel = partial(_cubic, a=given.get("cubic_coeff_a", -0.75)) if mode == "cubic" else layers.triangle
    for place, axis in enumerate(axis % x.rank for axis in given.get("axes", range(x.rank))):
        old = x.shape[axis]
        scale = numbers(sizes)[place] / old if numbers(sizes) else numbers(scales)[place]
        new = numbers(sizes)[place] if numbers(sizes) else int(np.float32(old * scale))
        if scale == 1:
            continue
        sources = _sources(old, new, scale, given.get("coordinate_transformation_mode", "half_pixel"))
        if mode == "nearest":
            nearest = NEAREST[given.get("nearest_mode", "round_prefer_floor")](sources)
            x = values.gather(x, Value.of(nearest.clip(0, old - 1).astype(int)), axis)
        else:
            narrowing = min(scale, 1) if given.get("antialias") else 1
            widened = partial(lambda distances, by: kernel(distances * by), by=narrowing)
            x = layers.resample(x, axis, sources, widened, inside=bool(given.get("exclude_outside")))
    return x


def _upsample(x: Value, scales: Any, mode: str = "nearest") -> Value:
    return _resize(x, scales=scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="floor")


def _flat_softmax(x: Value, axis: int = 1, *, log: bool = False) -> Value:
    rows = values.reshape(x, [*x.shape[:axis], -1])
    return values.reshape(layers.softmax(rows, log=log), x.shape)


LAYERS: dict[str, Callable[..., Any]] = {
    "Attention": _attention,
    "AveragePool": partial(_pool, largest=False),
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: values.reduce(tf.reduce_mean, x, range(2, x.rank)),
    "GlobalMaxPool": lambda x: values.reduce(tf.reduce_max, x, range(2, x.rank)),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": partial(layers.softmax, log=True),
    "LRN": _response_norm,
    "MatMul": layers.matmul,
    "MaxPool": partial(_pool, largest=True),
    "Resize": _resize,
    "Softmax": layers.softmax,
    "Upsample": _upsample,
}

EARLIER: dict[str, tuple[int, Callable[..., Any]]] = {
    "LogSoftmax": (13, partial(_flat_softmax, log=True)),
    "Resize": (11, _upsample),
    "Softmax": (13, _flat_softmax),
}
"""Operators whose meaning has changed: the opset that changed it, and what they did before."""
