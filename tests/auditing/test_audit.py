"""The audit against closed forms, and against faults that were planted for it to find."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tf_keras

from tfp_robust import audit
from tfp_robust.attacks import Threat
from tfp_robust.core.predictor import Predictor
from tfp_robust.errors import InputError
from tfp_robust.evaluation import Candidates, evaluate
from tfp_robust.studies.audit.report import AuditReport
from tfp_robust.studies.reports import rebuild


def failed(result):
    return set(result.failures.check)


def worst(result):
    return result.worst_case.accuracy.to_numpy()


def posterior(linear, *, scale=1.0, draws=10, seed_of=lambda seed: seed):
    """The linear model with normal noise on its weights."""

    def sample(images, seed):
        noise = tf.random.stateless_normal([draws, *linear.weights.shape], seed_of(seed), stddev=0.03)
        return scale * (linear(images) + tf.reshape(images - 0.3, [-1, len(linear.weights)]) @ noise)

    return Predictor(sample)


@pytest.fixture(scope="module")
def plain(linear, short):
    return audit(linear, linear.images, linear.labels, **short)


@pytest.fixture(scope="module")
def random(linear, short):
    return audit(posterior(linear), linear.images, linear.labels, **short)


@pytest.mark.parametrize("model", ["linear", "binary"])
def test_the_worst_case_is_the_closed_form_in_both_norms(request, model, short):
    model = request.getfixturevalue(model)
    result = audit(model, model.images, model.labels, **short | {"l2_epsilons": [0.1, 0.3], "steps": 20})
    rows = result.rows[result.rows.condition.str.startswith("worst-case")]
    exact = np.array([model.exact_accuracy(row.epsilon, row.norm) for row in rows.itertuples()])
    assert len(set(exact)) >= 5
    np.testing.assert_allclose(rows.accuracy, exact)
    assert result.trusted
    attacked = result.rows.dropna(subset="epsilon")
    assert (np.where(attacked.norm == "l2", attacked.l2_max, attacked.linf_max) <= attacked.epsilon + 1e-4).all()
    by_attack = attacked.query("norm == 'linf' and epsilon == 0.04").set_index("condition").accuracy
    assert by_attack["worst-case"] <= by_attack["apgd-ce"] < min(by_attack["square-direct"], by_attack["noise"])


def test_a_posterior_is_attacked_as_well_as_its_mean(plain, random):
    assert random.trusted
    np.testing.assert_allclose(worst(random), worst(plain), atol=4)
    assert set(random.alarm.score) == {"entropy", "mutual_information", "variance"}
    assert set(plain.alarm.score) == {"entropy"}


def test_bad_luck_is_not_counted_as_an_attack():
    """This model ignores the image and is wrong on 30 % of its calls. Picking unlucky calls would leave nothing.

    Its noise is its own, so the candidates cannot be seen on the same draws.
    """
    noise = tf.random.Generator.from_seed(0)

    def sample(images, seed):
        wrong = noise.uniform([1, tf.shape(images)[0]]) < 0.3
        return tf.one_hot(tf.cast(wrong, tf.int32), 2)

    images, threat = np.zeros((1000, 1, 1, 1), np.float32), Threat(epsilon=0.1)
    many = [Candidates("anything", images, threat)] * 20
    chosen = evaluate(Predictor(sample), images, np.zeros(1000, int), candidates=many).worst(threat)
    assert chosen.seen_correct.mean() < 0.01
    assert chosen.correct.mean() == pytest.approx(0.7, abs=0.04)


def quantized(images):
    return tf.round(images * 255) / 255


def misleading(images):
    """The same values, with the gradient turned round."""
    return tf.stop_gradient(2 * images) - images


FAULTS = {
    "huge logits": (lambda f: lambda x: 1e4 * f(x), None),
    "softmax": (lambda f: lambda x: tf.nn.softmax(f(x)), None),
    "double softmax": (lambda f: lambda x: tf.nn.softmax(tf.nn.softmax(f(x))), "softmax"),
    "softmax of huge logits": (lambda f: lambda x: tf.nn.softmax(1e4 * f(x)), "gradients"),
    "quantizer": (lambda f: lambda x: f(quantized(x)), "gradients"),
    "numpy step": (lambda f: lambda x: f(x.numpy()), "gradients"),
    "misleading gradient": (lambda f: lambda x: f(misleading(x)), "gradient-free"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_overcome_or_flagged(linear, plain, short, fault):
    plant, check = FAULTS[fault]
    result = audit(plant(linear), linear.images, linear.labels, **short)
    if check:
        assert check in failed(result)
        assert not result.rows.trusted.any()
        assert "not to be trusted" in str(result)
    else:
        assert result.trusted
        np.testing.assert_allclose(worst(result), worst(plain), atol=2)


def test_huge_logits_do_not_protect_a_posterior(linear, random, short):
    result = audit(posterior(linear, scale=1e4), linear.images, linear.labels, **short)
    assert (worst(result) <= worst(random) + 2).all()


@pytest.mark.parametrize("frozen", ["between calls", "between draws", "declared"])
def test_frozen_noise_is_flagged(linear, short, frozen):
    one = posterior(linear, draws=1)
    model, said = {
        "between calls": (posterior(linear, seed_of=lambda seed: [1, 2]), None),
        "between draws": (lambda images: tf.tile(one(images), [5, 1, 1]), None),
        "declared": (linear, True),
    }[frozen]
    result = audit(model, linear.images[:20], linear.labels[:20], random=said, **short | {"steps": 2, "queries": 2})
    assert "randomness" in failed(result)


def test_numpy_noise_stays_fresh_and_is_averaged(linear, plain, short):
    rng = np.random.default_rng(0)

    def noisy(images):
        return linear(images) + rng.normal(0, 0.1, (len(images), 10)).astype(np.float32)

    result = audit(noisy, linear.images, linear.labels, draws=4, gradient_draws=2, **short)
    assert (result.records[0]["draws"], result.trusted) == (4, True)
    np.testing.assert_allclose(worst(result), worst(plain), atol=4)


def test_batch_normalization_in_training_mode_is_flagged(linear, short):
    norm = tf_keras.layers.BatchNormalization()
    result = audit(lambda x: 3 * norm(linear(x), training=True), linear.images, linear.labels, **short | {"steps": 2})
    assert "batch" in failed(result)


def test_transfer_exposes_hidden_gradients_and_counts_in_the_worst_case(linear, plain, short):
    result = audit(lambda x: linear(misleading(x)), linear.images, linear.labels, surrogate=linear, **short)
    assert {"transfer", "unbounded"} <= failed(result)
    np.testing.assert_allclose(worst(result), worst(plain), atol=2)
    assert set(plain.checks.query("status == 'not run'").check) == {"transfer"}


def test_scrambled_classes_are_flagged(linear, short):
    scrambled = (linear.labels + 1) % 10
    assert "accuracy" in failed(audit(linear, linear.images, scrambled, trust_feeding=True, **short | {"steps": 1}))


def test_the_adaptive_attack_slips_under_an_alarm_that_stops_the_direct_one(linear, short):
    """One corner pixel makes this model's draws disagree, and a plain attack has reason to raise that pixel."""

    def sample(images, seed):
        corner = images[:, 0, 0, 2:] - 0.2
        lure = 2 * corner * (1 - tf.one_hot(tf.argmax(linear(images), 1), 10))
        return linear(images) + lure + (0.1 + 30 * tf.abs(corner)) * tf.random.stateless_normal([20, 1, 10], seed)

    result = audit(Predictor(sample), linear.images, linear.labels, **short | {"epsilons": [0.08], "steps": 20})
    alarm = result.alarm.query("score == 'mutual_information'").set_index("condition")
    assert alarm.silent["adaptive"] > alarm.silent["direct"] + 20
    assert alarm.auroc["adaptive"] < alarm.auroc["direct"]
    assert alarm.false_alarms["direct"] == pytest.approx(5, abs=5)


