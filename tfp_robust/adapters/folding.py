"""Batch normalization folded into the convolution before it, in a graph that is being traced.

That is the same function but for rounding. It spares two passes over each feature map, which in bfloat16 would take
longer than the convolution.
"""

import tensorflow as tf

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2dNative")

Affine = tuple[tf.Tensor, tf.Tensor]
"""A scale and a shift for each channel."""


def fold(graph: tf.Graph) -> None:
    """Rewire `graph`, so that scales and shifts of a convolution's channels are in its kernel and one bias."""
    for convolution in [op for op in graph.get_operations() if op.type in CONVOLUTIONS]:
        result = convolution.outputs[0]
        if convolution.get_attr("data_format") != b"NHWC" or result.dtype != tf.float32 or result.shape.rank != 4:
            continue
        steps = []
        while len(readers := result.consumers()) == 1 and (step := _affine(readers[0], result)):
            steps.append(step)
            result = readers[0].outputs[0]
        if len(steps) > 1 or result.op.type.startswith("FusedBatchNorm"):
            _replace(result, convolution, steps)


def _affine(op: tf.Operation, features: tf.Tensor) -> Affine | None:
    """What `op` does to each channel of `features`, if that is all that it does."""
    one, zero = tf.ones(features.shape[-1] or 1), tf.zeros(features.shape[-1] or 1)
    if op.type.startswith("FusedBatchNorm"):
        if op.get_attr("is_training") or op.get_attr("data_format") != b"NHWC":
            return None
        gamma, beta, mean, variance = op.inputs[1:]
        scale = gamma * tf.math.rsqrt(variance + op.get_attr("epsilon"))
        return scale, beta - mean * scale
    if op.type not in ("BiasAdd", "AddV2", "Mul") or op.inputs[0] is not features:
        return None
    other = op.inputs[1]
    if not other.shape.is_fully_defined() or list(other.shape) not in (
        [features.shape[-1]],
        [1, 1, 1, features.shape[-1]],
    ):
        return None
    if op.type == "BiasAdd" and op.get_attr("data_format") != b"NHWC":
        return None
    return (tf.reshape(other, [-1]), zero) if op.type == "Mul" else (one, tf.reshape(other, [-1]))


def _replace(result: tf.Tensor, convolution: tf.Operation, steps: list[Affine]) -> None:
    scale, shift = steps[0]
    for factor, offset in steps[1:]:
        scale, shift = scale * factor, shift * factor + offset
    images, kernel = convolution.inputs
    by_output = scale if convolution.type == "Conv2D" else tf.reshape(scale, tf.shape(kernel)[2:])
    twin = convolution.graph.create_op(
        convolution.type, [images, kernel * by_output], attrs=dict(convolution.node_def.attr)
    )
    reroute(result, tf.nn.bias_add(twin.outputs[0], shift))


def reroute(old: tf.Tensor, new: tf.Tensor) -> None:
    """Make every operation that reads `old` read `new`."""
    for reader in old.consumers():
        for index in [index for index, tensor in enumerate(reader.inputs) if tensor is old]:
            reader._update_input(index, new)
