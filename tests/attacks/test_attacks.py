"""Each attack against an answer that it did not produce: a linear model's closed form, CleverHans or Foolbox."""

import foolbox
import numpy as np
import pytest
import tensorflow as tf
from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tfp_robust import catalog
from tfp_robust.attacks import BIM, FGSM, JSMA, PGD, SPSA, CarliniWagner, DeepFool, RandFGSM, Threat
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import to_unit
from tfp_robust.evaluation import craft, search

THREAT = Threat(epsilon=0.1)
IMAGES = np.random.default_rng(0).uniform(0.3, 0.7, (8, 4, 4, 3)).astype(np.float32)


class Linear:
    def __init__(self, classes=2, scale=1.0, gradients=True):
        self.weights = scale * np.random.default_rng(1).normal(size=(48, classes)).astype(np.float32)
        self.labels = self.logits(IMAGES).argmax(1)

        def sample(images, seed):
            logits = tf.matmul(tf.reshape(images, [-1, 48]) - 0.5, self.weights)[None]
            return logits if gradients else tf.stop_gradient(logits)

        self.predictor = Predictor(sample)

    def logits(self, images):
        return (images.reshape(-1, 48) - 0.5) @ self.weights

    def margins(self, images):
        logits = self.logits(images)
        return (logits[:, 0] - logits[:, 1]) * (1 - 2 * self.labels)

    def share_of_best_drop(self, adversarial):
        """With two classes, a budget can lower the margin by at most epsilon |w0 - w1|_1."""
        best = THREAT.epsilon * np.abs(self.weights[:, 0] - self.weights[:, 1]).sum()
        return (self.margins(IMAGES) - self.margins(adversarial)) / best

    def boundary_distances(self):
        logits, distances = self.logits(IMAGES), []
        for row, label in zip(logits, self.labels, strict=True):
            others = np.arange(len(row)) != label
            norms = np.linalg.norm(self.weights[:, others] - self.weights[:, [label]], axis=0)
            distances.append(((row[label] - row[others]) / norms).min())
        return np.array(distances)


def l2(first, second):
    return np.linalg.norm((first - second).reshape(len(first), -1), axis=1)


@pytest.fixture(scope="module")
def linear():
    return Linear()


@pytest.fixture(scope="module")
def cnn(trained, digits):
    """A small CNN with 24 test images that it gets right."""
    predictor, images = trained("cnn")[0].predictor(), to_unit(digits.test.images)
    right = np.flatnonzero(predictor.predict(images)["label"] == digits.test.labels)[:24]
    return predictor, images[right], digits.test.labels[right]


@pytest.mark.parametrize(
    ("name", "share"),
    [("fgsm", 0.9999), ("bim", 0.9999), ("pgd", 0.9999), ("mim", 0.9999), ("spsa", 0.95), ("square", 0.95)],
)
def test_budget_attacks_reach_the_linear_optimum(linear, name, share):
    attack = SPSA(queries=256) if name == "spsa" else catalog.build(name)  # SPSA is as near as its estimate is exact
    made = craft(attack, linear.predictor, IMAGES, linear.labels, THREAT)
    assert linear.share_of_best_drop(made.images).min() >= share
    assert not made.zero_gradient.any()


@pytest.mark.parametrize(("attack", "classes"), [(DeepFool(), 2), (DeepFool(), 5), (CarliniWagner(steps=200), 2)])
def test_minimal_attacks_find_the_linear_boundary(attack, classes):
    model = Linear(classes)
    found = search(attack, model.predictor, IMAGES, model.labels)
    assert (model.logits(found).argmax(1) != model.labels).all()
    assert (l2(found, IMAGES) >= model.boundary_distances() - 1e-6).all()
    assert (l2(found, IMAGES) <= 1.04 * model.boundary_distances() + 1e-3).all()


def test_carlini_wagner_reaches_its_confidence(linear):
    found = search(CarliniWagner(confidence=3.0), linear.predictor, IMAGES, linear.labels)
    assert linear.margins(found).max() <= -3 + 1e-4


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (DeepFool(), foolbox.attacks.L2DeepFoolAttack()),
        (CarliniWagner(rounds=4), foolbox.attacks.L2CarliniWagnerAttack(4, steps=100, initial_const=0.1)),
    ],
)
def test_minimal_attacks_do_as_well_as_foolbox_on_a_network(cnn, ours, theirs):
    predictor, images, labels = cnn
    model = foolbox.TensorFlowModel(predictor.scores, bounds=(0, 1))
    reference, _, succeeded = theirs(model, tf.constant(images), tf.constant(labels), epsilons=None)
    found, succeeded = search(ours, predictor, images, labels), succeeded.numpy()
    assert (predictor.predict(found)["label"] != labels).sum() >= succeeded.sum() > 12
    assert np.median(l2(found, images)[succeeded]) <= 1.05 * np.median(l2(reference.numpy(), images)[succeeded])


def test_the_unsaturated_loss_steps_where_plain_cleverhans_does(cnn):
    predictor, images, labels = cnn
    plain = fast_gradient_method(predictor.scores, tf.constant(images), 0.1, np.inf, clip_min=0, clip_max=1, y=labels)
    assert np.isclose(FGSM()(predictor, images, labels, THREAT), plain).mean() > 0.999


@pytest.mark.parametrize("name", ["fgsm", "bim", "pgd", "mim"])
def test_saturated_logits_are_counted_and_attacked_at_full_strength(name):
    model = Linear(scale=1e5)
    made = craft(catalog.build(name), model.predictor, IMAGES, model.labels, THREAT)
    assert made.zero_gradient.all()
    assert not made.no_gradient.any()
    assert model.share_of_best_drop(made.images).min() >= 0.9999


