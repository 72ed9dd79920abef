"""Models behind a defense, audited and exported."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_robust
from tfp_robust import defenses
from tfp_robust.adapters.opening import open_model, trained_here
from tfp_robust.attacks import PGD, Threat
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.evaluation import survivors

pytestmark = pytest.mark.slow


class Rounding(defenses.Defense):
    """Changes next to nothing, and hides every gradient."""

    name, random = "rounding", False

    def transform(self, images, seed):
        return tf.floor(images * 4096) / 4096


class SeenThrough(Rounding):
    def transform(self, images, seed):
        return defenses.straight_through(images, super().transform(images, seed))


def at(result, condition, epsilon):
    return result.rows.query("condition == @condition and epsilon == @epsilon").iloc[0]


def test_hidden_gradients_stop_only_the_attacker_who_does_not_know_of_them(linear, short):
    hidden = Rounding()(Predictor(lambda images, seed: linear(images)[None]))
    naive = 100 * survivors(PGD(), hidden, linear.images, linear.labels, [Threat(epsilon=0.04)]).mean()
    knowing = tfp_robust.audit(SeenThrough().wrap(linear), linear.images, linear.labels, **short)
    assert knowing.trusted
    assert at(knowing, "apgd-margin", 0.04).accuracy == pytest.approx(linear.exact_accuracy(0.04), abs=3.5)
    assert at(knowing, "worst-case", 0.04).accuracy < naive - 25

    blind = tfp_robust.audit(Rounding().wrap(linear), linear.images, linear.labels, **short)
    assert {"gradients", "transfer"} <= set(blind.failures.check)
    assert at(blind, "worst-case", 0.04).accuracy < naive - 25  # the bare model's attacks still get through


def test_the_attacker_who_knows_a_random_defense_beats_the_one_who_does_not(linear, short, tmp_path):
    defended = defenses.GaussianBlur(lowest=0.6, highest=0.9).wrap(linear)
    result = tfp_robust.audit(defended, linear.images, linear.labels, draws=3, gradient_draws=2, **short)
    unknowing, knowing = (at(result, condition, 0.04) for condition in ("transfer", "worst-case"))
    assert (unknowing.source, knowing.model) == ("undefended", "model+gaussian-blur")
    assert knowing.accuracy < unknowing.accuracy
    assert result.records[0]["draws"] == 3
    result.write(tmp_path)
    page = (tmp_path / "README.md").read_text("utf-8")
    assert "through gaussian-blur (lowest 0.6, highest 0.9)" in page
    assert "made on the model without its defense" in page


@pytest.mark.parametrize(
    ("transform", "random", "message"),
    [
        (lambda images, seed: images * np.random.default_rng().random(), True, "not from its seed"),
        (lambda images, seed: images * tf.random.stateless_uniform([], seed), False, "says that it is not random"),
        (lambda images, seed: images[:, 1:], False, "same shape"),
        (lambda images, seed: images * 255, False, "same shape"),
    ],
)
def test_a_defense_that_breaks_its_promises_is_refused(linear, transform, random, message):
    faulty = type("Faulty", (defenses.Defense,), {"transform": staticmethod(transform), "random": random})
    with pytest.raises(InputError, match=message):
        tfp_robust.audit(faulty().wrap(linear), linear.images, linear.labels)


def test_a_random_defense_does_not_hide_frozen_noise(linear):
    with pytest.raises(InputError, match="without its defense two calls give the same"):
        tfp_robust.audit(defenses.JPEG().wrap(linear), linear.images, linear.labels, random=True)


def test_a_models_own_noise_is_exported_free_of_the_global_seed(linear, tmp_path):
    tf.random.set_seed(0)
    model = lambda images: linear(images) + tf.random.normal([10])  # noqa: E731
    folder = tfp_robust.export(model, tmp_path, linear.images, linear.labels, draws=2)
    first, second = (served(folder, linear.images)["probabilities"] for _ in range(2))
    assert not np.allclose(first, second)
    assert not trained_here(open_model(folder))


def served(folder, images, seed=1):
    model = tf.saved_model.load(str(folder))
    return model.signatures["seeded"](images=tf.constant(images), seed=tf.constant(seed))


def test_a_users_keras_model_exports_behind_its_defense_and_takes_unit_images(linear, tmp_path):
    dense = keras.layers.Dense(10, "softmax")
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), dense])
    dense.set_weights([linear.weights / 255, linear.bias])
    defense = defenses.JPEG(lowest=80, highest=80)
    with pytest.raises(InputError, match="--input-range 0,255"):
        tfp_robust.export(defense.wrap(model), tmp_path, linear.images, linear.labels)
    folder = tfp_robust.export(defense.wrap(model), tmp_path, linear.images, linear.labels, input_range=(0, 255))
    answer, expected = served(folder, linear.images), linear(defense.transform(tf.constant(linear.images), [0, 0]))
    np.testing.assert_allclose(answer["probabilities"], tf.nn.softmax(expected), atol=1e-5)
    assert np.mean(answer["alarm"]) == 0.05


def test_a_bnn_exports_behind_two_defenses_with_fresh_draws(root, digits, tmp_path):
    model, images = root / "saved_models/examples/gtsrb-bnn-flipout", to_unit(digits.test.images[:4])
    defended = defenses.ResizePad().wrap(defenses.Grayscale().wrap(model))
    folder = tfp_robust.export(defended, tmp_path, images, digits.test.labels[:4], draws=2)
    large = tf.image.resize(images, [32, 32])
    first, again, other = (served(folder, large, seed)["probabilities"] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)
    np.testing.assert_allclose(served(folder, large[..., ::-1])["probabilities"], first, atol=1e-4)


@pytest.mark.parametrize("fault", ["cannot be saved as a graph", "freeze the model's noise", "calls Python"])
def test_a_model_that_a_graph_would_change_is_not_exported(linear, tmp_path, fault):
    rng = np.random.default_rng(0)

    def model(images):
        if fault.startswith("freeze"):
            return linear(images) + rng.normal(0, 0.1, 10).astype(np.float32)
        if fault.startswith("calls"):
            return linear(tf.ensure_shape(tf.numpy_function(np.copy, [images], tf.float32), images.shape))
        return linear(images.numpy())

    with pytest.raises(InputError, match=fault):
        tfp_robust.export(defenses.ResizePad().wrap(model), tmp_path, linear.images, linear.labels, draws=2)
    assert not list(tmp_path.glob("[!.]*"))
