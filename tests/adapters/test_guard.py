"""The guard takes ordinary models and refuses the rest. Each file here touches only the test's own folder."""

import json
import shutil
import zipfile
from importlib import import_module

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from tests.adapters.linear_model import IMAGES, assert_linear, head, saved, sequential
from tfp_robust.adapters.foreign import read
from tfp_robust.adapters.guard import graphs
from tfp_robust.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")


def archive(path, entry, version):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("metadata.json", json.dumps({"keras_version": version}))
        file.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [entry]}}))
    return path


@pytest.mark.parametrize("version", ["2.15.0", "3.5.0"])
@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ({"class_name": "StringLookup", "config": {"vocabulary": "words.txt"}}, "StringLookup"),
        ({"class_name": "TFSMLayer", "module": "keras.layers", "config": {}}, "TFSMLayer"),
        ({"class_name": "Dense", "module": "my_layers", "config": {}}, "a custom 'Dense'"),
        ({"class_name": "Dense", "module": None, "registered_name": "Dense", "config": {}}, "a custom 'Dense'"),
        ({"class_name": "Dense", "module": "keras.layers", "registered_name": "Lambda"}, "a custom 'Dense'"),
        ({"class_name": "Dense", "config": {"activation": "deserialize"}}, "activation 'deserialize'"),
        ({"class_name": "Dense", "config": {"activation": {"class_name": "function", "config": "gelu"}}}, "'gelu'"),
        ({"class_name": "TimeDistributed", "config": {"layer": {"class_name": "Lambda"}}}, "a Lambda layer"),
        ({"class_name": "InstanceMethod", "config": {"attr_name": "numpy"}}, "InstanceMethod"),
        ({"class_name": "SlicingOpLambda", "config": {"function": "print"}}, "tf.print"),
        ({"class_name": "TensorFlowOpLayer", "config": {"node_def": {"op": "ReadFile"}}}, "ReadFile"),
        ({"class_name": "Add", "inbound_nodes": [{"kwargs": {"x": {"class_name": "__lambda__"}}}]}, "Lambda"),
    ],
)
def test_a_part_that_is_not_allowed_is_named(entry, named, version, tmp_path):
    with pytest.raises(InputError, match=f"holds .*{named}.*pass the callable"):
        read(archive(tmp_path / "model.keras", entry, version))


def test_a_module_in_an_inner_compile_configuration_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "own_losses.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    model = sequential(tf_keras, tf_keras.Sequential(head(tf_keras)))
    with zipfile.ZipFile(saved(model, tmp_path / "model.keras")) as file:
        file.extractall(tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    loss = {"class_name": "function", "module": "own_losses", "config": "loss"}
    config["config"]["layers"][-1]["compile_config"] = {"loss": loss}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    assert_linear(read(tmp_path / "model"))
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("form", ["h5", "folder", "archive"])
@pytest.mark.parametrize("pointer", ["link", "storage", "virtual"])
def test_hdf5_may_not_point_to_another_file(form, pointer, tmp_path):
    other, model = str(tmp_path / "other.h5"), sequential(keras, *head(keras))
    path = weights = saved(model, tmp_path / "model.h5")
    if form != "h5":
        with zipfile.ZipFile(saved(model, tmp_path / "model.keras")) as file:
            file.extractall(path := tmp_path / "folder")
        weights = path / "model.weights.h5"
    with h5py.File(weights, "r+") as file:
        group = file.create_group("deep/down")
        if pointer == "link":
            group["bias"] = h5py.ExternalLink(other, "bias")
        elif pointer == "storage":
            group.create_dataset("bias", (3,), "f4", external=[(other, 0, 12)])
        else:
            layout = h5py.VirtualLayout((3,), "f4")
            layout[:] = h5py.VirtualSource(other, "bias", (3,))
            group.create_virtual_dataset("bias", layout)
    if form == "archive":
        path = tmp_path / shutil.make_archive(tmp_path / "packed", "zip", path)
    with pytest.raises(InputError, match=r"'deep/down/bias', which .* another file"):
        read(path)


def with_side_effect(path, effect):
    def serve(images):
        tf.cond(tf.size(images) > 0, tf.function(lambda: (effect(), 0)[1], autograph=False), lambda: 0)
        return tf.reduce_mean(images, [1, 2])

    signature = tf.function(serve, input_signature=[tf.TensorSpec([None, 4, 4, 3])], autograph=False)
    tf.saved_model.save(tf.Module(), str(path), signatures=signature)
    return path


EFFECTS = {
    "PrintV2": lambda marker: tf.print("x", output_stream=f"file://{marker}"),
    "WriteFile": lambda marker: tf.io.write_file(marker, "x"),
    "SaveV2": lambda marker: tf.raw_ops.SaveV2(prefix=marker, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]),
    "RestoreV2": lambda marker: tf.raw_ops.RestoreV2(
        prefix=marker, tensor_names=["x"], shape_and_slices=[""], dtypes=[tf.float32]
    ),
    "MatchingFiles": tf.io.matching_files,
    "ImmutableConst": lambda marker: tf.raw_ops.ImmutableConst(dtype=tf.uint8, shape=[1], memory_region_name=marker),
    "EagerPyFunc": lambda marker: tf.py_function(lambda: 0, [], tf.int32),
}


