"""Stock TFP: distributions are read through their logits, and files are rebuilt without their code."""

import json
import marshal
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from scipy.special import softmax

from tests.adapters.linear_model import (
    IMAGES,
    LOGITS,
    assert_linear,
    distinct_draws,
    head,
    logits_of,
    saved,
    sequential,
)
from tfp_robust.adapters import embedded_code
from tfp_robust.adapters.callables import wrap
from tfp_robust.adapters.foreign import read
from tfp_robust.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5", "ignore:`layer.add_variable`")
suffixes = pytest.mark.parametrize("suffix", [".h5", ".keras"])
tfd, layers = tfp.distributions, tfp.layers
mean_field = layers.default_mean_field_normal_fn

HEADS = {
    "one-hot": (None, lambda: layers.OneHotCategorical(3), "probabilities"),
    "mode": (None, lambda: layers.OneHotCategorical(3, lambda d: d.mode()), "probabilities"),
    "logits": (None, lambda: layers.DistributionLambda(lambda t: tfd.Categorical(logits=t)), "probabilities"),
    "probs": ("softmax", lambda: layers.DistributionLambda(lambda t: tfd.OneHotCategorical(probs=t)), "probabilities"),
    "bernoulli": (None, lambda: layers.IndependentBernoulli(3), "sigmoid"),
    "independent": (
        "sigmoid",
        lambda: layers.DistributionLambda(lambda t: tfd.Independent(tfd.Bernoulli(probs=t), 1)),
        "sigmoid",
    ),
}


def ending_in(name):
    activation, make, _ = HEADS[name]
    return sequential(tf_keras, *head(tf_keras, activation, 100.0), make())


@pytest.fixture
def read_without_code(monkeypatch):
    def run(path):
        for library in (marshal, pickle):
            loads = library.loads

            def refusing(data, loads=loads):
                assert isinstance(data, memoryview), "embedded code was loaded"  # imports pass a view
                return loads(data)

            monkeypatch.setattr(library, "loads", refusing)
        return read(path)

    return run


@pytest.mark.parametrize("name", HEADS)
def test_a_distribution_is_read_through_its_logits(name, tmp_path, read_without_code):
    model = ending_in(name)
    files = [saved(model, tmp_path / file) for file in ("model.h5", "model.keras")]
    for foreign in (wrap(model), *map(read_without_code, files)):
        assert foreign.outputs == HEADS[name][2]
        assert_linear(foreign, 100.0, tolerance=1e-3)
    assert_linear(wrap(lambda images: model(images)), 100.0, tolerance=1e-3)


@pytest.mark.parametrize("name", ["one-hot", "logits", "probs", "bernoulli"])
def test_a_saved_models_sample_is_traced_back_to_its_logits(name, tmp_path):
    foreign = read(saved(ending_in(name), tmp_path / "model"))
    assert foreign.outputs == HEADS[name][2]
    assert_linear(foreign, 100.0, tolerance=1e-3)


def test_a_mixture_gives_its_mean_and_its_saved_sample_is_refused(tmp_path):
    spread = tf_keras.layers.Dense(8)
    model = sequential(tf_keras, *head(tf_keras), spread, layers.CategoricalMixtureOfOneHotCategorical(3, 2))
    parameters = spread(LOGITS).numpy()
    weights, components = softmax(parameters[:, :2], -1), softmax(parameters[:, 2:].reshape(-1, 2, 3), -1)
    for foreign in (wrap(model), read(saved(model, tmp_path / "model.h5"))):
        np.testing.assert_allclose(
            foreign.call(IMAGES).outputs, np.einsum("nk,nkc->nc", weights, components), atol=1e-5
        )
    with pytest.raises(InputError, match="returns a sample"):
        read(saved(model, tmp_path / "model"))


def test_another_distribution_is_named():
    with pytest.raises(InputError, match="ends in a Normal distribution"):
        wrap(lambda images: tfd.Normal(images, 1.0)).call(tf.constant(IMAGES))


def scaled(q, p, _):
    return tfd.kl_divergence(q, p) / 60000


def wide_prior(dtype, shape, name, trainable, add_variable_fn):
    return tfd.Independent(tfd.Normal(tf.zeros(shape, dtype), 5.0), len(shape))


