from itertools import combinations

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfp_robust import catalog, models
from tfp_robust.attacks import APGD, Threat
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.models.augmentation import augment
from tfp_robust.models.training import negative_elbo

SMALL = models.Architecture(width=1 / 16, hidden=16)
BAYESIAN = [kind for kind, model in catalog.PAPER_MODELS.items() if model.bayesian]


def small(kind, seed=0):
    return models.VGG(kind, size=8, classes=10, architecture=SMALL, seed=seed)


@pytest.mark.parametrize("kind", ["cnn", *BAYESIAN])
def test_each_model_trains_varies_and_survives_a_reload(kind, trained, digits, tmp_path):
    model, start = trained(kind)
    history, images = model.facts["history"], to_unit(digits.test.images)
    assert history[-1]["nll"] < history[0]["nll"] / 2
    assert (history[-1]["kl"] > 0) == (kind in BAYESIAN)
    assert model.facts["validation_accuracy"] > 60
    assert [name for name, weight in model.weights().items() if np.array_equal(weight, start[name])] == []

    model.save(tmp_path / "model")
    reloaded = models.load(tmp_path / "model")
    assert (reloaded.alarm, reloaded.classes, reloaded.facts) == (model.alarm, model.classes, model.facts)
    logits = model.network.sample(images, [1, 2], draws=3).numpy()
    np.testing.assert_array_equal(reloaded.network.sample(images, [1, 2], draws=3), logits)
    assert len(np.unique(logits, axis=0)) == (1 if kind == "cnn" else 3)


@pytest.mark.parametrize("kind", ["cnn", "mc-dropout", "bnn-lrt", "fbnn-flipout"])
def test_the_fast_prediction_has_the_distribution_of_the_layers_own(kind, trained, digits):
    network, images = trained(kind)[0].network, to_unit(digits.test.images[:4])
    plain = tf.function(lambda seed: network(images, seed))
    slow = np.stack([plain(tf.constant([0, draw])) for draw in range(300)])
    fast = network.predictor(draws=300)(images).numpy()
    assert (np.abs(fast.mean(0) - slow.mean(0)) <= 0.35 * slow.std(0) + 1e-4).all()
    np.testing.assert_allclose(fast.std(0), slow.std(0), rtol=0.3, atol=1e-4)


@pytest.mark.parametrize("kind", ["cnn", "fbnn-bbb", "bnn-vi"])
def test_no_two_layers_or_seeds_share_initial_weights(kind):
    def kernels(seed):
        weights = small(kind, seed).named_weights()
        return [
            w.numpy().ravel()[:20]
            for name, w in weights.items()
            if name.endswith(("kernel", "kernel_posterior_loc", "/loc"))
        ]

    first, again, second = kernels(1), kernels(1), kernels(2)
    assert len(first) == 16
    np.testing.assert_array_equal(first, again)
    assert max(abs(np.corrcoef(a, b)[0, 1]) for a, b in combinations(first + second, 2)) < 0.95


def test_the_kl_is_spread_over_the_training_set():
    assert negative_elbo(2.0, 5000.0, examples=1000, kl_weight=0.1) == pytest.approx(2.5)


