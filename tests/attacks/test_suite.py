"""The suite, through `evaluate`, on models whose worst case is known."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.stats import norm

from tfp_robust import attacks
from tfp_robust.attacks import Threat
from tfp_robust.attacks.losses import CrossEntropy, Margin
from tfp_robust.attacks.queries import query
from tfp_robust.core.plan import Plan
from tfp_robust.core.precision import has_bfloat16
from tfp_robust.core.predictor import Facts, Predictor
from tfp_robust.evaluation import Candidates, craft, evaluate, search, stages
from tfp_robust.evaluation.threads import thread_count
from tfp_robust.files import digest


def flat(images):
    return tf.reshape(images - 0.5, [-1, 48])


def failed(outcomes):
    return {check["check"] for check in outcomes.checks if check["status"] == "fail"}


@pytest.mark.parametrize("classes", [2, 20, 1000])
def test_every_image_of_a_linear_model_gets_its_closed_form_at_every_budget(classes):
    random = np.random.default_rng(classes)
    weights = np.float32(random.normal(size=(48, classes)))
    images = np.float32(random.choice([0, 0.3, 0.7, 1], (80, 4, 4, 3)))
    labels = np.argmax(flat(images) @ weights, axis=1)
    threats = [Threat(epsilon=epsilon) for epsilon in (0.01, 0.03, 0.06, 0.1)]
    outcomes = evaluate(Predictor(lambda x, seed: (flat(x) @ weights)[None]), images, labels, threats, plan=Plan())
    towards, values = weights - weights.T[labels, :, None], images.reshape(-1, 48, 1)
    for threat in threats:
        nearest = np.clip(values + threat.epsilon * np.sign(towards), 0, 1)
        exact = ((nearest - 0.5) * towards).sum(axis=1).max(axis=1) <= 0
        np.testing.assert_array_equal(outcomes.worst(threat).correct, exact)
    assert not failed(outcomes)


def test_an_ensemble_falls_where_its_members_must_be_pushed_toward_one_class():
    """Each sure member is most easily turned to a class of its own, which leaves the third member's vote ahead."""

    def members(images, seed):
        a, b, shared = (tf.reduce_mean(images[..., channel] - 0.5, [1, 2]) for channel in range(3))
        true, far = 0 * a, 0 * a - 99
        first, second = [true, -20 + 400 * a, far, -25 + 300 * shared], [true, far, -20 + 400 * b, -25 + 300 * shared]
        return tf.transpose([first, second, [true, far, far, far]], [0, 2, 1])

    images, threat = np.full((4, 4, 4, 3), 0.5, np.float32), Threat(epsilon=0.1)
    model = Predictor(members, facts=Facts(random=False))
    outcomes = evaluate(model, images, np.zeros(4, int), [threat], plan=Plan(queries=1))
    assert not outcomes.worst(threat, ["targeted"]).correct.any()


def test_hidden_gradients_bring_more_queries_and_distrust():
    weights = np.float32(np.random.default_rng(0).normal(size=(48, 1)))
    limit = 0.05 * np.abs(weights).sum()
    model = Predictor(lambda x, seed: tf.pad(flat(tf.stop_gradient(x)) @ weights - 0.8 * limit, [[0, 0], [1, 0]])[None])
    images, labels, threat = np.full((20, 4, 4, 3), 0.5, np.float32), np.zeros(20, int), Threat(epsilon=0.05)
    assert (query(model, attacks.DirectSquare(queries=20)(model, images, labels, threat), labels) > 0).all()
    outcomes = evaluate(model, images, labels, [threat], plan=Plan(steps=2, queries=20))
    assert outcomes.worst(threat).correct.mean() < 0.2
    assert {"gradients", "gradient-free"} <= failed(outcomes)


def test_trying_again_leaves_the_chance_of_being_right_to_the_power_of_the_tries():
    def noisy(images, seed):
        lead = 3 + 10 * tf.reduce_mean(flat(images), 1) + tf.random.stateless_normal(tf.shape(images)[:1], seed)
        return tf.stack([lead, 0 * lead], -1)[None]

    images, threat = np.full((256, 4, 4, 3), 0.5, np.float32), Threat(epsilon=0.1)
    lowered = {"fgsm": attacks.FGSM()}
    outcomes = evaluate(Predictor(noisy), images, np.zeros(256, int), [threat], attacks=lowered, retry=threat)
    for tries in (10, 100):  # the attacked images have a lead of 2
        assert np.mean(outcomes.tries >= tries) == pytest.approx(norm.cdf(2) ** tries, abs=0.06)


