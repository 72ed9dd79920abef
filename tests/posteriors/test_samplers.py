"""Each sampler against a posterior that is known in closed form or by quadrature."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from tfp_robust import models
from tfp_robust.core.inference import Chains, Cycles, SwagTail
from tfp_robust.models import mlp
from tfp_robust.posteriors import chains
from tfp_robust.posteriors.hmc import MLPTarget, SampledMLP
from tfp_robust.posteriors.hmc_head import SoftmaxRegression
from tfp_robust.posteriors.laplace import Curvature, GaussianLastLayer
from tfp_robust.posteriors.sghmc import cyclical_sghmc
from tfp_robust.posteriors.snapshots import FRICTION
from tfp_robust.posteriors.swag import constant_sgd, gaussian_draws


def logistic_data(count, slope):
    rng = np.random.default_rng(0)
    inputs = np.c_[rng.normal(1, 1, count), np.ones(count)].astype(np.float32)
    return inputs, (rng.random(count) < special.expit(slope * (inputs[:, 0] - 1))).astype(int)


def quadrature(inputs, labels, precision, reach):
    """The mode, mean, covariance and log evidence of the second class's weights less the first's."""
    axis = np.linspace(-reach, reach, 121)
    grid = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    prior = -precision * np.square(grid).sum(axis=1) / 4 + np.log(precision / (4 * np.pi))
    log_density = prior + special.log_expit(grid @ inputs.T * (2 * labels - 1)).sum(axis=1)
    weights, evidence = special.softmax(log_density), special.logsumexp(log_density)
    return grid[weights.argmax()], weights @ grid, np.cov(grid.T, aweights=weights, ddof=0), evidence


def test_hmc_on_a_head_matches_quadrature_where_the_posterior_is_skewed():
    data = logistic_data(20, slope=3)
    mode, mean, covariance, _ = quadrature(*data, precision=0.3, reach=10)
    settings = Chains(chains=8, warm_up=60, iterations=400, steps=4, samples=200)
    samples, facts = chains.run_chains(SoftmaxRegression(data, data, 0.3), np.zeros((8, 4), "f"), settings, seed=0)
    found = np.diff(samples.reshape(-1, 2, 2), axis=1)[:, 0]
    assert np.abs(mean - mode).max() > 0.2
    np.testing.assert_allclose(found.mean(axis=0), mean, atol=0.08)
    np.testing.assert_allclose(np.cov(found.T), covariance, rtol=0.15)
    assert facts["convergence"]["converged"]


def small_problem():
    rng = np.random.default_rng(0)
    images, labels = rng.uniform(0.3, 0.7, (9, 2, 2, 3)).astype("f"), np.arange(9) % 2
    base = models.build("mlp", size=2, classes=2, architecture=models.Architecture(hidden=2))
    network = SampledMLP("hmc", base, 8 * 200)
    return images, labels, base, network, MLPTarget(network, (images[:5], labels[:5]), (images, labels))


@pytest.mark.slow
def test_hmc_on_all_weights_predicts_as_integration_over_the_prior_does():
    images, labels, _, network, target = small_problem()
    rng, count = np.random.default_rng(1), 200_000
    pixels = (images - images.mean(axis=(1, 2), keepdims=True)).reshape(9, 12) * 4 * mlp.INPUT_GAIN / 12**0.5
    hidden = pixels @ rng.standard_normal((count, 12, 2)) + rng.standard_normal((count, 1, 2))
    hidden = hidden * special.expit(hidden) * mlp.HIDDEN_GAIN / 2**0.5
    p = special.softmax(hidden @ rng.standard_normal((count, 2, 2)) + rng.standard_normal((count, 1, 2)), axis=-1)
    expected = np.average(p[..., 1], axis=0, weights=p[:, range(5), labels[:5]].prod(axis=1))

    settings = Chains(chains=8, warm_up=60, iterations=400, steps=15, samples=200)
    samples, _ = chains.run_chains(target, rng.standard_normal((8, 32), "f"), settings, seed=0)
    network.assign(np.stack([target.in_pixels(half) for half in samples]))
    assert np.ptp(expected) > 0.4
    for held_out in (False, True):
        found = network.predictor(draws=1, held_out=held_out).predict(images)["probabilities"][:, 1]
        np.testing.assert_allclose(found, expected, atol=0.04)


def test_the_point_estimate_climbs_the_density_that_hmc_samples():
    images, labels, base, _, target = small_problem()
    first, last = (np.vstack([layer.kernel, layer.bias.assign([0.3, -0.6])]).T for layer in (base.hidden, base.last))
    weights = np.r_[(first @ target.axes.numpy()).ravel(), last.ravel()]
    loss = np.sum(base.nll(images[:5], labels[:5], tf.constant([0, 0]))) + base.regularizers(None)[0]
    assert target.log_density(tf.constant([weights]))[0].numpy() == pytest.approx(-loss.numpy(), rel=1e-4)


def test_chains_that_are_stopped_resume_to_the_same_samples(tmp_path):
    data, settings = logistic_data(20, slope=3), Chains(warm_up=60, iterations=60, steps=2, samples=6)

    def run(**how):
        return chains.run_chains(SoftmaxRegression(data, data, 1.0), np.zeros((4, 4), "f"), settings, seed=0, **how)

    def stop_after(limit):
        def progress(share):
            shares.append(share)
            if share > limit:
                raise KeyboardInterrupt

        return progress

    shares = []
    for limit in (0.45, 0.9):
        with pytest.raises(KeyboardInterrupt):
            run(checkpoint=tmp_path / "chains.npz", progress=stop_after(limit))
    shares.clear()
    (resumed, facts), (whole, expected) = run(checkpoint=tmp_path / "chains.npz", progress=stop_after(1)), run()
    np.testing.assert_array_equal(resumed, whole)
    assert (len(shares), facts["convergence"]) == (20, expected["convergence"])


class OnePixel:
    size, architecture, image_shape = 1, None, (1, 1, 1)

    def features(self):
        return lambda images: images[:, 0, 0]


def test_laplace_matches_quadrature_where_the_data_are_many():
    inputs, labels = logistic_data(800, slope=0.3)
    mode, mean, covariance, _ = quadrature(inputs, labels, precision=50.0, reach=0.7)
    network = GaussianLastLayer("laplace", OnePixel(), (2, 2))
    network.infer(np.outer(mode, [-0.5, 0.5]).astype("f"), inputs[:, :1, None, None], prior_precision=50.0)
    at_one, at_zero = np.diff(network.predictor(draws=20_000)(np.float32([1, 0]).reshape(2, 1, 1, 1)))[..., 0].T
    found = np.stack([at_one - at_zero, at_zero])
    np.testing.assert_allclose(found.mean(axis=1), mean, atol=0.01)
    np.testing.assert_allclose(np.cov(found), covariance, rtol=0.08)


def test_laplace_takes_the_prior_under_which_the_data_are_likeliest():
    inputs, labels = logistic_data(400, slope=0.8)
    precisions = np.geomspace(0.5, 20, 9)
    modes, _, _, evidence = zip(*(quadrature(inputs, labels, p, reach=1.6) for p in precisions), strict=True)
    weights = np.outer(modes[np.argmax(evidence)], [-0.5, 0.5]) + 7  # what the classes share must not matter
    found = Curvature.of(lambda batch: batch, weights, inputs[:, :1]).best_prior(weights)
    assert found == pytest.approx(precisions[np.argmax(evidence)], rel=0.3)


def test_the_kronecker_factors_give_the_hessian_where_all_images_have_the_same_probabilities():
    features = np.random.default_rng(0).normal(1, 1, (30, 3)).astype("f")
    weights = tf.constant(np.r_[np.zeros((3, 3)), [[1, 0, -1]]])
    with tf.GradientTape() as outer:
        outer.watch(weights)
        with tf.GradientTape() as inner:
            inner.watch(weights)
            loss = tf.reduce_sum(tf.reduce_logsumexp(np.c_[features, np.ones(30)] @ weights, axis=1))
        gradient = inner.gradient(loss, weights)
    found = Curvature.of(lambda batch: batch, weights.numpy(), features)
    axes = np.kron(found.feature_axes, found.class_axes)
    hessian = np.reshape(outer.jacobian(gradient, weights), (12, 12))
    np.testing.assert_allclose(axes * found.values.ravel() @ axes.T, hessian, atol=1e-6)


EXAMPLES, COPIES = 50, 400
OBSERVED = np.random.default_rng(0).standard_normal(EXAMPLES).astype("f")
OBSERVED = 2 + (OBSERVED - OBSERVED.mean()) / OBSERVED.std()


def snapshots_of(make, steps, batch):
    """Runs an optimizer on many independent copies of one problem: the mean of normal data of unit variance."""
    means = tf.Variable(tf.zeros(COPIES))
    optimizer = make([means])

    @tf.function
    def run():
        for step in tf.range(steps):
            rows = tf.random.stateless_uniform([batch, COPIES], [1, step], 0, EXAMPLES, tf.int32)
            with tf.GradientTape() as tape:
                loss = tf.nn.l2_loss(tf.gather(OBSERVED, rows) - means) / batch
            optimizer.minimize(loss, [means], tape)

    run()
    return optimizer.snapshots.numpy()


@pytest.mark.parametrize("temperature", [1.0, 0.25])
def test_sghmc_samples_a_conjugate_normal_posterior(temperature):
    settings = Cycles(cycles=2, samples=3, sampling=0.5, learning_rate=0.01, weight_decay=0.5, temperature=temperature)
    samples = snapshots_of(lambda w: cyclical_sghmc(w, settings, 1600, examples=EXAMPLES, seed=0), 1600, batch=64)
    precision = EXAMPLES + 0.5 * EXAMPLES
    assert samples.mean() == pytest.approx(2 * EXAMPLES / precision, abs=0.01)
    assert samples.var() == pytest.approx(temperature / precision, rel=0.15)


def test_swag_gives_the_posterior_at_the_rate_for_which_sgd_samples_it():
    """That rate is in Mandt, Hoffman and Blei (2017, https://arxiv.org/abs/1704.04289)."""
    tail = SwagTail(learning_rate=2 * FRICTION * 4 / EXAMPLES, weight_decay=0.0, rank=30)
    snapshots = snapshots_of(lambda weights: constant_sgd(weights, tail, 3000), 3000, batch=4)
    draws = np.array(list(gaussian_draws(snapshots, 300, np.random.default_rng(0))))
    assert draws.mean() == pytest.approx(2, abs=0.01)
    assert draws.var(axis=0).mean() == pytest.approx(1 / EXAMPLES, rel=0.08)


def test_swag_halves_the_covariance_between_weights():
    rng = np.random.default_rng(0)
    snapshots = rng.multivariate_normal([0, 5], [[1, 1.6], [1.6, 4]], 60)
    draws = np.array(list(gaussian_draws(snapshots, 10_000, rng)))
    np.testing.assert_allclose(np.cov(draws.T), np.cov(snapshots.T) * [[1, 0.5], [0.5, 1]], rtol=0.07)