def test_a_stopped_run_resumes_by_the_epoch_to_the_same_weights(digits, tmp_path):
    recipe = models.Training(epochs=3, augmentation=models.Augmentation(shift=0.1, light=0.2))
    data, whole, stopped, seen = digits.train.sample(200, 0), small("bnn-bbb"), small("bnn-bbb"), []

    def stop(share):
        if share > 0.8:
            raise KeyboardInterrupt

    models.train(whole, data, recipe, seed=1)
    with pytest.raises(KeyboardInterrupt):
        models.train(stopped, data, recipe, seed=1, checkpoint=tmp_path / "state.npz", progress=stop)
    history = models.train(stopped, data, recipe, seed=1, checkpoint=tmp_path / "state.npz", progress=seen.append)
    assert len(history) == 3
    assert min(seen) > 2 / 3
    for ours, theirs in zip(stopped.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_divergence_stops_training(digits):
    with pytest.raises(InputError, match="diverged"):
        models.train(small("cnn"), digits.train, models.Training(epochs=1, learning_rate=1e30), seed=0)


@given(st.integers(0, 1000))
def test_mirroring_gives_a_symmetry_of_the_square_and_no_limits_give_the_image(seed):
    images = np.random.default_rng(seed).random((1, 5, 5, 3), np.float32)
    symmetries = [np.rot90(image, turns, (1, 2)) for image in (images, images[:, ::-1]) for turns in range(4)]
    mirrored = augment(tf.constant(images), tf.zeros(1), [seed, 0], models.Augmentation(mirror=True))[0]
    assert any(np.array_equal(mirrored, symmetry) for symmetry in symmetries)
    np.testing.assert_array_equal(
        augment(tf.constant(images), tf.zeros(1), [seed, 0], models.Augmentation())[0], images
    )
    turned = augment(tf.constant(images), tf.zeros(1), [seed, 0], models.Augmentation(rotate=90, zoom=0.3))[0]
    np.testing.assert_allclose(turned[0, 2, 2], images[0, 2, 2], atol=1e-5)


def test_an_ensemble_draws_its_members_and_survives_a_reload_and_an_export(digits, tmp_path):
    members, images = [small("cnn", seed) for seed in range(2)], to_unit(digits.test.images[:4])
    expected = np.stack([member(images, tf.constant([0, 0])) for member in members])
    models.TrainedModel.calibrated(models.Ensemble("ensemble", members), digits.classes, digits.validation).save(
        tmp_path / "model"
    )
    reloaded = models.load(tmp_path / "model")
    np.testing.assert_allclose(reloaded.predictor()(images), expected, atol=1e-4)
    served = tf.saved_model.load(models.export(reloaded, tmp_path)).signatures["serving_default"](images=images)
    np.testing.assert_allclose(served["probabilities"], tf.nn.softmax(expected).numpy().mean(0), atol=1e-4)


def test_adversarial_training_makes_a_model_more_robust_than_as_much_plain_training(trained, digits):
    images, labels, left = to_unit(digits.test.images), digits.test.labels, []
    recipe = models.Training(epochs=6, learning_rate=5e-3)
    for adversarial in (None, models.AdversarialTraining(epsilon=0.1, epochs=6, learning_rate=5e-3, settle=0)):
        network = models.VGG("cnn", size=8, classes=10, architecture=trained("cnn")[0].network.architecture)
        network.set_weights(trained("cnn")[0].network.get_weights())
        models.train(network, digits.train, recipe, seed=0, adversarial=adversarial)
        predictor = network.predictor(draws=1)
        made = APGD(steps=20)(predictor, images, labels, Threat(epsilon=0.1))
        left.append(np.mean(predictor.predict(made)["label"] == labels))
    assert left[1] > left[0] + 0.15


def test_adversarial_training_resumes_within_its_second_stage(digits, tmp_path):
    data, whole, stopped = digits.train.sample(128, 0), small("cnn"), small("cnn")
    arguments = {"seed": 1, "adversarial": models.AdversarialTraining(steps=1, epochs=1, settle=2)}

    def stop(done):
        if done > 0.9:
            raise KeyboardInterrupt

    models.train(whole, data, models.Training(), **arguments)
    with pytest.raises(KeyboardInterrupt):
        models.train(stopped, data, models.Training(), checkpoint=tmp_path / "state.npz", progress=stop, **arguments)
    assert len(models.train(stopped, data, models.Training(), checkpoint=tmp_path / "state.npz", **arguments)) == 3
    for ours, theirs in zip(stopped.get_weights(), whole.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_dropout_trains_and_stays_on_after_a_reload(trained, digits, tmp_path):
    model = trained("mc-dropout")[0]
    assert model.facts["history"][-1]["nll"] < model.facts["history"][0]["nll"]
    model.save(tmp_path / "model")
    assert models.load(tmp_path / "model").predictor().varies(to_unit(digits.test.images))
