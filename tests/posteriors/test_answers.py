"""The answers on made-up results, whose truth is known, and the gradients on a model with a closed form."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tfp_robust import catalog
from tfp_robust.core.threat import Threat
from tfp_robust.models.network import Network
from tfp_robust.report.text import signed
from tfp_robust.runner.rows import accuracy_row
from tfp_robust.studies.posteriors import answers
from tfp_robust.studies.posteriors.gradients import Gradients
from tfp_robust.studies.posteriors.results import Posteriors

THREAT, IMAGES = Threat(epsilon=catalog.HEADLINE), 400


def record(
    model, *, clean=95, worst=20, fgsm=30, caught=2, rings=5, agreement=0.5, ece=0, nll=0, converged=True, held_out=0
):
    def row(condition, share, *threat, **more):
        right = pd.DataFrame({"correct": np.arange(IMAGES) < share * IMAGES / 100, "linf": 0.0, "l2": 0.0})
        return accuracy_row(condition, right, *threat, **more)

    noise = np.resize([-0.1, 0.1], IMAGES)
    rows = [row("clean", clean), row("clean-test", clean), row("worst-case", worst, THREAT)]
    rows += [row("fgsm", fgsm, THREAT, draws=1), row("pgd", worst, THREAT, draws=1)]
    rows += [row("guarded", worst + (clean - worst) * caught / 100, THREAT, score="entropy")]
    rows += [row("held-out", held_out, THREAT)] if held_out else []
    return {
        "model": model,
        "repeat": 0,
        "draws": 12 if model == "swag" else 3,
        "rows": rows,
        "checks": [{"check": "Convergence", "status": "pass" if converged else "fail", "images": None}],
        "alarm": [
            {
                "score": "entropy",
                "positives": (clean - worst) * IMAGES // 100,
                "detection": caught,
                "false_alarms": rings,
            }
        ],
        "agreement": [{"gradient": name, "draws": 100, "values": agreement + noise} for name in ("loss", "margin")],
        "perturbed": [{"condition": "gaussian"}],
        "perturbed_images": [{"measure": "ece", "values": ece + noise}, {"measure": "nll", "values": nll + noise}],
    }


def said(point=(), ensemble=(), **swag):
    manifest = {
        "settings": {"dataset": "digits", "epsilons": [THREAT.epsilon], "attack_draws": [1]},
        "data": {"images": {"test": 4000}},
    }
    others = [
        record("cnn", **dict(point)),
        record("swa", **dict(point)),
        record("ensemble", worst=40, **dict(ensemble)),
        record("laplace"),
    ]
    results = Posteriors(Path(), manifest, [*others, record("swag", **swag)])
    return " ".join(
        [*answers.left_out(results), *(text for part in answers.answers(results).values() for text in part)]
    )


@pytest.mark.parametrize(
    ("swag", "expected"),
    [
        ({}, "At ε = 8/255, no. In points of worst-case accuracy, no posterior clearly beats the point estimate. In"),
        ({"worst": 20.25}, "clearly beats the point estimate, and the largest gain is that of SWAG (+0.2 ["),
        ({"worst": 30}, "At ε = 8/255, in part"),
        ({"worst": 60}, "SWAG has 12 draws against 3 members."),
        ({"worst": 60}, "At ε = 8/255, yes: both are beaten by SWAG"),
        ({"worst": 60}, "the ensemble is beaten by SWAG (+20.0 ["),
        ({"worst": 60, "clean": 70}, "only at a cost in clean accuracy"),
        ({}, "It levels off above zero for every posterior"),
        ({"agreement": 0.0}, "would vanish for SWAG. It shrinks most for SWAG, where the mean loss gradient of 100"),
        ({"fgsm": 80}, "fewest draws shows a gain for SWAG (+50.0 ["),
        ({"fgsm": 80}, "No protection is shown"),
        ({"worst": 60}, "Some protection outlasts"),
        ({"worst": 60, "clean": 70}, "No protection is shown"),
        ({"held_out": 60}, "a gain over the point estimate is left open"),
        ({"held_out": 20}, "a gain over the point estimate is not shown"),
        ({"caught": 52}, "No alarm is shown to hold"),
        ({"caught": 80}, "An alarm holds in part"),
        ({"caught": 100}, "An alarm holds:"),
        ({"worst": 94}, "too few errors to judge the alarms of SWAG"),
        ({"ece": -3.0}, "lower than that of the point estimate for SWAG"),
        ({"ece": -3.0, "nll": 0.5}, "no posterior is clearly better calibrated than the point estimate"),
    ],
)
def test_an_answer_follows_the_results(swag, expected):
    assert expected in said(**swag)


def test_repeats_that_disagree_hide_neither_a_large_clean_loss_nor_the_best_alarm():
    manifest = {
        "settings": {"dataset": "digits", "epsilons": [THREAT.epsilon], "attack_draws": [1]},
        "data": {"images": {"test": 4000}},
    }
    records = [
        each | {"repeat": repeat}
        for repeat, (clean, caught) in enumerate([(78, 10), (84, 20)])
        for each in (
            *map(record, ("cnn", "swa", "ensemble", "laplace")),
            record("swag", worst=60, clean=clean, caught=caught),
        )
    ]
    results = Posteriors(Path(), manifest, records)
    assert results.over_point("swag", "clean-test").high > 0
    assert next(answers.robustness(results)).startswith("At ε = 8/255, only at a cost in clean accuracy")
    assert "of SWAG, catches 15.0" in next(answers.alarms(results))


def test_a_chain_that_has_not_converged_supports_no_claim():
    text = said(worst=60, fgsm=90, caught=100, agreement=0.0, ece=-3.0, converged=False)
    assert text.startswith("Not converged, and so left out of the answers: SWAG. At ε = 8/255, no.")
    assert text.count("SWAG") == 1


def test_what_the_optimizer_gains_is_not_credited_to_the_posterior():
    text = said({"worst": 70}, worst=60)
    assert text.startswith("At ε = 8/255, no.")
    assert "the ensemble is beaten by SWAG" in text
    assert f"SWAG does not clearly beat its own point estimate ({signed(-10)} [" in text


def test_a_cost_in_clean_accuracy_is_against_the_rival_that_the_sentence_names():
    verdict, over_point, over_ensemble, *_ = said(ensemble={"clean": 99}, worst=60).split(". In ")
    assert "in part" in verdict
    assert "when clean" not in over_point
    assert f"but {signed(-4)} when clean" in over_ensemble


def test_an_alarm_wins_nothing_by_ringing_on_clean_images():
    assert "the point estimate is beaten by SWAG" in said(caught=100)
    text = said(caught=100, rings=17)
    assert "No alarm is shown to hold" in text
    assert "beaten by SWAG" not in text
    assert "Every alarm of SWAG rings on over 10 % of clean images" in text


def test_nothing_is_claimed_against_a_reference_that_failed_a_check():
    assert said({"converged": False}, worst=60).count(answers.NOTHING_COUNTS) == 3


class NormalSlopes(Network):
    """Two classes. The second's logit is linear in the pixels, with normal weights."""

    random = True

    def __init__(self, mean, scale):
        super().__init__("linear", 4, None)
        self.mean, self.scale = mean, scale

    def sampler(self, draws):
        def sample(images, seed):
            weights = self.mean + self.scale * tf.random.stateless_normal([draws, 48], seed)
            logit = tf.matmul(weights, tf.reshape(images - 0.5, [-1, 48]), transpose_b=True)
            return tf.stack([0 * logit, logit], axis=-1)

        return sample


GREY, FIRST = np.full((2, 4, 4, 3), 0.5, "f"), np.zeros(2, np.int64)


@pytest.mark.parametrize(("mean", "scale"), [(0.0, 1.0), (1.0, 2.0), (1.0, 0.0)])
def test_agreement_is_the_share_of_the_mean_in_the_mean_square(mean, scale):
    for found in Gradients(NormalSlopes(mean, scale)).agreement(GREY, FIRST, seed=0).values():
        np.testing.assert_allclose(found, mean**2 / (mean**2 + scale**2), atol=0.03)


def test_fgsm_finds_the_mean_weights_only_with_many_draws():
    gradients = Gradients(NormalSlopes(1.0, 2.0))
    few, many = (gradients.attack(GREY, FIRST, THREAT, steps=1, draws=draws, seed=0) for draws in (1, 100))
    np.testing.assert_allclose(many, GREY + THREAT.epsilon, atol=1e-6)
    assert 0.5 < np.mean(few > GREY) < 0.9
