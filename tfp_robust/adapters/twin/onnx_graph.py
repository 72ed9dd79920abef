"""An ONNX model as a `Graph`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from tfp_robust.adapters.twin.graph import Graph, Grid, Node, Role
from tfp_robust.adapters.twin.onnx_layers import EARLIER
from tfp_robust.adapters.twin.onnx_operators import OPERATORS
from tfp_robust.adapters.twin.onnx_quantized import INPUT_SCALE, OUTPUT_SCALE, QUANTIZED
from tfp_robust.adapters.twin.values import Value

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
SELECTIONS = (*RESHAPES, "Gather", "MaxPool", "Resize", "Slice", "Transpose")
"""Operators whose result has the grid of their first input."""

ROLES: dict[str, Role] = {
    **dict.fromkeys((*RESHAPES, "Cast", "QuantizeLinear"), "move"),
    "DequantizeLinear": "dequantize",
    "QLinearSigmoid": "sigmoid",
    "QLinearSoftmax": "softmax",
    "Sigmoid": "sigmoid",
    "Softmax": "softmax",
}
HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def graph_of(model: onnx.ModelProto, images: str, scores: str) -> Graph:
    """The graph from the input called `images` to the output called `scores`. Local functions must be inlined."""
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    weights: dict[str, Any] = {tensor.name: tensor for tensor in model.graph.initializer}

    def constants(name: str) -> Value | None:
        return Value.of(_plain(weights[name])) if name in weights else None

    protos = []
    for proto in _flattened(model.graph):
        if proto.op_type == "Constant":
            weights[proto.output[0]] = helper.get_attribute_value(proto.attribute[0])
        elif proto.op_type == "Identity" and proto.input[0] in weights:
            weights[proto.output[0]] = weights[proto.input[0]]
        else:
            protos.append(proto)
    grids = _grids(protos, constants)
    types = {tensor.data_type for tensor in weights.values() if isinstance(tensor, onnx.TensorProto)}
    rounds = bool(types.intersection(HALVES)) or any(proto.op_type in QUANTIZED for proto in protos)
    return Graph([_node(proto, opset, grids) for proto in protos], constants, grids, images, scores, rounds)


def _flattened(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The nodes, with both branches of each `If` before it. PyTorch writes one to squeeze an axis of unknown size."""
    for proto in graph.node:
        if proto.op_type == "If":
            first, second = (helper.get_node_attr_value(proto, name) for name in ("then_branch", "else_branch"))
            yield from (*_flattened(first), *_flattened(second))
            results = [entry.name for entry in (*first.output, *second.output)]
            yield helper.make_node("If", [*proto.input, *results], proto.output)
        else:
            yield proto


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _node(proto: onnx.NodeProto, opset: int, grids: dict[str, Grid]) -> Node:
    name = proto.op_type
    attributes = {entry.name: _plain(helper.get_attribute_value(entry)) for entry in proto.attribute}
    function = EARLIER[name][1] if name in EARLIER and opset < EARLIER[name][0] else OPERATORS.get(name)
    if name == "Cast":  # PyTorch casts a quantized tensor to the type that it has
        attributes["to"] = np.float32 if proto.input[0] in grids else helper.tensor_dtype_to_np_dtype(attributes["to"])
    if name == "Split":
        attributes["num_outputs"] = len(proto.output)
    outputs = [output for output in proto.output if output]
    return Node(name, function and partial(function, **attributes), list(proto.input), outputs, ROLES.get(name))


def _grids(protos: list[onnx.NodeProto], constants: Any) -> dict[str, Grid]:
    """The grid of each tensor that has one scale, from the operator that makes it or else from one that reads it."""
    grids: dict[str, Grid] = {}

    def note(key: str, proto: onnx.NodeProto, place: int) -> None:
        scale, zero = map(constants, [*proto.input[place : place + 2], "", ""][:2])
        zeros = np.zeros((), np.uint8) if zero is None else zero.array()
        if scale is not None and scale.data.size == 1 and "int" in zeros.dtype.name:
            ends = ml_dtypes.iinfo(zeros.dtype)
            grids.setdefault(key, Grid(scale.data.item(), int(zeros.item()), int(ends.min), int(ends.max)))

    for proto in protos:
        if proto.op_type in OUTPUT_SCALE:
            note(proto.output[0], proto, OUTPUT_SCALE[proto.op_type])
        elif proto.op_type in SELECTIONS and proto.input[0] in grids:
            grids[proto.output[0]] = grids[proto.input[0]]
    for proto in reversed(protos):
        if proto.op_type in INPUT_SCALE:
            note(proto.input[0], proto, INPUT_SCALE[proto.op_type])
        elif proto.op_type in SELECTIONS and proto.output[0] in grids:
            grids.setdefault(proto.input[0], grids[proto.output[0]])
    return grids
