"""One linear model in each form that users have. Every form must give the same prediction and the same gradient."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tfp_robust import audit, models
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import open_model, plain_name
from tfp_robust.adapters.sizing import fit, input_shape
from tfp_robust.adapters.target import as_predictor
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")]


def network(library, linear, activation=None, *first, shape=(8, 8, 3), scale=1.0):
    dense = library.layers.Dense(len(linear.bias), activation)
    model = library.Sequential([library.Input(shape), *first, library.layers.Flatten(), dense])
    dense.set_weights([scale * linear.weights, scale * linear.bias])
    return model


def assert_same(model, linear, scale=1.0, **feed):
    def reference(images, seed):
        logits = scale * linear(images)[None]
        return tf.pad(logits, [[0, 0], [0, 0], [int(len(linear.bias) == 1), 0]])

    found = as_predictor(open_model(model), linear.images, linear.labels, Feed(**feed))
    ours, theirs = (ascent(p, CrossEntropy(), linear.images, linear.labels) for p in (found, Predictor(reference)))
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-3 * scale)
    np.testing.assert_allclose(ours[1], theirs[1], atol=2e-2 * scale)


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_keras_files_open_by_their_contents_and_keep_saturated_logits(linear, tmp_path, library, suffix):
    network(library, linear, "softmax", scale=100.0).save(tmp_path / f"model{suffix}")
    assert_same((tmp_path / f"model{suffix}").rename(tmp_path / "model.HDF5"), linear, scale=100.0)


def test_a_functional_keras_2_model_may_do_arithmetic(linear, tmp_path):
    inputs = tf_keras.Input((8, 8, 3))
    tf_keras.Model(inputs, network(tf_keras, linear)(inputs[..., ::-1] / 255.0)).save(tmp_path / "model.h5")
    assert_same(tmp_path / "model.h5", linear, input_range="0,255", channels="BGR")


@pytest.mark.parametrize("activation", [None, "sigmoid"])
def test_one_output_is_two_classes(binary, tmp_path, activation):
    model = network(keras, binary, activation)
    model.export(tmp_path / "serving/3", verbose=False)
    assert_same(model, binary)
    assert_same(tmp_path / "serving", binary)
    assert_same(lambda images: model(images)[:, 0], binary)


def test_channels_may_come_first(linear):
    assert_same(network(keras, linear, None, keras.layers.Permute((2, 3, 1)), shape=(3, 8, 8)), linear)


def test_images_are_fitted_to_the_model_before_any_attack(linear):
    model = open_model(keras.Sequential([keras.Input((5, 12)), keras.layers.Flatten(), keras.layers.Dense(10)]))
    red = np.zeros((2, 8, 8, 3), np.float32) + np.float32([1, 0, 0])
    fitted = fit(red, input_shape(model, Feed()))
    np.testing.assert_allclose(fitted, np.full((2, 5, 12, 1), 0.299), atol=1e-6)
    assert as_predictor(model, fitted, np.array([0, 1]), Feed())(fitted).shape == (1, 2, 10)


def test_grey_uint8_images_and_one_hot_labels(linear, short):
    def model(images):
        assert images.shape.rank == 3
        return linear(0.2 + 0.6 * images[..., None] * [1.0, 0.5, 0.1])

    grey = np.rint((linear.images[..., 0] - 0.2) / 0.6 * 255).astype(np.uint8)
    result = audit(model, grey, np.eye(10)[linear.labels], **short | {"steps": 1, "queries": 1})
    assert result.rows.accuracy[0] == pytest.approx(linear.exact_accuracy(0))


def test_our_export_is_attacked_as_it_is_deployed(trained, digits, tmp_path):
    images, labels = to_unit(digits.test.images[:32]), digits.test.labels[:32]
    model = trained("bnn-flipout")[0]
    found = as_predictor(open_model(models.export(model, tmp_path).parent), images, labels, Feed())
    assert found.facts.random
    assert found.varies(images)
    assert len(found(images)) == 1  # one call is already the mean of its draws
    ours, theirs = (ascent(p, CrossEntropy(), images, labels)[1] for p in (found, model.predictor()))
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    ("undo", "given", "named"),
    [
        (lambda x: x / 255, {}, r"with --input-range 0,255 \(in Python, input_range=\(0, 255\)\)"),
        (lambda x: x[..., ::-1], {}, r"with --channels bgr \("),
        (lambda x: (x[..., ::-1] + 1) / 2, {"input_range": (0, 255)}, "--input-range -1,1 --channels bgr"),
    ],
)
def test_a_misfed_model_stops_with_the_option_named(linear, undo, given, named):
    def model(inputs):
        return linear(tf.clip_by_value(undo(inputs), 0.2, [0.8, 0.5, 0.26]))

    with pytest.raises(InputError, match=named):
        audit(model, linear.images, linear.labels, **given)


@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_lambda_layer_is_refused_before_keras_sees_it(linear, tmp_path, monkeypatch, library, suffix):
    network(library, linear, None, library.layers.Lambda(lambda x: x * 1)).save(tmp_path / f"model{suffix}")
    monkeypatch.setattr(library.models, "load_model", lambda *a, **k: pytest.fail("the file was loaded"))
    with pytest.raises(InputError, match=r"a Lambda layer.*pass the callable"):
        open_model(tmp_path / f"model{suffix}")


@pytest.mark.parametrize(
    "layer",
    [
        {"class_name": "Path", "module": "pathlib"},
        {"class_name": "function", "module": "keras.utils", "config": "get_file"},
        {"class_name": "TFOpLambda", "config": {"function": "io.write_file"}},
        {"class_name": "TorchModuleWrapper", "module": "keras.layers"},
    ],
)
def test_other_code_in_a_configuration_is_refused(tmp_path, layer):
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "2.15.0"}))
        archive.writestr("config.json", json.dumps({"class_name": "Sequential", "config": {"layers": [layer]}}))
    with pytest.raises(InputError, match="would run Python code"):
        open_model(tmp_path / "model.keras")


def test_files_that_are_no_model_are_named(tmp_path):
    (tmp_path / "pickled.h5").write_bytes(b"\x80\x04N.")
    (tmp_path / "empty.keras").touch()
    h5py.File(tmp_path / "weights.h5", "w").close()
    zipfile.ZipFile(tmp_path / "other.keras", "w").close()
    messages = {"pickled.h5": "pickle", "empty.keras": "neither", "weights.h5": "only weights", "other.keras": "config"}
    for name, message in (messages | {"": "neither a saved_model.pb"}).items():
        with pytest.raises(InputError, match=message):
            open_model(tmp_path / name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: {"images": f.images * 255}, r"floats in \[0, 1\]"),
        (lambda f: {"labels": f.labels[1:]}, "100 images and 99 labels"),
        (lambda f: {"labels": f.labels + 1}, "10 classes"),
        (lambda f: {"epsilons": [8]}, "8/255"),
        (lambda f: {"input_range": (1, 0)}, "input_range"),
        (lambda f: {"step": 3}, "unknown setting 'step'"),
        (lambda f: {"model": lambda x: tf.argsort(f(x))}, "not a score per class"),
        (lambda f: {"model": lambda x: f(x) * np.nan}, "not finite"),
        (lambda f: {"model": lambda x: x @ f.weights}, "fails on a batch"),
    ],
)
def test_bad_arguments_are_named(linear, change, message):
    with pytest.raises(InputError, match=message):
        audit(**{"model": linear, "images": linear.images, "labels": linear.labels} | change(linear))


def test_a_models_name_stays_text():
    assert [plain_name(name) for name in ("a/=cmd|x.H5", "_猫", "res_net.v2/")] == ["cmd-x", "model", "res_net.v2"]


def test_a_callable_may_squeeze_its_output_and_keeps_keras_logits(linear, binary, short):
    model = network(keras, binary, "sigmoid", scale=100.0)
    assert_same(lambda images: model(images), binary, scale=100.0)
    squeezing = as_predictor(open_model(lambda x: tf.squeeze(linear(x))), linear.images, linear.labels, Feed())
    assert squeezing(linear.images[:1]).shape == (1, 1, 10)


def test_a_second_softmax_layer_is_not_looked_past(linear, short):
    model = network(keras, linear, "softmax")
    model.add(keras.layers.Softmax())
    result = audit(model, linear.images, linear.labels, **short | {"steps": 1, "queries": 1})
    assert "softmax" in set(result.failures.check)


def test_on_one_thread_a_keras_model_runs_and_a_callable_is_not_left_to_hang(linear, monkeypatch):
    monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "1")
    assert_same(network(keras, linear, "softmax"), linear)
    with pytest.raises(InputError, match="TF_NUM_INTEROP_THREADS=2"):
        audit(linear, linear.images, linear.labels)