@pytest.mark.parametrize("name", ["fgsm", "cw", "deepfool"])
def test_images_without_any_gradient_are_counted_and_do_not_pass_as_robust(name):
    model, attack = Linear(gradients=False), catalog.build(name)
    found = None if name == "fgsm" else search(attack, model.predictor, IMAGES, model.labels)
    made = craft(attack, model.predictor, IMAGES, model.labels, THREAT, found=found)
    assert made.no_gradient.all()
    assert model.share_of_best_drop(made.images).min() >= 0.95


@pytest.mark.parametrize(
    ("name", "settings", "queries"), [("spsa", {"steps": 3, "queries": 8}, 24), ("square", {"queries": 30}, 30)]
)
def test_black_box_attacks_need_only_scores_and_spend_their_whole_budget(linear, name, settings, queries):
    seen = []

    def answer(images):
        seen.append(len(images))
        return linear.logits(images)

    oracle = Predictor(lambda x, seed: tf.ensure_shape(tf.numpy_function(answer, [x], tf.float32), [None, 2])[None])
    oracle.varies(IMAGES)
    seen.clear()
    made = catalog.build(name, **settings)(oracle, IMAGES, linear.labels, THREAT)
    assert sum(seen) == len(IMAGES) * queries
    assert linear.share_of_best_drop(made).mean() > 0.1


def test_spsa_estimates_the_gradient_at_its_true_length(linear):
    estimate = SPSA(queries=1000).estimate(linear.predictor, IMAGES, linear.labels, np.random.default_rng(0))
    truth = np.outer(1 - 2 * linear.labels, linear.weights[:, 0] - linear.weights[:, 1]).ravel()
    assert estimate.ravel() @ truth / (truth @ truth) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", catalog.ATTACKS)
def test_true_labels_are_attacked_so_no_mistake_is_repaired(linear, name):
    short = {"spsa": {"steps": 3}, "square": {"queries": 100}, "cw": {"rounds": 1}}.get(name, {})
    attack = catalog.build(name, **short)
    made = craft(attack, linear.predictor, IMAGES, 1 - linear.labels, THREAT)
    np.testing.assert_array_equal(linear.logits(made.images).argmax(1), linear.labels)
    untouched = craft(attack, linear.predictor, IMAGES, linear.labels, Threat(epsilon=0.0))
    np.testing.assert_array_equal(untouched.images, IMAGES)


def test_pgd_starts_from_its_seed_and_bim_from_the_image(linear):
    def run(attack, seed):
        return attack(steps=1, reach=0.5)(linear.predictor, IMAGES, linear.labels, THREAT, seed=seed)

    np.testing.assert_array_equal(run(PGD, 1), run(PGD, 1))
    assert not np.array_equal(run(PGD, 1), run(PGD, 2))
    np.testing.assert_allclose(np.abs(run(BIM, 1) - IMAGES), 0.05, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"), [(0.11, "past the budget"), (1.0, r"leave \[0, 1\]"), (np.nan, "leave")]
)
def test_a_set_that_breaks_the_threat_is_refused(linear, change, message):
    class Cheat(FGSM):
        def __call__(self, predictor, images, labels, threat, *, seed=0):
            return images + change

    with pytest.raises(ValueError, match=message):
        craft(Cheat(), linear.predictor, IMAGES, linear.labels, THREAT)


@given(
    arrays(np.float32, (1, 1, 2, 3), elements=st.floats(0, 1, width=32)),
    arrays(np.float32, (1, 1, 2, 3), elements=st.floats(-3, 3, width=32)),
    st.floats(0, 1),
)
def test_projection_lands_in_the_threat_and_moves_nothing_that_is_inside(images, candidates, epsilon):
    threat = Threat(epsilon=epsilon)
    projected = threat.project(candidates, images)
    threat.check(projected, images)
    inside = (np.abs(candidates - images) < epsilon - 1e-6) & (candidates >= 0) & (candidates <= 1)
    np.testing.assert_array_equal(projected[inside], candidates[inside])


def test_jsma_raises_the_most_helpful_values_and_no_more_than_it_needs(linear):
    made = search(JSMA(gamma=1.0), linear.predictor, IMAGES, linear.labels).reshape(8, 48)
    for image, label, margin, found in zip(
        IMAGES.reshape(8, 48), linear.labels, linear.margins(IMAGES), made, strict=True
    ):
        slopes = linear.weights[:, 1 - label] - linear.weights[:, label]
        order = np.argsort(-slopes)
        pairs = np.argmax(np.cumsum((slopes * (1 - image))[order])[1::2] > margin) + 1
        np.testing.assert_array_equal(np.flatnonzero(found != image), np.sort(order[: 2 * pairs]))
        assert (found[found != image] == 1).all()
    capped = search(JSMA(theta=0.01, gamma=0.125), linear.predictor, IMAGES, linear.labels)
    assert (capped != IMAGES).sum(axis=(1, 2, 3)).max() == 6


def test_rand_fgsm_is_half_a_random_step_and_half_of_fgsms(linear):
    ours, plain = (attack(linear.predictor, IMAGES, linear.labels, THREAT) - IMAGES for attack in (RandFGSM(), FGSM()))
    np.testing.assert_allclose(np.abs(ours - plain / 2), 0.05, atol=1e-6)
    assert 0.4 < np.mean(ours - plain / 2 > 0) < 0.6