@pytest.mark.skipif(not has_bfloat16(), reason="needs a CPU with bfloat16 instructions")
def test_a_search_in_bfloat16_leaves_the_judge_in_float32_and_its_finds_hold_there():
    weights = np.float32(np.random.default_rng(0).normal(size=(48, 3)))
    images = np.float32(np.random.default_rng(1).uniform(0.3, 0.7, (30, 4, 4, 3)))
    logits = (images.reshape(-1, 48) - 0.5) @ weights
    model, labels = Predictor(lambda x, seed: (flat(x) @ weights)[None]), logits.argmax(axis=1)
    margins = np.diff(np.sort(logits)[:, -2:])[:, 0]
    assert 1e-4 < np.abs(query(model.for_search(), images, labels) - margins).max() < 0.05
    np.testing.assert_allclose(query(model, images, labels), margins, atol=1e-5)
    found = search(attacks.CarliniWagner(rounds=2, steps=40), model.for_search(), images, labels)
    assert (query(model, found, labels) < 0).all()


def test_craft_in_l2_falls_back_on_queries_where_there_is_no_gradient():
    model = Predictor(lambda x, seed: tf.pad(flat(tf.stop_gradient(x))[:, :1] - 0.1, [[0, 0], [1, 0]])[None])
    images, labels = np.full((3, 4, 4, 3), 0.5, np.float32), np.zeros(3, int)
    made = craft(attacks.PGD(steps=2), model, images, labels, Threat(epsilon=0.5, norm="l2"))
    assert made.no_gradient.all()
    assert (model.predict(made.images)["label"] == 1).all()


def test_pgd_leaves_the_callers_random_numbers_alone():
    model, images = Predictor(lambda x, seed: flat(x)[None]), np.full((2, 4, 4, 3), 0.5, np.float32)
    drawn = []
    for attacked in (False, True):
        tf.random.set_seed(7)
        tf.random.uniform([2])
        if attacked:
            attacks.PGD(steps=1)(model, images, np.zeros(2, int), Threat(epsilon=0.1), seed=3)
        drawn.append(tf.random.uniform([2]))
    tf.random.set_seed(None)
    np.testing.assert_array_equal(*drawn)


def test_two_losses_give_two_keys():
    assert digest(attacks.APGD(loss=Margin())) != digest(attacks.APGD(loss=CrossEntropy()))


def linear_case(count=24):
    random = np.random.default_rng(0)
    weights, images = np.float32(random.normal(size=(48, 3))), np.float32(random.uniform(0.3, 0.7, (count, 4, 4, 3)))
    return weights, images, np.argmax(flat(images) @ weights, axis=1)


def only_answering(logits):
    return Predictor(lambda x, seed: tf.stop_gradient(logits(x))[None], facts=Facts(gradients=False))


def test_a_model_that_only_answers_queries_comes_within_an_image_of_the_closed_form_and_is_trusted():
    (weights, images, labels), threat = linear_case(), Threat(epsilon=0.02)
    model = only_answering(lambda x: flat(x) @ weights)
    outcomes = evaluate(model, images, labels, [threat], plan=Plan(queries=20))
    towards = weights - weights.T[labels, :, None]
    exact = (np.einsum("ni,nic->nc", flat(images), towards) + 0.02 * np.abs(towards).sum(axis=1)).max(axis=1) <= 0
    assert 0 < exact.mean() < 1
    right = outcomes.worst(threat).correct
    assert right[exact].all() and right.sum() <= exact.sum() + 1
    assert outcomes.black_box and not failed(outcomes)


def test_a_model_that_only_gives_labels_is_not_trusted():
    weights, images, labels = linear_case()
    model = only_answering(lambda x: 9 * tf.one_hot(tf.argmax(flat(x) @ weights, -1), 3))
    assert "responds" in failed(evaluate(model, images, labels, [Threat(epsilon=0.02)], plan=Plan(queries=2)))


def test_attacks_search_on_the_twin_and_only_the_model_judges():
    (weights, images, labels), threat = linear_case(), Threat(epsilon=0.02)
    twin = Predictor(lambda x, seed: (flat(x) @ weights + tf.one_hot(0, 3) * 0.3)[None])
    model = Predictor(lambda x, seed: (flat(x) @ weights)[None], search=twin)
    assert model.for_search().sample is twin.sample and model.for_search().exact is model
    outcomes = evaluate(model, images, labels, [threat], plan=Plan(), keep=[threat])
    np.testing.assert_array_equal(outcomes.worst(threat).label, np.argmax(flat(outcomes.kept(threat)) @ weights, 1))


