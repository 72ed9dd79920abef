"""Each shortcut against the plain computation that it stands for."""

import numpy as np
import pytest
import tensorflow as tf

from tfp_robust.attacks import BIM, PGD, SPSA, CarliniWagner, DeepFool, DirectSquare, Threat
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent, query
from tfp_robust.core.goals import CLEARANCE
from tfp_robust.core.predictor import Predictor, log_mean_probability, margin
from tfp_robust.data import to_unit
from tfp_robust.evaluation import survivors

WEIGHTS = np.random.default_rng(1).normal(size=(48, 2)).astype(np.float32)
IMAGES = np.random.default_rng(0).uniform(0.3, 0.7, (60, 4, 4, 3)).astype(np.float32)
LEADS = (IMAGES.reshape(-1, 48) - 0.5) @ (WEIGHTS[:, 0] - WEIGHTS[:, 1])
LABELS = (LEADS < 0).astype(int)
BREAKS_AT = np.abs(LEADS) / np.abs(WEIGHTS[:, 0] - WEIGHTS[:, 1]).sum()


def linear(noise=0.0, passes=None):
    def sample(images, seed):
        if passes is not None:
            tf.numpy_function(lambda count: passes.append(int(count)), [tf.shape(images)[0]], [])
        logits = (tf.reshape(images, [-1, 48]) - 0.5) @ WEIGHTS
        return logits + noise * tf.random.stateless_normal([8 if noise else 1, tf.shape(images)[0], 2], seed)

    return Predictor(sample)


@pytest.fixture(scope="module")
def cnn(trained, digits):
    return trained("cnn")[0].predictor(), to_unit(digits.test.images[:32]), digits.test.labels[:32]


def test_a_verdict_takes_cleverhans_steps_until_the_image_is_fooled(cnn):
    predictor, images, labels = cnn
    threat, steps = Threat(epsilon=0.06), 5
    path = [images, *(BIM(steps=k, reach=k / 4)(predictor, images, labels, threat) for k in range(1, steps + 1))]
    fooled = np.array([query(predictor, point, labels) < -CLEARANCE for point in path])
    stops = np.where(fooled.any(axis=0), fooled.argmax(axis=0), steps)
    assert len(set(stops)) > 2
    made = BIM(steps=steps, reach=steps / 4).verdict(predictor, images, labels, threat)
    assert np.isclose(made, np.array(path)[stops, np.arange(len(images))], atol=1e-6).mean() > 0.999


@pytest.mark.parametrize(("attack", "share"), [(PGD(), 0.99), (SPSA(), 0.8), (DirectSquare(), 0.8)])
def test_survivors_are_those_of_the_closed_form_at_every_budget(attack, share):
    epsilons = np.array([0.03, 0.0, 0.01, 0.06])
    left = survivors(attack, linear(), IMAGES, LABELS, [Threat(epsilon=float(epsilon)) for epsilon in epsilons])
    assert left[epsilons[:, None] < BREAKS_AT].all()
    assert not left[share * epsilons[:, None] > BREAKS_AT].any()


def test_only_a_verdict_stops_and_a_sweep_attacks_no_image_twice():
    passes, threats = [], [Threat(epsilon=epsilon) for epsilon in (0.2, 0.25, 0.3)]
    predictor = linear(passes=passes)
    assert not survivors(PGD(), predictor, IMAGES, LABELS, threats).any()
    assert sum(passes) < 10 * len(IMAGES)
    for attack in (PGD(), SPSA(steps=10)):
        whole, stopped = (run(predictor, IMAGES, LABELS, threats[0]) for run in (attack, attack.verdict))
        assert query(predictor, whole, LABELS).max() < query(predictor, stopped, LABELS).mean() < 0


def test_noise_neither_stops_an_attack_nor_counts_as_one():
    epsilon = float(np.median(BREAKS_AT))
    left = survivors(PGD(), linear(noise=0.3), IMAGES, LABELS, [Threat(epsilon=epsilon)])[0]
    clear = np.abs(BREAKS_AT - epsilon) > 0.01
    np.testing.assert_array_equal(left[clear], (epsilon < BREAKS_AT)[clear])


def test_threats_in_two_norms_are_refused():
    with pytest.raises(ValueError, match="same norm"):
        survivors(PGD(), linear(), IMAGES, LABELS, [Threat(epsilon=0.1), Threat(epsilon=0.1, norm="l2")])


def test_deepfool_finds_the_same_with_a_forward_pass_for_each_rival(cnn, monkeypatch):
    predictor, images, labels = cnn
    shared = DeepFool(steps=2, candidates=4).search(predictor, images, labels)
    monkeypatch.setattr(predictor, "eager", True)
    np.testing.assert_allclose(DeepFool(steps=2, candidates=4).search(predictor, images, labels), shared, atol=1e-5)


def test_carlini_wagner_is_adam_on_its_whole_loss():
    predictor, attack = linear(), CarliniWagner(rounds=1, steps=40, initial_constant=0.5, learning_rate=0.02)
    w, adam = tf.Variable(np.arctanh((2 * IMAGES - 1) * 0.999)), tf.keras.optimizers.Adam(0.02, epsilon=1e-12)
    nearest = np.full(len(IMAGES), np.inf)
    for _ in range(attack.steps):
        with tf.GradientTape() as tape:
            candidates = (tf.tanh(w) + 1) / 2
            squares = tf.reduce_sum((candidates - IMAGES) ** 2, [1, 2, 3])
            shortfall = margin(predictor.scores(candidates), LABELS) + attack.confidence
            loss = squares + attack.initial_constant * tf.nn.relu(shortfall)
        nearest = np.minimum(nearest, np.where(shortfall < 0, squares, np.inf))
        adam.apply([tape.gradient(loss, w)], [w])
    found = attack.search(predictor, IMAGES, LABELS)
    np.testing.assert_allclose(np.square(found - IMAGES).sum((1, 2, 3)), nearest, rtol=0.01)


@pytest.mark.parametrize("kind", ["cnn", "bnn-bbb"])
def test_one_folded_extractor_pass_gives_the_gradient_of_a_whole_pass_for_each_draw(kind, trained, digits):
    network, images, labels = trained(kind)[0].network, to_unit(digits.test.images[:4]), digits.test.labels[:4]
    draws = 1 if kind == "cnn" else 200
    one = tf.function(network)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(images))
        logits = tf.stack([one(x, tf.constant([0, draw])) for draw in range(draws)])
        loss = CrossEntropy()(logits, labels, None)
    plain = tape.gradient(loss, x).numpy()
    predictor = network.predictor(draws=draws)
    np.testing.assert_allclose(predictor.scores(images), log_mean_probability(logits), atol=0.05)
    fast = ascent(predictor, CrossEntropy(), images, labels)[1]
    assert np.linalg.norm(fast - plain) < (1e-4 if kind == "cnn" else 0.02) * np.linalg.norm(plain)
