"""An ONNX file, run by ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, inliner

from tfp_robust.adapters.graph_file import GraphFile
from tfp_robust.adapters.guard import check_size, onnx_model, refusing
from tfp_robust.adapters.interface import Foreign
from tfp_robust.adapters.runtime import Runtime, check_inputs, scores_among
from tfp_robust.adapters.twin.onnx_graph import graph_of
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest, digest_files

PROVIDERS = {"CUDAExecutionProvider": {"use_tf32": "0"}, "CPUExecutionProvider": {}}
"""The first that is installed runs the model. No other is used: some would send it to a service, or round it."""

FATAL = 4
"""The runtime logs nothing less severe. It raises its errors too."""


def read(path: Path) -> Foreign:
    """Open the ONNX file at `path`, with the external data that it names."""
    check_size(path, path.stat().st_size)
    with blamed_on(f"{path} cannot be read as an ONNX file"):
        model = onnx.ModelProto.FromString(path.read_bytes())
        if not model.graph.output or not model.opset_import:
            raise InputError(f"{path} cannot be read as an ONNX file: it is empty or cut short")
        with refusing(path):
            onnx_model.check_operators(model)
            data = onnx_model.load_external_data(model, path)
        fingerprint = digest(digest_files(path), {name: digest_files(path.parent / name) for name in data})
        return _opened(path, inliner.inline_local_functions(model) if model.functions else model, fingerprint)


def _opened(path: Path, model: onnx.ModelProto, fingerprint: str) -> Foreign:
    weights = {tensor.name for tensor in model.graph.initializer}  # early opsets list them as inputs
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    check_inputs(path, {entry.name: (_dtype(entry), _shape(entry)) for entry in inputs})
    images, (batch, *shape) = inputs[0].name, _shape(inputs[0])
    real = {entry.name: entry.name for entry in model.graph.output if _may_be_scores(entry)}
    scores = scores_among(path, real)

    graph = graph_of(model, images, scores)
    activation, logits = graph.last_activation()
    if any(node.operator == "DynamicQuantizeLinear" for node in graph.nodes):
        batch = batch or 1  # its scale would depend on the other images of a batch
    names = [scores, logits] if activation else [scores]
    # With one more output the runtime picks other integer kernels, so the file as it is must name the class.
    untouched = _session(model) if activation and graph.rounds else None
    known = {entry.name for entry in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in known)
    session = _session(model)

    def run(batch: np.ndarray) -> list[np.ndarray]:
        results = session.run(names, {images: batch})
        return [*untouched.run([scores], {images: batch}), results[1]] if untouched else results

    runtime = Runtime(
        f"ONNX Runtime {onnxruntime.__version__} ({session.get_providers()[0]})",
        run,
        batch,
        tuple(shape),
        _dtype(inputs[0]),
        [graph.grids.get(name) for name in (images, *names)],
    )
    return GraphFile(runtime, graph, fingerprint).opened()


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL
    providers = [entry for entry in PROVIDERS.items() if entry[0] in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers, enable_fallback=0)


def _dtype(entry: onnx.ValueInfoProto) -> np.dtype:
    number = entry.type.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(number) if number else np.dtype(object)


def _shape(entry: onnx.ValueInfoProto) -> list[int | None]:
    return [size.dim_value if size.dim_value > 0 else None for size in entry.type.tensor_type.shape.dim]


def _may_be_scores(entry: onnx.ValueInfoProto) -> bool:
    """Wider integers are labels, and narrower ones are quantized."""
    return _dtype(entry).kind == "f" or (_dtype(entry).kind in "iu" and _dtype(entry).itemsize <= 2)
