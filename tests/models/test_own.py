"""Users' own architectures, without a study."""

import json
import random
import sys

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from tf_keras import layers

from pipelines import export
from tfp_robust import catalog, models
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.models.training import make_step

tfd = tfp.distributions
IMAGES = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)
MINE = """
    import tensorflow_probability as tfp
    import tf_keras

    def tiny(size, classes):
        hidden = tf_keras.layers.Dense(8, "relu")
        return tf_keras.Sequential([tf_keras.layers.Flatten(), hidden, tfp.layers.DenseFlipout(classes)])
"""


def build(function, seed=0):
    return models.build(catalog.name_of(function), size=8, classes=10, architecture=models.Architecture(), seed=seed)


def stack(*make):
    return lambda size, classes: tf_keras.Sequential([layers.Flatten(), *(layer() for layer in make)])


def general(units, **settings):
    def posterior(kernel, bias, dtype):
        count = kernel + bias
        return tf_keras.Sequential([tfp.layers.VariableLayer(2 * count), tfp.layers.IndependentNormal(count)])

    def prior(kernel, bias, dtype):
        return lambda inputs: tfd.Independent(tfd.Normal(tf.zeros(kernel + bias), 1.0), 1)

    return tfp.layers.DenseVariational(units, posterior, prior, **settings)


def plain(size, classes):
    augment = tf_keras.Sequential([layers.RandomFlip(), layers.RandomCrop(7, 7), layers.RandomRotation(0.02)])
    images = tf_keras.Input((size, size, 3))
    x = layers.BatchNormalization()(layers.Conv2D(4, 3, kernel_regularizer="l2")(augment(images)))
    return tf_keras.Model(images, layers.Dense(classes)(layers.Dropout(0.2, seed=1)(layers.Flatten()(x))))


def bayesian(size, classes):
    dense = [tfp.layers.DenseReparameterization(6), tfp.layers.DenseLocalReparameterization(6), general(classes)]
    return tf_keras.Sequential([tfp.layers.Convolution2DFlipout(2, 3), layers.Flatten(), *dense])


def pinned_dropout(size, classes):
    images = tf_keras.Input((size, size, 3))
    return tf_keras.Model(images, layers.Dense(classes)(layers.Dropout(0.5)(layers.Flatten()(images), training=True)))


class Branching(tf_keras.Model):
    def __init__(self, size, classes):
        super().__init__()
        self.hidden, self.last = tfp.layers.DenseFlipout(3, seed=1), layers.Dense(classes)

    def call(self, images):
        x = self.hidden(self.hidden(images[:, 4, 4]))
        if tf.reduce_sum(x) > 0:
            x += tf.random.normal(tf.shape(x))
        return self.last(x)


def test_first_weights_follow_the_seed_and_leave_the_callers_generators_alone():
    twins = stack(*[lambda: tfp.layers.DenseFlipout(10)] * 3, lambda: layers.Dense(10))
    before = random.getstate(), np.random.get_state()[1].tolist(), tf.compat.v1.get_seed(1)  # noqa: NPY002
    first, again, other = (build(twins, seed).get_weights() for seed in (1, 1, 2))
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), tf.compat.v1.get_seed(1))  # noqa: NPY002
    assert all(np.array_equal(a, b) for a, b in zip(first, again, strict=True))
    assert not any(np.array_equal(a, b) for a, b in zip(first, other, strict=True) if a.any())
    assert not np.array_equal(first[3], first[6])  # TFP's shared initializer would start two layers alike


@pytest.mark.parametrize("function", [bayesian, pinned_dropout, Branching])
def test_draws_are_fresh_and_follow_the_seed(function):
    predictor = build(function).predictor(draws=3)
    first, second = predictor(IMAGES).numpy(), predictor(IMAGES).numpy()
    predictor.reseed(0)
    np.testing.assert_array_equal(predictor(IMAGES), first)
    assert predictor.facts.random
    assert len({draw.tobytes() for draw in [*first, *second]}) == 6


def test_draws_have_the_posteriors_own_spread():
    network = build(stack(lambda: tfp.layers.DenseFlipout(10)))
    scale = network.model.layers[-1].kernel_posterior.stddev().numpy()
    logits = network.predictor(draws=1000)(IMAGES).numpy()
    np.testing.assert_allclose(logits.std(axis=0), np.sqrt(IMAGES.reshape(4, -1) ** 2 @ scale**2), rtol=0.1)


def test_augmentation_and_dropout_are_off_in_prediction():
    network = build(plain)
    assert not network.random
    np.testing.assert_array_equal(network.sample(IMAGES, [1, 2], draws=5), [network.model(IMAGES, training=False)])


@pytest.mark.parametrize(
    "layer",
    [
        lambda: tfp.layers.DenseFlipout(10),
        lambda: tfp.layers.DenseFlipout(10, kernel_divergence_fn=lambda q, p, _: tfd.kl_divergence(q, p) / 50_000),
        lambda: general(10),
        lambda: general(10, kl_weight=1 / 50_000),
    ],
)
def test_the_kl_is_unscaled_whatever_the_layer_was_told_and_regularizers_stay_apart(layer):
    network = build(stack(lambda: layers.Dense(3, kernel_regularizer=tf_keras.regularizers.L2(0.5)), layer))
    kernel, _, *posterior = network.get_weights()
    loc, raw = np.split(posterior[0], 2) if len(posterior) == 1 else posterior[:2]
    scale = np.log1p(np.exp(raw))
    network(IMAGES, [0, 0], training=True)
    kl, penalty = network.regularizers(tf.constant([0, 0]))
    assert kl.numpy() == pytest.approx(np.sum((loc**2 + scale**2 - 1) / 2 - np.log(scale)), rel=1e-4)
    assert penalty.numpy() == pytest.approx(0.5 * np.sum(kernel**2), rel=1e-5)


