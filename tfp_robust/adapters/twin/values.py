"""The tensors of a twin, and the operations that only rearrange or combine them.

A file's graph is followed at its own batch size, so all its shapes are known and its shape arithmetic is done once. The
twin adds a leading axis for many runs of that graph, and so takes batches of any size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf

Axes = tuple[int, ...]


@dataclass(frozen=True)
class Value:
    """One tensor of a file's graph, for many runs at once.

    A transposition only renames the `axes`. Feature maps therefore stay channels last from one convolution to the next,
    as TensorFlow's CPU kernels need, whatever order the file has.

    Attributes:
        data: `[runs, *(shape[axis] for axis in axes)]`. For a constant it is a NumPy array with one run.
        shape: The shape that the file's graph sees.
        axes: The order in which `data` holds the axes. Those of size 1 may be left out.
    """

    data: Any
    shape: tuple[int, ...]
    axes: Axes

    @classmethod
    def of(cls, array: Any) -> Self:
        """A constant. Floats become float32, and indices int64."""
        array = np.asarray(array)
        wanted = np.float32 if "float" in array.dtype.name else np.int64 if array.dtype == np.int32 else array.dtype
        return cls(array.astype(wanted, copy=False)[None], array.shape, tuple(range(array.ndim)))

    @property
    def constant(self) -> bool:
        """Whether it is the same for all images."""
        return isinstance(self.data, np.ndarray)

    @property
    def rank(self) -> int:
        """The number of axes that the file's graph sees."""
        return len(self.shape)

    def array(self) -> np.ndarray:
        """A constant's numbers, in its `shape`."""
        if not self.constant:
            raise NotImplementedError("a weight, an index or a shape depends on the image")
        return np.asarray(self.data)[0].transpose(np.argsort(self.axes)).reshape(self.shape)

    def laid(self, axes: Sequence[int]) -> tf.Tensor:
        """The data as `[runs, *(shape[axis] for axis in axes)]`. Only axes of size 1 may be left out."""
        sizes = [self.shape[axis] for axis in axes]
        if self.constant:
            left_out = [axis for axis in range(self.rank) if axis not in axes]
            return captured(self.array().transpose([*left_out, *axes]).reshape(1, *sizes))
        now, then = ([axis for axis in order if self.shape[axis] != 1] for order in (self.axes, axes))
        data = self.data
        if now != then:
            data = _shaped(data, [self.shape[axis] for axis in now])
            data = tf.transpose(data, [0, *(1 + now.index(axis) for axis in then)])
        return _shaped(data, sizes)

    def order_with(self, *needed: int) -> Axes:
        """Its present order of axes, followed by those of the `needed` ones that it leaves out."""
        return (*self.axes, *(axis for axis in needed if axis not in self.axes))

    def changed(self, data: tf.Tensor, axes: Axes) -> "Value":
        """A value of the same rank that holds `data`, whose axes after the first are `axes`."""
        sizes = dict(zip(axes, data.shape[1:], strict=True))
        return Value(data, tuple(sizes.get(axis, 1) for axis in range(self.rank)), axes)


def captured(array: np.ndarray) -> tf.Tensor:
    """`array` as a tensor outside the graph that is being traced, so that no copy of the graph copies the weights."""
    with tf.init_scope():
        return tf.constant(array)


def numbers(given: Any) -> list[Any]:
    """A constant or an attribute as a flat list, which is empty for None."""
    return [] if given is None else np.ravel(given.array() if isinstance(given, Value) else given).tolist()


def _shaped(data: tf.Tensor, sizes: list[int]) -> tf.Tensor:
    return data if list(data.shape[1:]) == sizes else tf.reshape(data, [-1, *sizes])


def transpose(x: Value, perm: Any = None) -> Value:
    """As `np.transpose`."""
    order = [axis % x.rank for axis in numbers(perm)] or list(reversed(range(x.rank)))
    return Value(x.data, tuple(x.shape[axis] for axis in order), tuple(map(order.index, x.axes)))


def reshape(x: Value, shape: Any) -> Value:
    """As `np.reshape`. Adding or dropping axes of size 1 leaves the data in its order."""
    sizes = np.broadcast_to(0, x.shape).reshape(numbers(shape)).shape
    if x.constant:
        return Value.of(x.array().reshape(sizes))
    old, new = ([axis for axis, size in enumerate(each) if size != 1] for each in (x.shape, sizes))
    if [x.shape[axis] for axis in old] == [sizes[axis] for axis in new]:
        kept = [axis for axis in x.axes if axis in old]
        return Value(x.laid(kept), sizes, tuple(new[old.index(axis)] for axis in kept))
    return Value(_shaped(x.laid(old), [sizes[axis] for axis in new]), sizes, tuple(new))


def squeeze(x: Value, axes: Any = None) -> Value:
    """As `np.squeeze`."""
    return reshape(x, np.broadcast_to(0, x.shape).squeeze(tuple(numbers(axes)) or None).shape)