def test_the_kept_images_are_those_behind_the_worst_case_in_every_part():
    weights, images, labels = linear_case(300)
    model, threats = Predictor(lambda x, seed: (flat(x) @ weights)[None]), [Threat(epsilon=e) for e in (0.01, 0.05)]
    given = Candidates("given", attacks.FGSM()(model, images, labels, Threat(epsilon=0.008)), threats[0])
    noise = {"noise": attacks.Noise(tries=1)}
    outcomes = evaluate(model, images, labels, threats, attacks=noise, candidates=[given], keep=threats)
    assert set(outcomes.worst(threats[1]).attack) == {"given", "noise"}
    for threat in threats:
        again = outcomes.judge(outcomes.kept(threat), threat)
        np.testing.assert_allclose(again.margin, outcomes.worst(threat).margin, atol=1e-5)


def test_stages_side_by_side_find_what_they_find_in_turn(monkeypatch):
    weights, images, labels = linear_case()

    def noisy(x, seed):
        return tf.einsum("ni,dic->dnc", flat(x), weights + 0.1 * tf.random.stateless_normal([3, 48, 3], seed))

    threats, found = [Threat(epsilon=0.01), Threat(epsilon=0.02), Threat(epsilon=0.1, norm="l2")], []
    model, plan = Predictor(noisy), Plan(steps=10, queries=20)
    for threads in (1, 3):
        monkeypatch.setattr(stages, "thread_count", lambda *_, threads=threads: threads)
        found.append(evaluate(model, images, labels, threats, plan=plan).rows)
    assert len(found[0]) > 10 * len(images) and found[0].equals(found[1])


def test_a_model_with_noise_of_its_own_is_called_from_one_thread():
    images, own = linear_case()[1], Predictor(lambda x, seed: (flat(x) + tf.random.normal([48]))[None])
    assert thread_count(own, images) == 1


def test_momentum_averages_a_gradient_that_is_mostly_noise(monkeypatch):
    """The best change for the mean weights is their sign. A single draw has the right sign 58 % of the time."""
    weights = tf.constant(np.random.default_rng(0).choice([-1.0, 1.0], 48), tf.float32)

    def sample(images, seed):
        lead = tf.reduce_sum(
            flat(images) * (weights + 5 * tf.random.stateless_normal([tf.shape(images)[0], 48], seed)), -1
        )
        return tf.stack([lead, -lead], -1)[tf.newaxis]

    def reached():
        images, attack = np.full((200, 4, 4, 3), 0.6, np.float32), attacks.Momentum(loss=Margin(), stop=False)
        made = attack(Predictor(sample), images, np.zeros(200, int), Threat(epsilon=0.01))
        return np.mean((flat(images) - flat(made)) * weights) / 0.01

    averaged = reached()
    plain = attacks.Momentum.optimizer
    monkeypatch.setattr(attacks.Momentum, "optimizer", lambda *given, noisy: plain(*given, noisy=False))
    assert averaged > reached() + 0.05


def wide_posterior(draws=16, scale=6.0):
    """Two classes, and linear weights whose spread is several times their mean."""
    mean = np.random.default_rng(0).choice([-1.0, 1.0], 48).astype(np.float32)

    def with_draws(draws):
        def sample(images, seed):
            lead = tf.einsum("ni,di->dn", flat(images), mean + scale * tf.random.stateless_normal([draws, 48], seed))
            return tf.stack([lead, -lead], -1) / 8

        return Predictor(sample, redraw=with_draws)

    return mean, with_draws(draws)


def test_a_wide_posterior_falls_as_far_as_under_the_gradient_of_its_mean():
    (mean, model), threat = wide_posterior(), Threat(epsilon=0.1)
    random = np.random.default_rng(1)
    leads = random.uniform(0.05, 0.2, (200, 1)) * mean + random.uniform(-0.1, 0.1, (200, 48))
    images, labels = np.float32(0.5 + leads).reshape(-1, 4, 4, 3), np.zeros(200, int)
    plan = Plan(steps=20, queries=20, draws=16, gradient_draws=16)
    found = evaluate(model, images, labels, [threat], plan=plan, keep=[threat]).kept(threat)

    def accuracy(shown):
        judge = model.fork(1)
        return np.mean([judge.predict(shown)["label"] == labels for _ in range(200)])

    best = accuracy(images - np.float32(0.1 * mean.reshape(4, 4, 3)))
    assert 0.3 < best < 0.8
    assert accuracy(found) < best + 0.015


def test_candidates_are_compared_on_the_same_draws_and_counted_on_fresh_ones():
    images, threat = np.full((20, 4, 4, 3), 0.6, np.float32), Threat(epsilon=0.1)
    outcomes = evaluate(wide_posterior()[1], images, np.zeros(20, int))
    one, other = (outcomes.add(name, images - np.float32(0.05), threat) for name in ("one", "other"))
    np.testing.assert_array_equal(one.seen_margin, other.seen_margin)
    assert (one.margin != other.margin).all() and (one.margin != one.seen_margin).all()
