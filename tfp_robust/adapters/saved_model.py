"""A TensorFlow SavedModel, called through its serving signature."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.eager import context
from tensorflow.python.framework.convert_to_constants import _run_inline_graph_optimization
from tensorflow.python.ops.handle_data_util import copy_handle_data

from tfp_robust.adapters import tracing
from tfp_robust.adapters.guard import graphs, refusing
from tfp_robust.adapters.interface import WAY_ROUND, Foreign
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest, digest_files, read_json
from tfp_robust.models import exporting

GRAPH = "saved_model.pb"
GRADIENT = "_gradient_op_type"
AUGMENTATION = re.compile(
    r"(?:^|/)(random_(?:brightness|color_[a-z]+|contrast|crop|elastic_transform|erasing|flip|gaussian_blur|grayscale"
    r"|height|hue|invert|perspective|posterization|rotation|saturation|sharpness|shear|translation|width|zoom)"
    r"|rand_augment|aug_mix|cut_mix|mix_up|solarization)(?:_\d+)*/"
)
"""The names that Keras gives its augmentation layers, as they show in the names of a graph's operations."""
AUGMENTING = re.compile(r"ReverseV2|ImageProjectiveTransformV\d")
"""The operations that flip an image, and that rotate, shift, shear or zoom it. They show a layer that was renamed."""


def recognizes(path: Path) -> bool:
    """Whether `path` is a SavedModel's folder, its `saved_model.pb`, or a folder of numbered versions."""
    return _folder(path) is not None


def read(path: Path) -> Foreign:
    """Open the SavedModel at `path`, or its newest version as TensorFlow Serving would take it."""
    folder = _folder(path) or path
    card = read_json(folder / exporting.CARD, version=exporting.FORMAT) if (folder / exporting.CARD).exists() else None
    if card and "smoothing" in card:
        raise InputError(f"{folder} is a smoothed classifier, which gives no scores: name the model that it smooths")
    with blamed_on(f"{folder} cannot be read as a SavedModel"):
        foreign = _serving(folder)
    files = filter(Path.is_file, [folder / GRAPH, folder / exporting.CARD, *folder.glob("variables/variables.*")])
    fingerprint = digest({file.relative_to(folder).as_posix(): digest_files(file) for file in files})
    if card is None:
        return replace(foreign, fingerprint=fingerprint)
    numbers = [str(number) for number in range(len(card["classes"]))]
    classes = None if card.get("wrapped") and card["classes"] == numbers else tuple(card["classes"])
    return replace(foreign, fingerprint=fingerprint, card=card, outputs="probabilities", classes=classes)


def _folder(path: Path) -> Path | None:
    if not path.is_dir():
        return path.parent if path.name == GRAPH else None
    if (path / GRAPH).exists():
        return path
    versions = [version for version in path.iterdir() if version.name.isdecimal() and (version / GRAPH).exists()]
    return max(versions, key=lambda version: int(version.name), default=None)


