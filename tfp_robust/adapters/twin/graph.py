"""The graph of an ONNX or TFLite file in one form, and its evaluation in TensorFlow."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.twin.values import Value, elementwise

Role = Literal["move", "dequantize", "softmax", "sigmoid"]
"""What matters of an operator near the output. A move at most reshapes or rounds its first input."""


class Grid(NamedTuple):
    """The numbers that a quantized tensor can hold: `scale * (integer - zero)`, for integers from `low` to `high`."""

    scale: float
    zero: int
    low: int
    high: int

    def rounded(self, data: tf.Tensor) -> tf.Tensor:
        """The nearest of these numbers. Within their range, the gradient passes straight through."""
        ends = (self.scale * (end - self.zero) for end in (self.low, self.high))
        return tf.quantization.fake_quant_with_min_max_args(data, *ends, num_bits=(self.high - self.low).bit_length())


@dataclass(frozen=True)
class Node:
    """One operator of a graph.

    Attributes:
        operator: Its name in the file's format.
        function: From the `Value` of each input, or None for one that is left out, to one value or a list of them. It
            is None if the twin lacks the operator.
        inputs, outputs: The keys of tensors.
        role: See `Role`.
    """

    operator: str
    function: Callable[..., Any] | None
    inputs: Sequence[Hashable]
    outputs: Sequence[Hashable]
    role: Role | None = None


@dataclass(frozen=True)
class Graph:
    """A model's operators in the order in which they run.

    A twin holds a quantized tensor as the real numbers that it stands for.

    Attributes:
        nodes: The operators.
        constants: From a tensor's key to its value if it is a weight, and otherwise to None.
        grids: Those of the quantized tensors.
        input, output: The keys of the images and of the scores.
        rounds: Whether the runtime computes some tensor with less precision than float32 has.
    """

    nodes: Sequence[Node]
    constants: Callable[[Any], Value | None]
    grids: dict[Any, Grid]
    input: Hashable
    output: Hashable
    rounds: bool

    @cached_property
    def _makers(self) -> dict[Hashable, Node]:
        return {key: node for node in self.nodes for key in node.outputs}

    def source(self, key: Hashable, through: tuple[Role, ...] = ("move", "dequantize")) -> Hashable:
        """The tensor from which operators with these roles lead to `key`."""
        for node in reversed(self.nodes):
            if key in node.outputs and node.role in through:
                key = node.inputs[0]
        return key

    def last_activation(self) -> tuple[Role | None, Any]:
        """The softmax or sigmoid that ends the graph and the key of its logits; or None and the key of the output."""
        node = self._makers.get(self.source(self.output))
        if node is None or node.role is None:
            return None, self.output
        return node.role, self.source(node.inputs[0], ("dequantize",))

    def evaluate(self, inputs: tf.Tensor, key: Hashable, batch: int) -> tf.Tensor:
        """The tensor `key` as `[images, numbers]`, without its own rounding, whose range would cut off gradients.

        Args:
            inputs: any number of images, in the layout that the graph takes.
            key: a tensor that has the same count of numbers for each image.
            batch: the number of images that the graph takes.
        """
        key, shape, count = self.source(key), (batch, *inputs.shape[1:]), tf.shape(inputs)[0]
        if batch == 1:
            value = Value(inputs, shape, tuple(range(1, len(shape))))
        else:
            filled = tf.pad(inputs, [[0, -count % batch], *[[0, 0]] * (len(shape) - 1)])
            value = Value(tf.reshape(filled, [-1, *shape]), shape, tuple(range(len(shape))))
        values = {self.input: self._rounded(value, self.input)}
        for node in self._needed(key):
            given = [values[name] if name in values else self.constants(name) for name in node.inputs]
            for name, result in zip(node.outputs, _apply(node, given), strict=False):
                kept = name == key or (node.role == "move" and self.grids.get(name) == self.grids.get(node.inputs[0]))
                values[name] = result if kept else self._rounded(result, name)
        result = values[key]
        rows = tf.reshape(result.laid(range(result.rank)), [-1, math.prod(result.shape) // batch])
        return rows if batch == 1 else rows[:count]

    def _rounded(self, value: Value, key: Hashable) -> Value:
        return elementwise(self.grids[key].rounded, value) if key in self.grids and not value.constant else value

    def _needed(self, key: Hashable) -> list[Node]:
        wanted, needed = {key}, []
        for node in reversed(self.nodes):
            if wanted.intersection(node.outputs):
                wanted.update(node.inputs)
                needed.append(node)
        if lacking := sorted({node.operator for node in needed if node.function is None}):
            raise NotImplementedError(f"it lacks the operator{'s' * (len(lacking) > 1)} {', '.join(lacking)}")
        return needed[::-1]


def _apply(node: Node, inputs: list[Value | None]) -> list[Value]:
    """The node's outputs. Those of constants are computed at once, and are constants again."""
    assert node.function is not None
    constant = all(value is None or value.constant for value in inputs) and not node.operator.startswith("Random")
    with tf.init_scope() if constant else nullcontext():
        try:
            results = node.function(*inputs)
        except Exception as error:
            raise NotImplementedError(f"it cannot follow this use of {node.operator}: {error}") from error
    results = results if isinstance(results, list) else [results]
    return [replace(result, data=np.asarray(result.data)) for result in results] if constant else results
