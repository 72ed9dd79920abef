"""A TFLite file, run by LiteRT."""

import struct
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import ai_edge_litert
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from tfp_robust.adapters.graph_file import GraphFile
from tfp_robust.adapters.guard import check_size, refusing, tflite_model
from tfp_robust.adapters.interface import Foreign
from tfp_robust.adapters.runtime import Runtime, check_inputs, scores_among
from tfp_robust.adapters.twin.tflite_graph import graph_of
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest_files
from tfp_robust.quiet import stderr_shut

GRAPHS_SLOT, OUTPUTS_SLOT = 8, 8
"""Where the schema's tables `Model` and `SubGraph` list their fields `subgraphs` and `outputs`."""


def read(path: Path) -> Foreign:
    """Open the TFLite file at `path`. Of several signatures, `serving_default` is the model, or else the first."""
    check_size(path, path.stat().st_size)
    content = path.read_bytes()
    if not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise InputError(f"{path} cannot be read as a TFLite file: it does not begin like one")
    with blamed_on(f"{path} cannot be read as a TFLite file"), stderr_shut():
        with refusing(path):
            tflite_model.check(content)
        return _opened(path, content)


def _opened(path: Path, content: bytes) -> Foreign:
    Interpreter(model_content=content)  # verifies the file's structure
    place, names = _signature(content)
    content = _with_first_graph(content, place)
    described = Interpreter(model_content=content)
    inputs = described.get_input_details()
    check_inputs(path, {entry["name"]: (np.dtype(entry["dtype"]), _shape(entry)) for entry in inputs})
    shape = tuple(_shape(inputs[0])[1:])
    real = {
        names.get(entry["index"], str(entry["index"])): entry["index"]
        for entry in described.get_output_details()
        if np.dtype(entry["dtype"]).kind == "f" or entry["quantization"][0]
    }
    images, scores = inputs[0]["index"], scores_among(path, real)
    graph = graph_of(content, images, scores)
    activation, logits = graph.last_activation()
    keys = [scores, logits] if activation else [scores]
    outputs = dict.fromkeys([*(entry["index"] for entry in described.get_output_details()), *keys])
    run = _Interpreters(_with_outputs(content, list(outputs)), images, keys)
    # The first run shows a damaged graph. It also makes LiteRT log a line, even if it fails for a size that is free.
    with suppress(RuntimeError) if None in shape else nullcontext():
        run(np.zeros(inputs[0]["shape"], inputs[0]["dtype"]))
    runtime = Runtime(
        f"LiteRT {ai_edge_litert.__version__}",
        run,
        int(inputs[0]["shape"][0]),
        shape,
        np.dtype(inputs[0]["dtype"]),
        [graph.grids.get(key) for key in (images, *keys)],
    )
    return GraphFile(runtime, graph, digest_files(path)).opened()


def _shape(entry: dict[str, Any]) -> list[int | None]:
    return [int(size) if size > 0 else None for size in entry["shape_signature"]]


def _signature(content: bytes) -> tuple[int, dict[int, str]]:
    """The place of the model among the file's graphs, and the names of its outputs by their tensors' numbers."""
    model = schema.Model.GetRootAs(content)
    signatures = [model.SignatureDefs(index) for index in range(model.SignatureDefsLength())]
    if not signatures:
        return 0, {}
    own = min(signatures, key=lambda each: (each.SignatureKey() != b"serving_default", each.SubgraphIndex()))
    outputs = map(own.Outputs, range(own.OutputsLength()))
    return own.SubgraphIndex(), {entry.TensorIndex(): entry.Name().decode() for entry in outputs}


def _with_first_graph(content: bytes, place: int) -> bytes:
    """The same file with the graph at this `place` as its first, which is the one that an interpreter runs."""
    model, edited = schema.Model.GetRootAs(content), bytearray(content)
    first = model._tab.Vector(model._tab.Offset(GRAPHS_SLOT))
    struct.pack_into("<I", edited, first, model.Subgraphs(place)._tab.Pos - first)
    return bytes(edited)


def _with_outputs(content: bytes, outputs: list[int]) -> bytes:
    """The same file with these tensors as its outputs, as the runtime overwrites or never writes the others.

    The new list goes at the end. Packing the file anew would move the weights, which some files find by their offsets.
    """
    table = schema.Model.GetRootAs(content).Subgraphs(0)._tab
    field, edited = table.Pos + table.Offset(OUTPUTS_SLOT), bytearray(content + bytes(-len(content) % 4))
    struct.pack_into("<I", edited, field, len(edited) - field)
    return bytes(edited + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs))


class _Interpreters:
    """Runs one batch on an interpreter that no other thread is using, and keeps it for the next of that shape."""

    def __init__(self, content: bytes, images: int, results: list[int]) -> None:
        self._content, self._images, self._results = content, images, results
        self._idle: dict[tuple[int, ...], list[Interpreter]] = {}

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        idle = self._idle.setdefault(inputs.shape, [])
        try:
            interpreter = idle.pop()
        except IndexError:
            interpreter = Interpreter(model_content=self._content, num_threads=1)
            interpreter.resize_tensor_input(self._images, inputs.shape, strict=True)
            interpreter.allocate_tensors()
        interpreter.set_tensor(self._images, inputs)
        interpreter.invoke()
        results = [interpreter.get_tensor(key) for key in self._results]
        idle.append(interpreter)
        return results