def _serving(folder: Path) -> Foreign:
    meta = _checked_graph(folder)
    can_inline = _settle_custom_gradients(meta)
    # TensorFlow gets a copy of the graph that was checked. It would also take a path such as `sm [v1]` for a pattern.
    with tempfile.TemporaryDirectory() as copy:
        Path(copy, GRAPH).write_bytes(SavedModel(saved_model_schema_version=1, meta_graphs=[meta]).SerializeToString())
        Path(copy, "variables").symlink_to((folder / "variables").resolve(), target_is_directory=True)
        loaded = tf.saved_model.load(copy)
    names = list(loaded.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise InputError(f"{folder} has no serving_default signature: {WAY_ROUND}")
    signature = loaded.signatures["serving_default" if "serving_default" in names else names[0]]
    count = len(signature.inputs) - len(signature.captured_inputs)
    if count != 1:
        raise InputError(f"{folder} has {count} inputs: pass a callable that takes only images")
    spec = tf.TensorSpec.from_tensor(signature.inputs[0])
    if not (spec.dtype.is_floating or spec.dtype.is_integer):
        raise InputError(f"{folder} takes {spec.dtype.name} inputs, not pixels: save a signature that takes images")
    serve = _inlined(signature) if can_inline else signature

    def run(images: tf.Tensor, owner: Any = loaded) -> Any:  # the signature does not keep its variables alive
        return serve(images)

    return replace(tracing.compiled(run, spec), augmentation=_augmentation(signature.graph.as_graph_def()))


def _augmentation(graph: tf.compat.v1.GraphDef) -> str | None:
    """The name of an augmentation layer that draws random numbers in the `graph`."""
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    random = [node.name for node in nodes if "Random" in node.op]
    for name in random:
        if layer := AUGMENTATION.search(name):
            return layer[1]
    for scope in (node.name.rpartition("/")[0] for node in nodes if AUGMENTING.fullmatch(node.op)):
        if any(name.startswith(f"{scope}/") for name in random):
            return scope.rpartition("/")[2]
    return None


def _checked_graph(folder: Path) -> MetaGraphDef:
    found = SavedModel.FromString((folder / GRAPH).read_bytes()).meta_graphs
    serving = [meta for meta in found if list(meta.meta_info_def.tags) == ["serve"]] or found
    if len(serving) != 1:
        raise InputError(f"{folder} has {len(serving)} graphs, and not one for serving: {WAY_ROUND}")
    with refusing(folder):
        return graphs.checked(serving[0])


def _settle_custom_gradients(meta: MetaGraphDef) -> bool:
    """Take the true gradient in place of a custom one that was not saved, and of swish's, which equals it.

    Returns:
        Whether the graph can be inlined. It cannot if a custom gradient reads tensors of the function that it is in.
    """
    library, can_inline = meta.graph_def.library, True
    saved = {gradient.registered_op_type.encode(): gradient.gradient_func for gradient in library.registered_gradients}
    capturing = {name for name, function in meta.object_graph_def.concrete_functions.items() if function.bound_inputs}
    for nodes in [meta.graph_def.node, *(function.node_def for function in library.function)]:
        sigmoids = {f"{node.name}:y:0" for node in nodes if node.op == "Sigmoid"}
        swishes = {f"{node.name}:z:0" for node in nodes if node.op == "Mul" and node.input[1] in sigmoids}
        for node in (node for node in nodes if GRADIENT in node.attr):
            if node.attr[GRADIENT].s not in saved or node.input[0] in swishes:
                del node.attr[GRADIENT]
            elif saved[node.attr[GRADIENT].s] in capturing:
                can_inline = False
    return can_inline


def _inlined(signature: Any) -> Callable[[tf.Tensor], Any]:
    """The signature without nested calls, so that the graph shows its last activation and what reads its input."""
    flat = _run_inline_graph_optimization(signature, lower_control_flow=False, aggressive_inlining=True)
    _rename_functions(flat)
    for function in flat.library.function:
        context.context().add_function_def(
            function
        )  # importing a graph does not make its functions known to the runtime

    def serve(images: tf.Tensor) -> Any:
        graph = tf.compat.v1.get_default_graph()
        for variable in signature.variables:
            graph.watch_variable(variable)  # so that an export saves it
        values = [images, *map(graph.capture, signature.captured_inputs)]
        inputs = {tensor.name: value for tensor, value in zip(signature.inputs, values, strict=True)}
        outputs = tf.graph_util.import_graph_def(flat, inputs, [tensor.name for tensor in signature.outputs])
        for loop in (op for op in graph.get_operations() if op.type == "While"):
            for before, after in zip(loop.inputs, loop.outputs, strict=True):
                copy_handle_data(before, after)  # a loop's gradient needs the shapes of the variables that it reads
        return tf.nest.pack_sequence_as(signature.structured_outputs, outputs)

    return serve


def _rename_functions(graph: tf.compat.v1.GraphDef) -> None:
    """Inlining also changes the bodies of loops and branches, and TensorFlow knows the old ones by the same names."""
    functions = graph.library.function
    names = {function.signature.name: f"{function.signature.name}_inlined" for function in functions}
    for function in functions:
        function.signature.name = names[function.signature.name]
    for node in [*graph.node, *(node for function in functions for node in function.node_def)]:
        node.op = names.get(node.op, node.op)
        for called in graphs.functions_of(node):
            called.name = names[called.name]
