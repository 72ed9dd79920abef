import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from tensorflow_probability import distributions as tfd

from tfp_robust.models.layers import CONVOLUTIONS, DENSE, standard_normal

SCALE = 0.3
CASES = [
    *(("dense", kind) for kind in DENSE if kind not in ("point", "dropout")),
    ("convolution", "bbb"),
    ("convolution", "flipout"),
]


def make(shape, kind):
    """A built layer, an input, and the same layer as a function of given weights."""
    settings = {"initializer": tf_keras.initializers.HeNormal(1), "initial_scale": SCALE}
    if shape == "dense":
        layer, inputs, apply = DENSE[kind](units=3, **settings), (2, 5), tf.matmul
    else:
        layer = CONVOLUTIONS[kind](filters=3, kernel_size=3, padding="same", use_bias=False, **settings)
        inputs, apply = (2, 3, 3, 2), lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME")
    inputs = tf.constant(np.random.default_rng(0).normal(size=inputs), tf.float32)
    layer(inputs, tf.constant([0, 0]))
    return layer, inputs, apply


@pytest.mark.parametrize(("shape", "kind"), CASES)
def test_training_and_prediction_both_sample_the_analytic_distribution(shape, kind):
    layer, inputs, apply = make(shape, kind)
    loc = tf.convert_to_tensor(layer.posterior.loc)
    loc = tf.reshape(loc[:-3], [5, 3]) if kind == "vi" else loc
    mean = apply(inputs, loc).numpy()
    deviation = SCALE * np.sqrt(apply(inputs**2, tf.ones_like(loc)).numpy() + (kind == "vi"))  # VI's biases are random

    def both(seed):
        kernel, bias = layer.sampler()(seed)
        return tf.stack([layer(inputs, seed), apply(inputs, kernel) + (0 if bias is None else bias)])

    sample = tf.function(both)
    outputs = np.stack([sample(tf.constant([7, index])) for index in range(1500)])
    standardized = (outputs - mean) / deviation
    assert np.abs(standardized.mean(0)).max() < 0.12
    assert np.abs(standardized.std(0) - 1).max() < 0.09
    np.testing.assert_array_equal(sample(tf.constant([7, 0])), outputs[0])


@pytest.mark.parametrize(("shape", "kind"), CASES)
def test_the_loss_is_the_unscaled_analytic_kl_once(shape, kind):
    layer, inputs, _ = make(shape, kind)
    layer(inputs, tf.constant([1, 1]))
    loc = np.asarray(layer.posterior.mean())
    assert float(sum(layer.losses)) == pytest.approx(np.sum((SCALE**2 + loc**2 - 1) / 2 - np.log(SCALE)), rel=1e-4)


@pytest.mark.parametrize(("kind", "shared"), [("bbb", True), ("vi", True), ("flipout", False), ("lrt", False)])
def test_only_flipout_and_lrt_give_each_image_its_own_noise_in_training(kind, shared):
    layer, inputs, _ = make("dense", kind)
    outputs = layer(tf.repeat(inputs[:1], 8, axis=0), tf.constant([1, 1])).numpy()
    assert np.allclose(outputs, outputs[0]) == shared


def test_lrt_has_finite_gradients_for_a_row_of_zeros():
    layer, inputs, _ = make("dense", "lrt")
    zeros = tf.zeros_like(inputs)
    with tf.GradientTape() as tape:
        tape.watch(zeros)
        outputs = layer(zeros, tf.constant([1, 1]))
    assert all(np.isfinite(gradient).all() for gradient in tape.gradient(outputs, [zeros, *layer.trainable_variables]))


@given(array_shapes(max_dims=4), st.integers(0, 2**31 - 1))
def test_the_fast_normals_are_tensorflows_own(shape, seed):
    ours = standard_normal(tf.TensorShape(shape), tf.constant([seed, 1]))
    np.testing.assert_allclose(ours, tf.random.stateless_normal(shape, [seed, 1]), atol=1e-5)


@pytest.mark.parametrize(("shape", "kind"), CASES)
def test_the_kls_gradient_is_that_of_tfps_formula(shape, kind):
    layer, inputs, _ = make(shape, kind)
    with tf.GradientTape(persistent=True) as tape:
        layer(inputs, tf.constant([1, 1]))
        losses = sum(layer.losses), tf.reduce_sum(layer.posterior.kl_divergence(tfd.Normal(0.0, 1.0)))
    ours, theirs = (tape.gradient(loss, layer.trainable_variables, unconnected_gradients="zero") for loss in losses)
    for first, second in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5)
