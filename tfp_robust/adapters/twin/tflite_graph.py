"""A TFLite model as a `Graph`."""

from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfp_robust.adapters.twin.graph import Graph, Grid, Node, Role
from tfp_robust.adapters.twin.tflite_operators import OPERATORS, apply
from tfp_robust.adapters.twin.values import Value

NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}
ROLES: dict[str, Role] = {
    **dict.fromkeys(("EXPAND_DIMS", "QUANTIZE", "RESHAPE", "SQUEEZE"), "move"),
    "DEQUANTIZE": "dequantize",
    "LOGISTIC": "sigmoid",
    "SOFTMAX": "softmax",
}


def graph_of(content: bytes, images: int, scores: int) -> Graph:
    """The first graph in a file's `content`, from the tensor number `images` to the tensor number `scores`."""
    model = schema.ModelT.InitFromPackedBuf(content)
    tensors, nodes = model.subgraphs[0].tensors, []
    for operator in model.subgraphs[0].operators or []:
        code = model.operatorCodes[operator.opcodeIndex]
        name = NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "unknown")
        inputs, outputs = (np.ravel(keys).tolist() for keys in (operator.inputs, operator.outputs))
        options = TYPES[tensors[outputs[0]].type] if name == "CAST" else operator.builtinOptions
        function = partial(apply, name, options) if name in OPERATORS else None
        role = ROLES.get(name) if getattr(options, "beta", 1) == 1 else None  # a softmax may scale its input
        nodes.append(Node(name, function, inputs, outputs, role))

    def constants(key: int) -> Value | None:
        if key < 0:
            return None
        buffer = model.buffers[tensors[key].buffer]
        data = content[buffer.offset : buffer.offset + buffer.size] if buffer.offset > 1 else buffer.data
        return Value.of(_weights(tensors[key], np.frombuffer(b"" if data is None else data, np.uint8)))

    quantized = {key: tensor for key, tensor in enumerate(tensors) if _scales(tensor).size}
    grids = {
        key: _grid(tensor) for key, tensor in quantized.items() if TYPES[tensor.type] in ("int8", "uint8", "int16")
    }
    computed = {TYPES[tensors[key].type] for node in nodes for key in node.outputs}
    return Graph(nodes, constants, grids, images, scores, bool(quantized) or "float16" in computed)


def _scales(tensor: Any) -> np.ndarray:
    scales = tensor.quantization and tensor.quantization.scale
    return np.array([] if scales is None else scales, np.float32)


def _zeros(tensor: Any) -> np.ndarray:
    zeros = tensor.quantization.zeroPoint
    return np.array([0] if zeros is None or not len(zeros) else zeros, np.float32)


def _grid(tensor: Any) -> Grid:
    ends = np.iinfo(TYPES[tensor.type])
    return Grid(float(_scales(tensor)[0]), int(_zeros(tensor)[0]), ends.min, ends.max)


def _weights(tensor: Any, data: np.ndarray) -> np.ndarray:
    """The real numbers that a constant's bytes stand for."""
    shape = [] if tensor.shape is None else tensor.shape
    if TYPES[tensor.type] == "int4":  # two to a byte, the first in its low half
        halves = np.stack([data << 4, data], axis=1).view(np.int8) >> 4
        array = halves.ravel()[: np.prod(shape)].reshape(shape)
    else:
        array = data.view(TYPES[tensor.type]).reshape(shape)
    if not (scales := _scales(tensor)).size:
        return array
    axis = tensor.quantization.quantizedDimension if array.ndim > 1 else 0
    spread = [-1 if place == axis else 1 for place in range(array.ndim)]
    return (array - _zeros(tensor).reshape(spread)) * scales.reshape(spread)
