"""`tfp_robust.laplace` on users' Keras models."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from sklearn.linear_model import LogisticRegression

import tfp_robust
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError

pytestmark = pytest.mark.slow


def classifier(library, images, labels, activation, after=()):
    """Random features in a nested model, under a last layer that scikit-learn has fitted."""
    layers = library.layers
    start = library.initializers.HeNormal(0)
    body = library.Sequential([layers.Flatten(), layers.Dense(24, "relu", kernel_initializer=start)])
    fitted = LogisticRegression(max_iter=300).fit(np.asarray(body(images)), labels)
    last = layers.Dense(len(fitted.coef_), activation)
    model = library.Sequential([library.Input(images.shape[1:]), body, layers.Dropout(0.5), last, *after])
    last.set_weights([fitted.coef_.T, fitted.intercept_])
    return model


@pytest.fixture(scope="module")
def data(digits):
    return to_unit(digits.train.images[::3]), digits.train.labels[::3]


@pytest.mark.parametrize(("library", "activation"), [(keras, "softmax"), (tf_keras, "sigmoid"), (keras, "log_softmax")])
def test_the_draws_lie_about_the_model_and_narrow_with_more_images(library, activation, data):
    images, labels = data[0], data[1] % 2 if activation == "sigmoid" else data[1]
    model = classifier(library, 2 * images - 1, labels, activation)
    said = np.asarray(model(2 * images[:8] - 1))
    expected = {"softmax": said, "sigmoid": np.c_[1 - said, said], "log_softmax": np.exp(said)}[activation]
    spreads = []
    for count in (100, None):
        bayesian = tfp_robust.laplace(model, images[:count], labels[:count], input_range=(-1, 1), prior_precision=1)
        logits = bayesian.predictor(draws=20_000)(images[:8]).numpy()
        np.testing.assert_allclose(tf.nn.softmax(logits.mean(axis=0)), expected, atol=0.02)
        spreads.append(np.diff(logits).std(axis=0).mean())
    assert spreads[1] < 0.8 * spreads[0]


def test_a_file_becomes_a_model_that_can_be_audited_and_exported(data, tmp_path):
    images, labels = data
    classifier(keras, images, labels, None).save(tmp_path / "mine.keras")
    bayesian = tfp_robust.laplace(tmp_path / "mine.keras", images, labels)
    effort = {"epsilons": 0.3, "l2_epsilons": (), "steps": 5, "queries": 20, "perturbations": ()}
    report = tfp_robust.audit(bayesian, images[:24], labels[:24], draws=6, gradient_draws=3, **effort)
    assert report.records[0]["draws"] == 6
    assert report.worst_case.accuracy.tolist()[-1] == 0 < report.worst_case.accuracy.tolist()[0]
    served = tf.saved_model.load(tfp_robust.export(bayesian, tmp_path / "served", images, labels))
    answer = served.signatures["serving_default"](images=tf.constant(images))
    assert np.mean(answer["label"] == labels) > 0.8
    assert np.min(answer["mutual_information"]) > 0


class AlwaysDrops(keras.layers.Dropout):
    def call(self, inputs):
        return super().call(inputs, training=True)


def test_models_without_a_last_layer_to_infer_are_refused(data):
    images, labels = data
    with pytest.raises(InputError, match="ends in one dense layer"):
        tfp_robust.laplace(classifier(keras, images, labels, "relu"), images, labels, outputs="logits")
    with pytest.raises(InputError, match="not random"):
        tfp_robust.laplace(classifier(keras, images, labels, None, [AlwaysDrops(0.1)]), images, labels)
    with pytest.raises(InputError, match="prior_precision"):
        tfp_robust.laplace(None, images, labels, prior_precision=0)