def test_a_prior_without_a_formula_gets_an_unbiased_estimate():
    def prior(dtype, shape, *_):
        return tfd.Independent(tfd.StudentT(1e3, tf.zeros(shape), 1.0), 2)  # all but a standard normal

    def kl(**settings):
        network = build(stack(lambda: tfp.layers.DenseReparameterization(10, **settings)))
        network(IMAGES, [0, 0], training=True)
        return network.regularizers(tf.constant([0, 0]))[0]

    def sampled_kl(q, p, weights):
        return q.log_prob(weights) - p.log_prob(weights)

    exact, sampled = kl(), kl(kernel_prior_fn=prior, kernel_divergence_fn=sampled_kl)
    assert sampled.numpy() == pytest.approx(exact.numpy(), rel=0.03)


def test_a_regularizer_moves_the_weights():
    network = build(stack(lambda: layers.Dense(10, kernel_regularizer=tf_keras.regularizers.L2(1e4))))
    step, _ = make_step(network, models.Training(), None, examples=10**9, steps=10)
    before = network.get_weights()[0]
    for _ in range(2):
        step(IMAGES, np.zeros(4, np.int64), [0, 0])
    assert np.mean(np.sign(network.get_weights()[0] - before) == -np.sign(before)) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("function", [plain, bayesian])
def test_a_stopped_training_ends_with_the_same_weights(function, digits, tmp_path):
    def stop(share):
        if share > 0.6:
            raise KeyboardInterrupt

    data, recipe, checkpoint = digits.train.sample(256, 0), models.Training(epochs=2), tmp_path / "state.npz"
    whole, resumed = build(function), build(function)
    models.train(whole, data, recipe, seed=1)
    with pytest.raises(KeyboardInterrupt):
        models.train(build(function), data, recipe, seed=1, checkpoint=checkpoint, progress=stop)
    models.train(resumed, data, recipe, seed=1, checkpoint=checkpoint)
    assert all(np.array_equal(a, b) for a, b in zip(whole.get_weights(), resumed.get_weights(), strict=True))


def keras_3(size, classes):
    return tf.keras.Sequential([tf.keras.layers.Flatten(), tf.keras.layers.Dense(classes)])


class Mixed(tf_keras.Model):
    def __init__(self, size, classes):
        super().__init__()
        self.hidden, self.last = layers.Dense(4), tf.keras.layers.Dense(classes)

    def call(self, images):
        return self.last(self.hidden(images[:, 0, 0]))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (keras_3, "Keras 3 model: build it with `import tf_keras`"),
        (Mixed, "would not train its variable"),
        (lambda size, classes: None, "returns a NoneType"),
        (lambda size: None, "failed to return a tf_keras model"),
        (stack(lambda: layers.Dense(7)), r"gives \[2, 7\] for 2 images, not logits \[2, 10\]"),
        (stack(lambda: layers.Dense(10, "softmax")), "remove its last softmax"),
        (stack(lambda: layers.Dense(10, "sigmoid")), "remove its last sigmoid"),
        (lambda size, classes: plain(28, classes), "cannot take images of shape"),
    ],
)
def test_a_wrong_architecture_gets_one_line(function, message):
    with pytest.raises(InputError, match=message) as caught:
        build(function)
    assert "\n" not in str(caught.value)


def test_a_last_categorical_distribution_gives_its_logits():
    ending, bare = (
        build(stack(lambda: layers.Dense(10), *last)) for last in ([lambda: tfp.layers.OneHotCategorical(10)], [])
    )
    assert not ending.random
    np.testing.assert_allclose(ending.sample(IMAGES, [0, 0], draws=1), bare.sample(IMAGES, [0, 0], draws=1))


@pytest.mark.slow
def test_a_saved_model_needs_its_architecture_named_again(write, digits, tmp_path):
    write(MINE)
    network = build("mine:tiny", seed=5)
    models.train(network, digits.train, models.Training(epochs=5, learning_rate=0.02), seed=0)
    model, folder = models.TrainedModel.calibrated(network, digits.classes, digits.validation), tmp_path / "model"
    assert model.facts["validation_accuracy"] > 50
    model.save(folder)
    del sys.modules["mine"]
    with pytest.raises(InputError, match="architecture='mine:tiny'"):
        models.load(folder)
    assert "mine" not in sys.modules

    images = tf.constant(to_unit(digits.test.pixels[:4]))
    export.main(["--model", str(folder), "--architecture", "mine:tiny", "--to", str(tmp_path / "served")])
    served = tf.saved_model.load(str(tmp_path / "served/1")).signatures
    expected = tf.reduce_mean(tf.nn.softmax(network.sample(images, [3, 0], draws=30)), axis=0)
    np.testing.assert_allclose(served["seeded"](images=images, seed=3)["probabilities"], expected, atol=1e-5)
    assert len({served["serving_default"](images=images)["entropy"].numpy().tobytes() for _ in range(2)}) == 2

    write(MINE + "    OTHER = 1", "moved")
    assert models.load(folder, architecture=catalog.resolve("moved:tiny")).fingerprint == model.fingerprint
    write(MINE.replace("relu", "tanh"), "changed")
    with pytest.raises(InputError, match="not the architecture that was trained"):
        models.load(folder, architecture="changed:tiny")

    write("raise AssertionError", "named_in_the_file")
    description = json.loads((folder / "model.json").read_text()) | {"model": "named_in_the_file:tiny"}
    (folder / "model.json").write_text(json.dumps(description))
    assert models.load(folder, architecture="mine:tiny").fingerprint == model.fingerprint
