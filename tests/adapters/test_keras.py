"""Keras models, as objects and as files, run as `predict` runs them."""

import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from tests.adapters.linear_model import IMAGES, assert_linear, distinct_draws, head, logits_of, saved, sequential
from tfp_robust.adapters.callables import wrap
from tfp_robust.adapters.foreign import read
from tfp_robust.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
libraries = pytest.mark.parametrize("library", [keras, tf_keras])
suffixes = pytest.mark.parametrize("suffix", [".h5", ".keras"])


@pytest.fixture
def seeded():
    tf.random.set_seed(1)
    yield
    tf.random.set_seed(None)


def augmented(library, form):
    layers = library.layers
    changes = [layers.RandomFlip(), layers.RandomTranslation(0.3, 0.3), layers.Dropout(0.5)]
    if form == "sequential":
        return sequential(library, *changes, *head(library, "softmax"))
    inner, last = library.Sequential(changes), library.Sequential(head(library, "softmax"))
    if form == "nested":
        inputs = library.Input((4, 4, 3))
        return library.Model(inputs, last(inner(inputs)))

    class Subclass(library.Model):
        def __init__(self):
            super().__init__()
            self.inner, self.last = inner, last

        def call(self, images):
            return self.last(self.inner(images))

    return Subclass()


@libraries
@pytest.mark.parametrize("form", ["sequential", "nested", "subclass"])
def test_augmentation_and_dropout_are_off_also_inside_a_callable(library, form):
    model = augmented(library, form)
    for foreign in (wrap(model), wrap(lambda images: model(images))):
        assert_linear(foreign)
        assert distinct_draws(foreign) == [1, 1]


@libraries
def test_a_callable_may_ask_for_training_and_keras_is_left_as_it_was(library):
    model = sequential(library, library.layers.Dropout(0.5), *head(library, "softmax"))
    assert distinct_draws(wrap(lambda images: model(images, training=True))) == [4, 4]
    assert not np.array_equal(library.layers.RandomTranslation(0.4, 0.4)(IMAGES), IMAGES)


@libraries
@pytest.mark.parametrize("suffix", [".h5", ".keras", ""])
def test_pinned_dropout_stays_on_and_draws_afresh_under_a_global_seed(library, suffix, tmp_path, seeded):
    inputs = library.Input((4, 4, 3))
    model = library.Model(inputs, library.Sequential(head(library))(library.layers.Dropout(0.5)(inputs, training=True)))
    assert distinct_draws(wrap(model)) == [4, 4]
    assert distinct_draws(read(saved(model, tmp_path / f"model{suffix}"))) == [4, 4]


@libraries
def test_batch_normalization_and_an_own_predict_step_run_as_in_predict(library):
    class Mirrored(library.Model):
        def predict_step(self, data):
            return self(data[:, :, ::-1], training=False)

    inner = sequential(library, library.layers.BatchNormalization(), *head(library))
    model = Mirrored(inner.inputs[0], inner.outputs[0])
    np.testing.assert_allclose(logits_of(wrap(model)), model.predict(IMAGES, verbose=0), atol=1e-5)


@libraries
@pytest.mark.parametrize(
    ("activation", "kind"),
    [(None, "logits"), ("softmax", "probabilities"), (tf.nn.softmax, "probabilities"), ("sigmoid", "sigmoid")],
)
def test_the_last_activation_is_declared_and_looked_behind(library, activation, kind, tmp_path):
    foreign = read(saved(sequential(library, *head(library, activation, 100.0)), tmp_path / "model.keras"))
    assert foreign.outputs == kind
    assert_linear(foreign, 100.0)