def test_a_result_writes_a_report_that_rebuilds_and_spares_other_files(plain, tmp_path):
    text = plain.write(tmp_path / "audit").read_text("utf-8")
    assert text.startswith("# Robustness audit: model\n\n## What was audited")
    assert "## Findings\n\nAttacked directly, model falls from" in text
    pd.testing.assert_frame_equal(AuditReport.read(tmp_path / "audit").rows, plain.rows)
    assert (rebuild(tmp_path / "audit").folder / "README.md").read_text("utf-8") == text
    with pytest.raises(InputError, match="holds other files"):
        plain.write(tmp_path)


def test_a_targeted_run_finds_the_class_that_is_behind_but_nearer():
    """Class 1 is the runner-up and cannot be reached. Class 2 lies far behind, and can."""

    def model(images):
        lift = tf.reduce_mean(images - 0.5, [1, 2, 3])
        return tf.stack([0 * lift, -1 - lift, -40 + 500 * lift], axis=1)

    images = np.full((4, 8, 8, 3), 0.5, np.float32)
    result = audit(model, images, np.zeros(4), epsilons=0.1, l2_epsilons=[], steps=4, queries=1, perturbations=[])
    rows = result.rows.query("epsilon == 0.1").set_index("condition").accuracy
    assert (rows["apgd-ce"], rows["apgd-margin"], rows["worst-case"]) == (100, 100, 0)