@pytest.mark.parametrize("operation", EFFECTS)
def test_a_nested_operation_that_leaves_the_graph_is_refused(operation, tmp_path):
    path = with_side_effect(tmp_path / "model", lambda: EFFECTS[operation](str(tmp_path / "marker")))
    with pytest.raises(InputError, match=f"holds a '{operation}' operation"):
        read(path)
    assert not list(tmp_path.glob("marker*"))


def test_printing_to_the_console_is_allowed(tmp_path):
    found = read(with_side_effect(tmp_path, lambda: tf.print(""))).call(IMAGES)
    np.testing.assert_allclose(found.outputs, IMAGES.mean(axis=(1, 2)), atol=1e-6)


def test_a_table_that_loading_would_fill_from_a_file_is_refused(tmp_path):
    (tmp_path / "words.txt").write_text("stop\n")
    root = tf.Module()
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
    root.table = tf.lookup.StaticHashTable(words, 0)
    tf.saved_model.save(root, str(tmp_path / "model"))
    with pytest.raises(InputError, match="InitializeTableFromTextFileV2"):
        read(tmp_path / "model")


def test_the_checkpoints_own_functions_serve_nothing_else(tmp_path):
    path = with_side_effect(tmp_path / "model", lambda: None)
    model = SavedModel.FromString((path / "saved_model.pb").read_bytes())
    functions = model.meta_graphs[0].graph_def.library.function
    (save,) = [function.signature.name for function in functions if "traced_save" in function.signature.name]
    (wrapper,) = [function for function in functions if "signature_wrapper" in function.signature.name]
    wrapper.node_def.add(name="extra", op="StatefulPartitionedCall").attr["f"].func.name = save
    (path / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=r"holds a '\w+traced_save"):
        read(path)


def test_a_tensorflow_1_signature_may_not_write(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        images = v1.placeholder(tf.float32, [None, 3])
        with tf.control_dependencies([EFFECTS["SaveV2"](str(tmp_path / "marker"))]):
            scores = tf.identity(images)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"images": images}, {"scores": scores})
    with pytest.raises(InputError, match="SaveV2"):
        read(tmp_path / "model")


def test_no_allowed_operation_takes_the_name_of_a_file():
    """A new TensorFlow may add to the families of operations that are allowed."""
    words = {"file", "filename", "filenames", "path", "prefix", "urls", "logdir", "token", "pattern", "region"}
    found = set()
    for name in graphs.ALLOWED:
        definition = op_def_registry.get(name)
        if any(words & set(part.name.split("_")) for part in [*definition.input_arg, *definition.attr]):
            found.add(name)
    assert found == {"RegexFullMatch", "RegexReplace", "StaticRegexFullMatch", "StaticRegexReplace"}


def ordinary(library):
    """A residual network with preprocessing, squeeze-and-excitation, attention and arithmetic on tensors."""
    layers, inputs = library.layers, library.Input((4, 4, 3))
    x = layers.Normalization(mean=0.5, variance=0.1)(
        layers.Resizing(8, 8)(layers.RandomZoom(0.2)(inputs, training=False))
    )
    x = layers.Conv2D(4, 3, padding="same", activation="swish")(layers.CenterCrop(6, 6)(x))
    y = layers.ReLU(6.0)(layers.BatchNormalization()(layers.DepthwiseConv2D(3)(layers.ZeroPadding2D()(x))))
    gate = layers.Dense(4, "hard_sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
    x = layers.Reshape((9, 4))(layers.MaxPooling2D()(layers.Add()([x, layers.Multiply()([y, gate])])))
    x = layers.LayerNormalization()(layers.MultiHeadAttention(2, 2)(x, x)) / 2.0
    x = layers.SimpleRNN(2)(layers.PReLU()(x))
    return library.Model(inputs, layers.Dense(3, "softmax")(x))


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("suffix", [".h5", ".keras", ""])
def test_an_ordinary_model_passes(library, suffix, tmp_path):
    model, images = ordinary(library), tf.constant(IMAGES)
    foreign = read(saved(model, tmp_path / f"model{suffix}"))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(images)
        ours, theirs = foreign.call(images).outputs[:, 0], model(images, training=False)[:, 0]
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(tape.gradient(ours, images), tape.gradient(theirs, images), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_the_own_layers_of_keras_applications_pass(library, suffix, tmp_path):
    convnext = import_module(f"{library.__name__}.src.applications.convnext")
    inception = import_module(f"{library.__name__}.src.applications.inception_resnet_v2")
    inputs = library.Input((4, 4, 3))
    x = convnext.ConvNeXtBlock(3, drop_path_rate=0.5, layer_scale_init_value=1.0, name="block")(inputs)
    x = inception.CustomScaleLayer(0.1)([inputs, x]) + 3.0
    model = library.Model(inputs, library.Sequential(head(library))(x))
    found = read(saved(model, tmp_path / f"model{suffix}")).call(IMAGES)
    np.testing.assert_allclose(found.outputs, model(IMAGES), atol=1e-4)