def unsqueeze(x: Value, axes: Any) -> Value:
    """As `np.expand_dims`."""
    return reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), numbers(axes)).shape)


def ranked(x: Value, rank: int) -> Value:
    """`x` with leading axes of size 1, up to this rank."""
    added = rank - x.rank
    return Value(x.data, (1,) * added + x.shape, tuple(axis + added for axis in x.axes))


def _aligned(values: Sequence[Value], *needed: int) -> tuple[list[tf.Tensor], Value, Axes]:
    """The data of all `values` in the order of the largest one that varies; that value; and that order."""
    values = [ranked(value, max(each.rank for each in values)) for value in values]
    lead = max(values, key=lambda value: (not value.constant, math.prod(value.shape)))
    long = {axis for value in values for axis, size in enumerate(value.shape) if size != 1}
    axes = lead.order_with(*sorted({*long, *needed}))
    return [value.laid(axes) for value in values], lead, axes


def elementwise(function: Callable[..., tf.Tensor], *values: Value) -> Value:
    """Apply `function` to tensors that broadcast as in NumPy."""
    tensors, lead, axes = _aligned(values)
    if any(tensor.dtype.is_floating for tensor in tensors):  # a twin holds integer pixels as floats
        tensors = [tf.cast(tensor, tf.float32) if tensor.dtype.is_integer else tensor for tensor in tensors]
    return lead.changed(function(*tensors), axes)


def along(function: Callable[[tf.Tensor, list[int]], tf.Tensor], x: Value, axes: Sequence[int]) -> Value:
    """Apply `function` to the data and to the places that these axes have in it. It must keep the rank."""
    axes = [axis % x.rank for axis in axes]
    order = x.order_with(*axes)
    return x.changed(function(x.laid(order), [1 + order.index(axis) for axis in axes]), order)


def reduce(function: Callable[..., tf.Tensor], x: Value, axes: Any = None, keepdims: int = 1) -> Value:
    """Apply a reduction such as `tf.reduce_mean` over these axes, or over all."""
    axes = numbers(axes) or list(range(x.rank))
    result = along(lambda data, places: function(data, places, keepdims=True), x, axes)
    return result if keepdims else squeeze(result, axes)


def concat(*values: Value, axis: int) -> Value:
    """As `np.concatenate`."""
    if all(value.constant for value in values):
        return Value.of(np.concatenate([value.array() for value in values], axis))
    tensors, lead, axes = _aligned(values, axis := axis % values[0].rank)
    runs = tf.shape(lead.data)[0]
    tensors = [
        tf.broadcast_to(tensor, [runs, *tensor.shape[1:]]) if value.constant else tensor
        for tensor, value in zip(tensors, values, strict=True)
    ]
    return lead.changed(tf.concat(tensors, 1 + axes.index(axis)), axes)


def cut(x: Value, slices: dict[int, slice]) -> Value:
    """A slice along each of some axes."""

    def sliced(data: tf.Tensor, places: list[int]) -> tf.Tensor:
        parts = dict(zip(places, slices.values(), strict=True))
        return data[tuple(parts.get(place, slice(None)) for place in range(data.shape.rank))]

    return along(sliced, x, list(slices))


def split(x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    """Parts of these `sizes` along an axis."""
    order = x.order_with(axis := axis % x.rank)
    return [x.changed(part, order) for part in tf.split(x.laid(order), list(sizes), 1 + order.index(axis))]


def gather(x: Value, indices: Value, axis: int = 0) -> Value:
    """As `np.take`, with constant indices."""
    axis %= x.rank
    rows = indices.array().ravel() % x.shape[axis]
    taken = along(lambda data, places: tf.gather(data, rows, axis=places[0]), x, [axis])
    return reshape(taken, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def expand(x: Value, shape: Any) -> Value:
    """`x` broadcast with an array of this shape."""
    return elementwise(tf.multiply, x, Value.of(np.ones(numbers(shape), tf.as_dtype(x.data.dtype).as_numpy_dtype)))


def tile(x: Value, repeats: Any) -> Value:
    """As `np.tile`."""
    return x.changed(tf.tile(x.laid(range(x.rank)), [1, *numbers(repeats)]), tuple(range(x.rank)))


def pad(x: Value, widths: dict[int, Sequence[int]], mode: Any = "constant", value: float = 0.0) -> Value:
    """As `np.pad`, with the widths before and after each of some axes."""
    widths = {axis: pair for axis, pair in widths.items() if any(pair)}
    if mode != "constant":
        for axis, pair in widths.items():
            x = gather(x, Value.of(np.pad(np.arange(x.shape[axis]), pair, mode)), axis)
        return x

    def padded(data: tf.Tensor, places: list[int]) -> tf.Tensor:
        pairs = dict(zip(places, widths.values(), strict=True))
        return tf.pad(data, [pairs.get(place, (0, 0)) for place in range(data.shape.rank)], constant_values=value)

    return along(padded, x, list(widths))