@pytest.mark.slow
@suffixes
def test_variational_layers_are_rebuilt_with_the_same_distribution_of_outputs(suffix, tmp_path, read_without_code):
    features = [
        layers.Convolution2DFlipout(2, 2, activation=tf.nn.relu, kernel_divergence_fn=scaled),
        layers.Convolution2DReparameterization(2, 2, kernel_prior_fn=wide_prior, bias_posterior_fn=mean_field()),
    ]
    model = sequential(
        tf_keras,
        tf_keras.Sequential(features),
        tf_keras.layers.Flatten(),
        layers.DenseLocalReparameterization(4, bias_posterior_fn=None),
        layers.DenseReparameterization(4, kernel_posterior_fn=mean_field(is_singular=True)),
        layers.DenseFlipout(3, kernel_prior_fn=mean_field(), kernel_divergence_fn=lambda q, p, _: scaled(q, p, _)),
    )
    random = np.random.default_rng(0)
    model.set_weights([random.normal(-3 if "scale" in w.name else 0, 0.7, w.shape) for w in model.weights])
    original, rebuilt = wrap(model), read_without_code(saved(model, tmp_path / f"model{suffix}"))
    theirs, ours = (np.stack([logits_of(one, IMAGES[:2]) for _ in range(500)]) for one in (original, rebuilt))
    assert (abs(ours.mean(0) - theirs.mean(0)) < 0.4 * theirs.std(0)).all()
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.35)


@suffixes
def test_a_layer_that_takes_its_posteriors_mean_is_rebuilt_exactly(suffix, tmp_path):
    dense = layers.DenseReparameterization(3, kernel_posterior_tensor_fn=lambda d: d.mean())
    model = sequential(tf_keras, *head(tf_keras), dense)
    np.testing.assert_allclose(logits_of(read(saved(model, tmp_path / f"m{suffix}"))), model(IMAGES), atol=1e-5)


def test_a_saved_model_that_was_traced_under_a_seed_draws_afresh(tmp_path):
    tf.random.set_seed(3)
    try:
        model = sequential(tf_keras, *head(tf_keras), layers.DenseReparameterization(3))
        assert distinct_draws(wrap(model)) == distinct_draws(read(saved(model, tmp_path / "model"))) == [4, 4]
    finally:
        tf.random.set_seed(None)


def own_posterior(dtype, shape, name, trainable, add_variable_fn):
    loc, scale = layers.default_loc_scale_fn()(dtype, shape, name, trainable, add_variable_fn)
    return tfd.Independent(tfd.Normal(loc, 0.1 * scale), len(shape))


def learned_prior(dtype, shape, name, trainable, add_variable_fn):
    return tfd.Independent(tfd.Normal(add_variable_fn(name=name, shape=shape), 1.0), len(shape))


@suffixes
@pytest.mark.parametrize(
    ("make", "argument", "function"),
    [
        (layers.DenseFlipout, "kernel_posterior_fn", own_posterior),
        (layers.DenseFlipout, "kernel_posterior_tensor_fn", lambda d: -d.sample()),
        (layers.DenseFlipout, "bias_posterior_tensor_fn", lambda d: d.sample() * 2),
        (layers.DenseReparameterization, "kernel_prior_fn", learned_prior),
        (layers.OneHotCategorical, "convert_to_tensor_fn", lambda d: d.logits),
        (layers.DistributionLambda, "make_distribution_fn", lambda t: tfd.OneHotCategorical(logits=-t)),
        (layers.DistributionLambda, "make_distribution_fn", lambda t: tfd.OneHotCategorical(logits=tf.abs(t))),
    ],
)
def test_a_function_that_cannot_be_rebuilt_is_named(make, argument, function, suffix, tmp_path):
    size = [] if make is layers.DistributionLambda else [3]
    odd = make(*size, name="odd", **{argument: function})
    model = sequential(tf_keras, *head(tf_keras), odd, tf_keras.layers.Dense(3))
    with pytest.raises(InputError, match=f"layer 'odd', whose {argument} cannot .*pass the callable"):
        read(saved(model, tmp_path / f"model{suffix}"))


MARSHALLED = json.loads(Path(__file__).with_name("marshalled.json").read_text())
"""What each version of Python's `marshal` wrote for these functions:

sample:         lambda d: d.sample()
negated:        lambda d: -d.sample()
categorical:    lambda t: tfd.Categorical(logits=t)
plain prior:    lambda dtype, shape, name, trainable, add: tfd.Normal(tf.zeros(shape, dtype), 5.0)
learned prior:  lambda dtype, shape, name, trainable, add: tfd.Normal(add(name, shape), 1.0)
"""


@pytest.mark.parametrize("version", MARSHALLED)
def test_functions_of_other_pythons_are_told_apart(version):
    codes = {name: embedded_code.from_marshal(text) for name, text in MARSHALLED[version].items()}
    assert codes["sample"].names == codes["negated"].names == ("sample",)
    assert not any(codes["sample"].constants)
    assert [codes[name].calls() for name in ("sample", "negated", "categorical")] == [1, None, 1]
    assert ("logits",) in codes["categorical"].constants
    assert [codes[name].may_read(4) for name in ("plain prior", "learned prior")] == [False, True]
