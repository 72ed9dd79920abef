"""ONNX and TFLite files of a network, made as users make them."""

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def _frozen(model, batch):
    spec = tf.TensorSpec([batch, *model.input_shape[1:]], name="images")
    function = tf.function(lambda images: model(images, training=False), autograph=False)
    return convert_variables_to_constants_v2(function.get_concrete_function(spec))


def to_onnx(model, path, *, batch=None, channels_first=False, opset=17):
    """A Keras model through tf2onnx."""
    import tf2onnx

    frozen = _frozen(model, batch)
    names = {"input_names": [frozen.inputs[0].name], "output_names": [frozen.outputs[0].name]}
    layout = names["input_names"] if channels_first else None
    graph = frozen.graph.as_graph_def()
    tf2onnx.convert.from_graph_def(graph, **names, opset=opset, inputs_as_nchw=layout, output_path=str(path))
    return path


def quantize_onnx(source, path, kind, inputs):
    """`kind` is QDQ, QOperator or dynamic. The `inputs`, in the file's layout, set the ranges."""
    import onnx
    from onnxruntime import quantization

    if kind == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
        return path
    name = onnx.load(source).graph.input[0].name
    rows = iter([{name: row[None]} for row in inputs])
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda self: next(rows, None)})()
    activations = quantization.QuantType.QInt8 if kind == "QDQ" else quantization.QuantType.QUInt8
    form = quantization.QuantFormat[kind]
    quantization.quantize_static(source, path, reader, form, per_channel=True, activation_type=activations)
    return path


def to_tflite(model, path, kind="float", images=None, *, batch=None):
    """A Keras model through the converter. `kind` is float, float16, dynamic, int8, uint8, or mixed.

    The last three compute in 8 bits, and the `images` set their ranges. A mixed file takes and gives floats.
    """
    converter = tf.lite.TFLiteConverter.from_concrete_functions([_frozen(model, batch)])
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "uint8", "mixed"):
        converter.representative_dataset = lambda: ([np.repeat(image[None], batch or 1, 0)] for image in images)
    if kind in ("int8", "uint8"):
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
    path.write_bytes(converter.convert())
    return path


def onnx_graph(path, nodes, weights=None, *, shape=("n", 8, 8, 3), opset=17, dtype=np.float32, **model):
    """A file whose `nodes`, each `(operator, inputs, output, attributes)`, lead from `x` to `y`."""
    import onnx
    from onnx import helper

    graph = helper.make_graph(
        [helper.make_node(name, inputs, [output], **attributes) for name, inputs, output, attributes in nodes],
        "network",
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)],
        [helper.make_tensor_value_info("y", model.pop("output_type", onnx.TensorProto.FLOAT), None)],
        [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid(*entry) for entry in [("", opset), *model.pop("opsets", [])]]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10, **model), path)
    return path


def prepared(path, inputs):
    """The model in a file, with its twin checked on the `inputs`."""
    from tfp_robust.adapters.foreign import read

    return read(path).prepare(tf.constant(inputs, tf.float32), False)


def scores_and_gradient(call, inputs):
    """The logits, and the gradient of the first class's lead over the last."""
    inputs = tf.constant(inputs)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        found = call(inputs)
        if isinstance(found, tuple):
            found = found.outputs if found.logits is None else found.logits
        lead = found[:, 0] - found[:, -1]
    return found.numpy(), tape.gradient(lead, inputs).numpy()


def cosine(one, other):
    return np.vdot(one, other) / np.linalg.norm(one) / np.linalg.norm(other)
