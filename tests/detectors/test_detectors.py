"""Each detector on a case that it must separate, and the attacker who knows it."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KernelDensity

from tfp_robust import attacks, catalog, detectors, models
from tfp_robust.core.goals import UnderAlarm
from tfp_robust.data import to_unit
from tfp_robust.detectors.detector import noisy_copies
from tfp_robust.detectors.statistical import permutation_test
from tfp_robust.evaluation import craft, evaluate, search
from tfp_robust.studies.detectors.scoring import Detection

CW = attacks.CarliniWagner(rounds=3, steps=60, learning_rate=0.05, initial_constant=1.0)


@pytest.fixture(scope="module")
def trained(digits):
    """Better models than the other tests need, since a weak one is unsure of clean images too."""

    @cache
    def train(kind):
        network = models.VGG(kind, size=8, classes=10, architecture=models.Architecture(width=1 / 8))
        models.train(network, digits.train, models.Training(epochs=10, learning_rate=5e-3), seed=0)
        return network

    return train


@pytest.fixture(scope="module")
def fooling(trained):
    def fooling(split, attack, kind="cnn", epsilon=0.15):
        predictor, images = trained(kind).predictor(draws=4), to_unit(split.images)
        made = craft(attack, predictor, images, split.labels, attacks.Threat(epsilon=epsilon)).images
        return made[predictor.predict(made)["label"] != split.labels]

    return fooling


@pytest.fixture(scope="module")
def examples(digits, fooling):
    clean = to_unit(digits.train.images)
    attacked = fooling(digits.train, attacks.FGSM())
    return detectors.Examples(clean, digits.train.labels, noisy_copies(clean, 0.01, 0), attacked, digits.train)


def said(guard, images):
    return map(guard.predict(images).get, ("label", "score"))


def auroc(guard, attacked, clean):
    scores = np.concatenate([guard.predict(images)["score"] for images in (attacked, clean)])
    return roc_auc_score(np.arange(len(scores)) < len(attacked), scores)


@pytest.mark.parametrize("name", ["extra-class", "binary-classifier", "activations", "pca-tail", "pca-cascade"])
def test_a_detector_that_learns_finds_fgsm_on_new_images(trained, digits, examples, fooling, name):
    guard = catalog.build(name).fit(trained("cnn"), examples)
    clean = to_unit(digits.test.images)
    assert auroc(guard, fooling(digits.test, attacks.FGSM()), clean) > 0.85
    assert np.mean(guard.predict(clean)["label"] == digits.test.labels) > 0.85


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *((name, "cnn") for name in ("kernel-density", "softmax-entropy")),
        ("dropout-uncertainty", "mc-dropout"),
        ("posterior", "bnn-flipout"),
    ],
)
def test_uncertainty_and_density_find_images_on_the_boundary(trained, digits, examples, fooling, name, kind):
    guard = catalog.build(name).fit(trained(kind), examples)
    attacked = fooling(digits.test, attacks.DeepFool(candidates=2), kind, 1.0)
    assert auroc(guard, attacked, to_unit(digits.test.images)) > 0.8


def test_blur_finds_what_a_blur_takes_away(trained, digits):
    network, rows = trained("cnn"), np.indices((8, 8)).sum(axis=0) % 2
    smooth = tf.nn.avg_pool2d(to_unit(digits.test.images), 3, 1, "SAME").numpy()
    guard, checkered = detectors.MeanBlur().fit(network), np.float32(smooth / 2 + rows[..., None] * [0.5, 0, 0.5])
    labels, scores = said(guard, checkered)
    blurred = network.predictor(draws=1).predict(tf.nn.avg_pool2d(checkered, 3, 1, "SAME").numpy())["label"]
    np.testing.assert_array_equal(scores > 0, labels != blurred)
    assert 0 < np.sum(scores > 0) < len(scores)


def test_kernel_density_is_scikit_learns(trained, digits, examples):
    network, images = trained("cnn"), to_unit(digits.test.images[:20])
    known, hidden = (network.activations()(x)[-2].numpy() for x in (examples.clean, images))
    distances = np.square(known[:, None] - known).sum(axis=-1)
    bandwidth = np.median(np.sort(distances)[:, 1]) ** 0.5
    labels, scores = said(detectors.KernelDensity().fit(network, examples), images)
    theirs = [
        KernelDensity(bandwidth=bandwidth, leaf_size=2000).fit(known[examples.labels == label]).score(row[None])
        for label, row in zip(labels, hidden, strict=True)
    ]
    np.testing.assert_allclose(scores + theirs, -64 * np.log(2 * np.pi * bandwidth**2), atol=0.02)


def test_pca_reduce_classifies_and_ignores_the_components_that_it_drops(trained, digits, examples):
    guard = detectors.PCAReduce(components=20, epochs=4).fit(trained("cnn"), examples)
    grey = 0.1 + 0.8 * to_unit(digits.test.images)
    tinted = grey + np.float32([0.1, -0.1, 0])  # the digits are grey, so no leading component has colour
    np.testing.assert_allclose(guard(tinted), guard(grey), atol=1e-3)
    assert np.mean(guard.predict(to_unit(digits.test.images))["label"] == digits.test.labels) > 0.9


def test_mmd_rejects_a_shifted_set_and_holds_its_level(trained, digits, examples):
    guard = detectors.MMD(size=30, permutations=99).fit(trained("cnn"), examples)
    assert np.mean(guard.of_sets(0.7 * to_unit(digits.test.images) + 0.3, 0) <= 0.05) > 0.95
    random = np.random.default_rng(0)
    alike = [permutation_test(*random.normal(size=(2, 10, 3)), 99, random) for _ in range(1000)]
    assert np.mean(np.less_equal(alike, 0.05)) == pytest.approx(0.05, abs=0.02)


def test_who_knows_the_alarm_evades_it_and_who_does_not_is_caught(trained, digits):
    model, validation = trained("cnn"), to_unit(digits.validation.images)
    guard = detectors.SoftmaxEntropy().fit(model).calibrated(validation, false_alarms=0.2)
    images, labels = to_unit(digits.test.images[:24]), digits.test.labels[:24]
    detection = Detection(guard, evaluate(guard, images, labels), validation, validation, seed=0)
    unknowing = search(CW, model.predictor(draws=1), images, labels)
    zero = detection.row(unknowing, plain := detection.judge(unknowing))
    made = craft(CW, guard, images, labels, attacks.Threat(epsilon=1.0, goal=replace(guard.goal, push_on=True))).images
    perfect = detection.row(made, detection.judge(made), plain.l2.to_numpy())
    assert zero["evasion"] < 40 < 75 < perfect["evasion"]
    assert perfect["extra_l2"] > 0


def linear_guard():
    """Class 1 if the first value is above a half; the score is the second value."""

    def watch(images, seed):
        first, second = images[:, 0, 0, 0], images[:, 0, 0, 1]
        return 20 * tf.stack([0.5 - first, first - 0.5], -1)[None], second

    return detectors.Guard(watch, UnderAlarm(score="score", threshold=0.4, spread=0.1))


def pixels(*pairs):
    return np.float32([[[[first, second, 0.5]]] for first, second in pairs])


def test_evasion_costs_the_distance_to_the_corner():
    guard, images = linear_guard(), pixels((0.2, 0.8), (0.2, 0.3))
    found = replace(CW, steps=400, learning_rate=0.01).search(guard, images, np.zeros(2, int), guard.goal)
    distances = np.linalg.norm(found - images, axis=-1).ravel()
    np.testing.assert_allclose(distances, [0.5, 0.3], rtol=0.02)


@given(st.permutations(range(5)))
def test_only_successes_on_right_images_are_positives_and_only_harmless_noise_is_negative(order):
    images = pixels((0.2, 0), (0.2, 0), (0.2, 0), (0.2, 0), (0.9, 0))[order]
    changed = pixels((0.7, 0.9), (0.7, 0.3), (0.7, 0.5), (0.3, 0.9), (0.9, 0.9))[order]
    clean, noisy = pixels((0.2, 0.1), (0.2, 0.2)), pixels((0.3, 0.6), (0.8, 1.0))
    detection = Detection(GUARD, evaluate(GUARD, images, np.zeros(5, int)), clean, noisy, seed=0)
    row = detection.row(changed, detection.judge(changed))
    assert (row["attempts"], row["positives"], row["evasion"], row["accuracy"]) == (4, 3, 25, 20)
    assert (row["detection"], row["auroc"], row["auroc_clean"]) == pytest.approx((200 / 3, 7 / 9, 1))


GUARD = linear_guard()