@libraries
@suffixes
def test_tensorflows_activations_and_mixed_precision_are_taken(library, suffix, tmp_path):
    functions = [tf.nn.leaky_relu, tf.nn.gelu, tf.nn.swish, tf.nn.elu, tf.nn.selu, tf.nn.tanh, tf.nn.relu, tf.nn.relu6]
    layers = [library.layers.Dense(5, function) for function in [*functions, tf.nn.sigmoid, tf.nn.log_softmax]]
    half = library.layers.Dense(3, "softmax", dtype="mixed_float16")
    model = sequential(library, library.layers.Flatten(), *layers, half, library.layers.Activation("linear"))
    found = read(saved(model, tmp_path / f"model{suffix}")).call(IMAGES)
    np.testing.assert_allclose(found.outputs, model(IMAGES), atol=2e-3)
    np.testing.assert_allclose(tf.nn.softmax(found.logits), model(IMAGES), atol=2e-3)


@libraries
@suffixes
def test_custom_code_that_only_training_needs_is_left_out(library, suffix, tmp_path):
    def own_loss(truth, scores):
        return scores

    class OwnPenalty(library.regularizers.L2):
        pass

    inner = sequential(library, *head(library))
    inner.layers[-1].kernel_regularizer = OwnPenalty()
    inner.compile("sgd", own_loss)
    assert_linear(read(saved(sequential(library, inner), tmp_path / f"model{suffix}")))


@libraries
@pytest.mark.parametrize("suffix", [".keras", ""])
def test_integer_pixels_get_a_straight_through_gradient(library, suffix, tmp_path):
    model = sequential(library, library.layers.Rescaling(1.0), *head(library), dtype="uint8")
    foreign, pixels = read(saved(model, tmp_path / f"model{suffix}")), np.rint(255 * IMAGES)
    assert_linear(foreign, images=pixels, tolerance=1e-3)
    np.testing.assert_array_equal(logits_of(foreign, pixels + 0.3), logits_of(foreign, pixels))


@libraries
def test_a_fixed_batch_size_binds_no_caller(library):
    assert_linear(wrap(sequential(library, *head(library, "softmax"), batch_size=8)))


@libraries
def test_a_confident_ensemble_keeps_its_gradient(library):
    inputs = library.Input((4, 4, 3))
    members = [library.Sequential(head(library, "softmax", 100.0))(inputs) for _ in range(3)]
    foreign = wrap(library.Model(inputs, library.layers.Average()(members)))
    assert foreign.outputs == "probabilities"
    assert_linear(foreign, 100.0, tolerance=1e-3)


def test_an_unzipped_folder_opens_and_its_fingerprint_follows_the_weights(tmp_path):
    for scale in (1.0, 2.0):
        with zipfile.ZipFile(saved(sequential(keras, *head(keras, scale=scale)), tmp_path / "model.keras")) as archive:
            archive.extractall(tmp_path / f"{scale} [x]")
    first = read(tmp_path / "1.0 [x]")
    assert_linear(first)
    shutil.copy(tmp_path / "2.0 [x]/model.weights.h5", tmp_path / "1.0 [x]")
    assert read(tmp_path / "1.0 [x]").fingerprint != first.fingerprint


def test_an_objects_fingerprint_is_that_of_its_weights():
    first = keras.layers.Normalization()  # one of its weights is a scalar
    prints = [wrap(sequential(keras, first, *head(keras, scale=scale))).fingerprint for scale in (1.0, 1.0, 2.0)]
    assert prints[0] == prints[1] != prints[2]


def test_an_attribute_called_layers_makes_no_keras_model():
    class Model:
        layers = ("first", "second")

        def __call__(self, images):
            return np.asarray(images).sum(axis=(1, 2))

    np.testing.assert_array_equal(wrap(Model()).call(tf.constant(IMAGES)), IMAGES.sum(axis=(1, 2)))


def test_two_outputs_are_refused():
    inputs = keras.Input((3,))
    with pytest.raises(InputError, match="2 outputs"):
        wrap(keras.Model(inputs, [keras.layers.Dense(2)(inputs), keras.layers.Dense(2)(inputs)]))
