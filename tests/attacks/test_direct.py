"""The audit's attacks on a linear model, whose optimum is known in both norms."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import brentq

from tfp_robust.attacks import APGD, DirectSquare, Momentum, Noise, Square, Threat
from tfp_robust.attacks.halving import Halving, Round, Schedule
from tfp_robust.attacks.losses import CrossEntropy, Margin
from tfp_robust.attacks.queries import ascent
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import distance

IMAGES, LABELS = np.full((16, 6, 6, 3), 0.5, np.float32), np.zeros(16, int)
WEIGHTS = np.random.default_rng(0).normal(size=(6, 6, 3)).astype(np.float32)
THREATS = [Threat(epsilon=0.05), Threat(epsilon=0.5, norm="l2")]


def linear(lead=100.0, noise=0.0, seen=None):
    """Class 0 leads by `lead` on the clean image. The noise ignores the seed, as a stranger's model would."""
    rng = np.random.default_rng(0)

    def disturb(images):
        (seen if seen is not None else []).append(len(images))
        return rng.normal(0, noise, len(images)).astype(np.float32)

    def sample(images, seed):
        margin = lead + tf.reduce_sum((images - 0.5) * WEIGHTS, [1, 2, 3])
        margin += tf.ensure_shape(tf.numpy_function(disturb, [tf.stop_gradient(images)], tf.float32), [None])
        return tf.stack([margin, 0 * margin], -1)[None]

    return Predictor(sample)


def best_drop(threat):
    return threat.epsilon * np.linalg.norm(WEIGHTS.ravel(), 1 if threat.norm == "linf" else 2)


def share_of_best(made, threat):
    threat.check(made, IMAGES)
    return -((made - 0.5) * WEIGHTS).sum(axis=(1, 2, 3)) / best_drop(threat)


@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize(
    ("attack", "low", "high"),
    [
        (APGD(), 0.999, 1.001),
        (APGD(loss=Margin()), 0.999, 1.001),
        (Momentum(), 0.999, 1.001),
        (DirectSquare(), 0.7, 1),
        (Noise(), 0, 0.3),
    ],
)
def test_direct_attacks_against_the_linear_optimum(attack, low, high, threat):
    assert low < share_of_best(attack(linear(), IMAGES, LABELS, threat), threat).mean() <= high


def test_noisy_scores_stall_the_plain_square_attack_and_not_the_direct_one():
    threat, shares = THREATS[0], []
    for attack in (Square(queries=500), DirectSquare()):
        shares.append(share_of_best(attack(linear(noise=0.3), IMAGES, LABELS, threat), threat).mean())
    assert shares[1] > shares[0] + 0.03


def test_apgd_halves_its_step_to_reach_an_optimum_inside_the_ball():
    goal = 0.5 + 0.01 * np.sign(WEIGHTS)

    def sample(images, seed):
        distance = tf.reduce_sum(tf.square(images - goal), [1, 2, 3])
        return tf.stack([1 + 100 * distance, 0 * distance], -1)[None]

    assert np.abs(APGD(steps=100)(Predictor(sample), IMAGES, LABELS, THREATS[0]) - goal).max() < 0.002


def test_apgd_stops_at_a_verdict_unless_told_not_to():
    for stop, passes in ((True, 2), (False, 11)):
        seen = []
        predictor = linear(lead=2.0, seen=seen)
        predictor.varies(IMAGES)
        seen.clear()
        APGD(steps=10, stop=stop)(predictor, IMAGES, LABELS, THREATS[0])
        assert seen == [16] * passes


@pytest.mark.parametrize("attack", [APGD(steps=5), DirectSquare()])
def test_a_descent_ends_at_the_first_budget_that_holds(attack):
    threats, lowest = [Threat(epsilon=epsilon) for epsilon in (0.01, 0.02, 0.04, 0.08)], np.ones(16)
    predictor = linear(lead=best_drop(Threat(epsilon=0.025)))

    def submit(rows, made, threat, surely):
        threat.check(made, IMAGES[rows])
        wrong, budgets = predictor.predict(made)["label"] == 1, distance(made, IMAGES[rows], "linf")
        lowest[rows[wrong]] = budgets[wrong]
        assert budgets.min() > 0.015
        return wrong

    schedule = Schedule(attack, [Round(predictor, attack.effort)])
    Halving(schedule, predictor, IMAGES, LABELS, threats, np.array([-1, 1, 2] + [3] * 13), submit, seed=0).run()
    assert lowest == pytest.approx([1, 1] + [0.04] * 14, abs=1e-6)


def test_the_gradient_is_that_of_the_mean_probability_not_of_the_mean_logit():
    slopes = tf.constant([[[1.0, 0.0]], [[-9.0, 0.0]]])
    predictor = Predictor(lambda images, seed: images[None, :, 0, 0] * slopes)
    _, gradient, _ = ascent(predictor, CrossEntropy(), np.ones((1, 1, 1, 1), np.float32), np.array([0]))
    each = 1 / (1 + np.exp([-1.0, 9.0]))
    expected = -np.mean(each * (1 - each) * [1, -9]) / (each.mean() * (1 - each.mean()))
    assert gradient.item() == pytest.approx(expected, rel=1e-4)
    assert expected < 0  # the mean logit's has the other sign


@given(
    arrays(np.float32, (2, 1, 2, 3), elements=st.floats(0, 1, width=32)),
    arrays(np.float32, (2, 1, 2, 3), elements=st.floats(-3, 3, width=32)),
    st.floats(0, 3),
)
def test_l2_projection_lands_in_the_threat_and_moves_nothing_that_is_inside(images, candidates, epsilon):
    threat = Threat(epsilon=epsilon, norm="l2")
    projected = threat.project(candidates, images)
    threat.check(projected, images)
    inside = distance(candidates, images, "l2") <= epsilon
    np.testing.assert_allclose(projected[inside], candidates[inside].clip(0, 1), atol=1e-6)


@given(st.integers(0, 1000))
def test_l2_projection_is_the_nearest_point_of_the_ball_and_the_box(seed):
    random = np.random.default_rng(seed)
    images, change = random.choice([0.0, 0.05, 0.5, 1.0], (1, 3, 3, 3)), random.normal(size=(1, 3, 3, 3))
    scale = brentq(lambda t: np.linalg.norm(np.clip(images + t * change, 0, 1) - images) - 0.3, 0, 1)
    found = Threat(epsilon=0.3, norm="l2").project(np.float32(images + change), np.float32(images))
    np.testing.assert_allclose(found, np.clip(images + scale * change, 0, 1), atol=2e-3)
