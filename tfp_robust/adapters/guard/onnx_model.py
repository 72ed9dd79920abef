"""An ONNX model may hold operators that ONNX Runtime has built in, and read data from plain files in its own folder."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx.external_data_helper import load_external_data_for_tensor

from tfp_robust.adapters.guard import Refused, check_size
from tfp_robust.errors import InputError

MOST_OPERATORS = 100_000
STANDARD = ("", "ai.onnx", "ai.onnx.ml")
MICROSOFT = """
    Attention BiasGelu DequantizeLinear DynamicQuantizeMatMul FastGelu FusedConv FusedGemm FusedMatMul Gelu
    MatMulIntegerToFloat MatMulNBits MultiHeadAttention NhwcMaxPool QAttention QGemm QLinearAdd QLinearAveragePool
    QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid
    QLinearSoftmax QLinearWhere QuantizeLinear QuickGelu SkipLayerNormalization
"""
"""What the runtime's quantizer and optimizer write in the domain `com.microsoft`. Others there load compiled code."""


def check_operators(model: onnx.ModelProto) -> None:
    """Refuse a custom operator at any depth. The model's own functions are allowed, as their bodies are checked."""
    allowed = {(function.domain, function.name) for function in model.functions if function.domain != "com.microsoft"}
    allowed |= {("com.microsoft", name) for name in MICROSOFT.split()}
    for node in _parts(model, onnx.NodeProto):
        if node.domain not in STANDARD and (node.domain, node.op_type) not in allowed:
            raise Refused(f"the custom operator {node.op_type!r} of {node.domain!r}, which needs code from elsewhere")
    if _expanded_size(model) > MOST_OPERATORS:
        raise Refused(f"more than {MOST_OPERATORS:,} operators, if those in its functions count at each call")


def _expanded_size(model: onnx.ModelProto) -> int:
    bodies = {(function.domain, function.name, function.overload): function for function in model.functions}

    def size(body: Message) -> int:
        return sum(of_call((node.domain, node.op_type, node.overload)) for node in _parts(body, onnx.NodeProto))

    @cache
    def of_call(key: tuple[str, str, str]) -> int:
        return size(bodies[key]) if key in bodies else 1

    return size(model.graph)


def load_external_data(model: onnx.ModelProto, path: Path) -> list[str]:
    """Read the tensors that the `model` from `path` keeps in other files into it. Gives the names of those files."""
    tensors = [tensor for tensor in _parts(model, onnx.TensorProto) if tensor.data_location == tensor.EXTERNAL]
    entries = [{entry.key: entry.value for entry in tensor.external_data} for tensor in tensors]
    total = path.stat().st_size
    for entry in entries:
        file = _data_file(path, entry.get("location", ""))
        offset, size = int(entry.get("offset", 0)), file.stat().st_size
        length = int(entry.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise InputError(f"{file} is damaged: {path.name} wants {length} bytes at {offset}, and it has {size}")
        total += length
    check_size(path, total)
    for tensor in tensors:
        load_external_data_for_tensor(tensor, str(path.parent))
    return sorted({entry["location"] for entry in entries})


def _data_file(path: Path, location: str) -> Path:
    relative = PurePath(location)
    if relative.anchor or ".." in relative.parts:
        raise Refused(f"data from {location!r}, which is outside its folder")
    file = path.parent / relative
    if any((path.parent / part).is_symlink() for part in [relative, *relative.parents[:-1]]) or (
        file.is_file() and file.stat().st_nlink > 1
    ):
        raise Refused(f"data from {location!r}, which is a link and may be any file (copy the data there)")
    if not file.is_file():
        raise InputError(f"{path} keeps its weights in {location!r}, and there is no such file beside it")
    return file


def _parts(message: Any, kind: type) -> Iterator[Any]:
    """Every message of this `kind` in `message`, wherever the format allows one."""
    if isinstance(message, kind):
        yield message
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                yield from _parts(part, kind)
