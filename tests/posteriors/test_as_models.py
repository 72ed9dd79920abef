"""Each posterior trains, saves, loads and exports like any other model."""

import numpy as np
import pytest
import tensorflow as tf

from tfp_robust import catalog, models
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.target import adapt
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import read_json
from tfp_robust.models import exporting
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.settings import Settings, resolve

CHAINS = {"chains": 2, "warm_up": 20, "iterations": 8, "steps": 8, "samples": 2}
TINY = {
    "image_size": 8,
    "train_images": 480,
    "architecture": {"width": 1 / 16, "hidden": 32},
    "training": {"epochs": 12, "batch_size": 32, "learning_rate": 5e-3},
    "swag": {"epochs": 1, "rank": 4, "samples": 2, "learning_rate": 0.005},
    "sghmc": {"cycles": 2, "samples": 2},
    "mlp": {"images": 200, "hidden": 8},
    "hmc": CHAINS,
    "hmc_head": CHAINS,
}


@pytest.fixture(scope="module")
def repeat(digits, tmp_path_factory):
    return Repeat(Settings(out=tmp_path_factory.mktemp("posteriors"), **TINY), digits, 0, Progress())


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "draws"), {"laplace": 7, "hmc-head": 4, "swag": 2, "sghmc": 4, "hmc": 4}.items())
def test_a_posterior_is_served_as_it_is_judged(kind, draws, repeat, digits, tmp_path):
    model, images = repeat.model(kind), to_unit(digits.test.pixels[:20])
    predictor, network = model.predictor(draws=7), model.network
    logits = predictor(images).numpy()
    assert model.facts["validation_accuracy"] > 40
    assert (len(logits), predictor.varies(images)) == (draws, catalog.model(kind).random)
    assert not np.allclose(logits[0], logits[1])
    if kind != "laplace":
        np.testing.assert_allclose(
            network.one_draw()(tf.constant(images), tf.constant([1, 0]))[0], logits[1], atol=1e-3
        )
    if kind != "sghmc":  # its network is that of SWAG
        served = tf.saved_model.load(models.export(model, tmp_path)).signatures["seeded"]
        card = read_json(tmp_path / "1" / exporting.CARD, version=exporting.FORMAT)
        assert card["alarm"]["draws"] == (model.alarm.draws if kind == "laplace" else draws)
        answer = served(images=tf.constant(images), seed=tf.constant(3))["probabilities"]
        expected = tf.nn.softmax(model.predictor().sample(images, tf.constant([3, 0])))
        np.testing.assert_allclose(answer, np.mean(expected, axis=0), atol=1e-4)


@pytest.mark.slow
def test_each_sample_has_the_batch_statistics_of_its_own_weights(repeat):
    images = to_unit(repeat.data.train.sample(480, repeat.training_seed).images)
    for member in repeat.model("swag").network.members:
        outputs = tf.nn.conv2d((images - 0.5) * 4, member.convolutions[0].kernel, 1, "SAME").numpy()
        np.testing.assert_allclose(member.norms[0].moving_mean, outputs.mean(axis=(0, 1, 2)), atol=1e-3)
        np.testing.assert_allclose(member.norms[0].moving_variance, outputs.var(axis=(0, 1, 2)), rtol=0.02)


@pytest.mark.slow
def test_swa_is_the_mean_that_swag_draws_about(repeat):
    start, mean, drawn = (repeat.model(kind).weights() for kind in ("cnn", "swa", "swag"))
    name = "dense2/kernel"
    centre = np.mean([array for key, array in drawn.items() if key.endswith(name)], axis=0)
    assert np.abs(centre - mean[name]).mean() < np.abs(centre - start[name]).mean()


@pytest.mark.slow
def test_the_point_estimate_has_no_weights_where_only_the_prior_pulls(repeat):
    """The digits are grey, so at the mode a pixel's three colours have the same weight."""
    kernel = repeat.model("mlp").weights()["hidden/kernel"].reshape(64, 3, -1)
    assert kernel.std(axis=1).max() < 0.02 * np.abs(kernel).max()


@pytest.mark.slow
def test_short_chains_are_marked_wherever_the_model_is_used(repeat, capsys):
    model = Repeat(repeat.settings, repeat.data, 0, Progress()).model("hmc")
    assert not model.facts["convergence"]["converged"]
    assert "hmc has not converged" in capsys.readouterr().err
    test = repeat.data.test
    assert "not converged" in adapt(model, to_unit(test.images), test.labels, Feed()).audited["Chains"]


def test_the_sweep_changes_only_the_tempering_and_the_first_scales():
    recipes = {kind: Settings().recipe(kind) for kind in ("fbnn-bbb", *catalog.VARIATIONAL_SWEEP)}
    found = [(training.kl_weight, architecture.initial_scale) for architecture, training, _ in recipes.values()]
    assert found == [(0.1, 0.0025), (0.1, 0.05), (1, 0.0025), (1, 0.05)]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"models": "hmc-adv"}, "'hmc-adv' is none of"),
        ({"sghmc": {"cycles": 16, "samples": 3}}, "at most 32 networks"),
        ({"hmc": {"iterations": 10}}, "twice as many iterations"),
        ({"hmc_head": {"chains": 1}}, "hmc_head.chains"),
    ],
)
def test_settings_that_cannot_work_are_refused(chosen, message):
    with pytest.raises(InputError, match=message):
        resolve(None, **chosen)
