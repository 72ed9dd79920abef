"""A TensorFlow model as one compiled function of float32 batches of any size, with fresh noise and a gradient."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from tfp_robust.adapters.activations import last_activation
from tfp_robust.adapters.folding import fold, reroute
from tfp_robust.adapters.interface import Activated, Foreign, Outputs
from tfp_robust.adapters.tfp_distributions import distribution_of, scores_of
from tfp_robust.errors import InputError, blamed_on

# Operations that move the pixels of their first input, and would do the same to floats.
MOVES = {
    "Cast",
    "EnsureShape",
    "ExpandDims",
    "Identity",
    "Reshape",
    "ReverseV2",
    "Squeeze",
    "StridedSlice",
    "Transpose",
}
RESIZES = {"ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ScaleAndTranslate"}


def compiled(run: Callable[[tf.Tensor], Any], spec: tf.TensorSpec) -> Foreign:
    """Compile `run`, which adds a model's operations to the current graph.

    Args:
        run: From a batch that fits `spec` to a tensor or a TFP distribution, or to a list or a dictionary of these.
        spec: The model's input. It may have an integer type, a fixed batch size, or no known shape.
    """
    declared: list[Outputs | None] = []

    def trace(images: tf.Tensor) -> list[tf.Tensor]:
        graph = tf.compat.v1.get_default_graph()
        graph.seed = None
        if spec.dtype.is_integer:
            rounded = tf.stop_gradient(tf.clip_by_value(tf.round(images), spec.dtype.min, spec.dtype.max))
            integers = tf.cast(rounded, spec.dtype)
            scores, kind = _scores(run(integers))
            _pass_straight_through(integers, rounded + (images - tf.stop_gradient(images)))
        else:
            scores, kind = _scores(run(tf.cast(images, spec.dtype)))
        _unseed(graph)
        fold(graph)
        declared.append(kind)
        return [part for part in scores if part is not None]

    function, shape = tf.function(trace, autograph=False, reduce_retracing=True), None
    if spec.shape.rank:
        size, shape, floats = spec.shape[0], tuple(spec.shape[1:]), tf.TensorSpec(spec.shape)
        if None not in shape:
            function = tf.function(trace, [floats], autograph=False)
        with blamed_on(f"the model fails on its own input of shape {tuple(spec.shape)}"):
            types = function.get_concrete_function(floats).output_dtypes
        if size:
            function = tf.function(partial(_in_batches, function, size, types), autograph=False, reduce_retracing=True)

    def call(images: tf.Tensor) -> Activated:
        outputs, *logits = function(tf.convert_to_tensor(images, tf.float32))
        return Activated(outputs, logits[0] if logits else None)

    return Foreign(call, shape, outputs=declared[0] if declared else None, compiled=True)


def _scores(given: Any) -> tuple[Activated, Outputs | None]:
    """The one output that holds the scores, and their kind."""
    names = [name for name in ("logits", "probabilities") if isinstance(given, Mapping) and name in given]
    parts = [given[names[0]]] if names else tf.nest.flatten(given)
    if len(parts) > 1:
        floats = [part for part in parts if distribution_of(part) is not None or part.dtype.is_floating]
        if len(floats) != 1:
            raise InputError(f"the model has {len(parts)} outputs: pass a callable that gives only the scores")
        parts = floats
    if (distribution := distribution_of(parts[0])) is not None:
        return scores_of(distribution)
    return last_activation(tf.convert_to_tensor(parts[0]))


def _unseed(graph: tf.Graph) -> None:
    """Take the seeds off the random operations, or calls that are unrolled in an outer graph would all draw alike.

    Operations that share a seed keep it: that they draw alike is part of the model.
    """
    random = [op for op in graph.get_operations() if op.op_def.is_stateful and "seed2" in op.node_def.attr]
    seeds = [(op.get_attr("seed"), op.get_attr("seed2")) for op in random]
    uses = Counter(seeds)
    for op, seed in zip(random, seeds, strict=True):
        if uses[seed] == 1:
            op._set_attr("seed", tf.compat.v1.AttrValue(i=0))
            op._set_attr("seed2", tf.compat.v1.AttrValue(i=0))


def _pass_straight_through(integers: tf.Tensor, floats: tf.Tensor) -> None:
    """Where the graph turns `integers` into floats, make it read `floats`, which are equal and have a gradient.

    This is the straight-through estimator (Bengio et al. 2013, https://arxiv.org/abs/1308.3432).
    """
    for op in integers.consumers():
        if op.type not in MOVES | RESIZES or op.inputs[0] is not integers:
            continue
        result = op.outputs[0]
        if op.type != "Cast":
            attributes = dict(op.node_def.attr) | {"T": tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)}
            twin = op.graph.create_op(op.type, [floats, *op.inputs[1:]], attrs=attributes).outputs[0]
        elif result.dtype.is_floating or (result.dtype.is_integer and result.dtype.max >= integers.dtype.max):
            twin = floats
        else:
            continue
        if result.dtype.is_integer:
            _pass_straight_through(result, twin)
            continue
        reroute(result, tf.cast(twin, result.dtype))


def _in_batches(function: Any, size: int, types: list[tf.DType], images: tf.Tensor) -> list[tf.Tensor]:
    """Call a function that takes exactly `size` images on any number. Copies of the first fill the last batch."""
    count, image = tf.shape(images)[0], tf.shape(images)[1:]
    filling = tf.broadcast_to(images[:1], tf.concat([[-count % size], image], 0))
    batches = tf.reshape(tf.concat([images, filling], 0), tf.concat([[-1, size], image], 0))
    results = []
    for part in tf.map_fn(
        function, tf.ensure_shape(batches, [None, size, *images.shape[1:]]), fn_output_signature=types
    ):
        one = part.shape[1:]
        if len(one) == 3 and one[0] != size:  # [draws, batch, classes]
            results.append(tf.reshape(tf.transpose(part, [1, 0, 2, 3]), [one[0], -1, one[2]])[:, :count])
        elif size == 1 and len(one) < 2:  # squeezed
            results.append(part)
        else:
            results.append(tf.reshape(part, tf.concat([[-1], tf.shape(part)[2:]], 0))[:count])
    return results
