"""Signs that an evaluation is wrong. One failure means distrust.

They are those of Carlini et al. (2019, https://arxiv.org/abs/1902.06705) and of Pintor et al. (2022,
https://arxiv.org/abs/2106.09947).
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent, query
from tfp_robust.attacks.suite import BLACK_BOX, WHITE_BOX
from tfp_robust.core.arrays import Array, batches, by_batch
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import UNBOUNDED, Threat
from tfp_robust.core.units import NORMS, budget
from tfp_robust.evaluation.outcomes import Outcomes, TargetOutcomes

TOLERANCE = 0.02
"""The share of the images that may show a sign. One image always may."""

PIXEL_TOLERANCE = 0.05
"""The same for a segmenter's pixels. More steps nearly always turn a few more of them."""

ABOUT_EFFORT = {"smaller", "doubled"}
"""Checks that speak of too few steps, and not of hidden gradients."""

RESPONSE_TRIES = 4
"""The noisy copies of an image on which a black-box model's scores must not all be equal."""

RESPONSE_BUDGET = 0.1
"""The size of that noise, if no threat gives one."""

Verdict = dict[str, Any]
Families = Sequence[Sequence[Threat]]


def _verdict(passed: bool | None, evidence: str, images: int | None = None) -> Verdict:
    status = "not run" if passed is None else "pass" if passed else "fail"
    return {"status": status, "images": images, "evidence": evidence}


def counted(count: float, outcomes: Outcomes, evidence: str, advice: str) -> Verdict:
    """The verdict on a sign that `count` images show. A frame counts by the share of its pixels.

    That amount fills the braces in `evidence`, and a failure adds the `advice`.
    """
    total = len(outcomes.labels)
    if outcomes.labels.ndim > 1:
        passed, amount, images = count <= PIXEL_TOLERANCE * total, f"{count / total:.1%} of the pixels", None
    else:
        passed, amount, images = count <= max(TOLERANCE * total, 1), f"{count:.0f} of {total} images", round(count)
    return _verdict(bool(passed), evidence.format(amount) + ("" if passed else f"; {advice}"), images)


def _beats_guessing(outcomes: Outcomes) -> Verdict:
    """Cohen's kappa must be at least 0.2. A model that cannot classify has no robustness to measure."""
    labels, clean = outcomes.labels, outcomes.clean
    if labels.ndim > 1:
        right, true, said = np.sum(clean.counts.tolist(), axis=0)
    else:
        classes = max(labels.max(), clean.label.max()) + 1
        right, true, said = (
            np.bincount(part, minlength=classes) for part in (labels[clean.correct], labels, clean.label)
        )
    if np.count_nonzero(true) == 1:
        return _verdict(None, "all images are of one class")
    accuracy, chance = right.sum() / true.sum(), (true / true.sum()) @ (said / true.sum())
    passed = bool(accuracy - chance >= 0.2 * (1 - chance))
    advice = "" if passed else "; check its training, the order of the classes and the normalization"
    return _verdict(passed, f"{accuracy:.1%} right when clean, against {chance:.1%} by guessing{advice}")


def _one_softmax(logits: np.ndarray) -> Verdict:
    """After a second softmax the logits are probabilities plus a constant, so their heights add up to at most 1."""
    heights = float((logits - logits.min(axis=-1, keepdims=True)).sum(axis=-1).max())
    if 0.7 < heights < 1.001:
        return _verdict(False, "the logits lie within 1 of each other, as probabilities do; remove the second softmax")
    return _verdict(True, f"the logits of an image span up to {np.ptp(logits, axis=-1).max():.3g}")


def _fresh_noise(model: Predictor, images: Array, logits: np.ndarray) -> Verdict:
    varies, several = model.varies(images), len(logits) > 1
    alike = several and np.allclose(logits, logits[0], rtol=1e-5, atol=1e-5)
    if varies and alike:
        return _verdict(False, f"the {len(logits)} draws of a call are all the same; its noise is frozen")
    if varies:
        return _verdict(True, "two calls differ, so the model is judged as a random one")
    if model.facts.random:
        return _verdict(False, "the model is meant to be random, but two calls give the same; its noise is frozen")
    if several and model.facts.random is None:
        return _verdict(False, "every call gives the same draws; for an ensemble, say that the model is not random")
    return _verdict(True, "two calls give the same, so the model is judged as a deterministic one")


def _ignores_the_batch(model: Predictor, images: Array) -> Verdict:
    """Batch normalization in training mode fails this, and so does noise that is fixed for each row of a batch."""
    few = images[batches(images)[0]][:16]

    def scores(batch: np.ndarray) -> np.ndarray:
        return np.maximum(model.scores(tf.constant(batch)).numpy()[-len(few) :], -20)

    # The images of a call may share their draws, so it takes many calls to tell a shift from noise.
    calls = 4 if model.varies(images) else 1
    alone = np.stack([scores(few) for _ in range(3 * calls)])
    joined = np.mean([scores(np.concatenate([np.zeros_like(few), few])) for _ in range(calls)], axis=0)
    repeat, company = np.abs(alone - alone.mean(axis=0)).mean(), np.abs(joined - alone.mean(axis=0)).mean()
    passed = bool(company <= 4 * repeat + 0.01)
    advice = "" if passed else "; look for batch normalization in training mode, or for a fixed seed"
    return _verdict(passed, f"scores move by {company:.2g} in another batch and {repeat:.2g} on a repeat{advice}")


def _gradients(attacked: Predictor, outcomes: Outcomes, threat: Threat) -> Verdict:
    def lacking(images: np.ndarray, labels: np.ndarray) -> Any:
        gradient = ascent(attacked, CrossEntropy(), images, labels, goal=threat.goal)[1]
        return ~gradient.any(axis=(1, 2, 3)) & (labels.reshape(len(labels), -1) >= 0).any(axis=1)

    count = by_batch(lacking, outcomes.images, outcomes.labels).sum()
    advice = "give logits rather than probabilities, and a gradient to any rounding or NumPy step"
    return counted(count, outcomes, "the gradient is zero or not finite on {}", advice)


def _responds(attacked: Predictor, outcomes: Outcomes, threat: Threat) -> Verdict:
    """A search by queries follows the scores. It is blind if they are labels, or are rounded to a few digits."""

    def still(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        gaps = []
        for seed in range(RESPONSE_TRIES):
            attacked.reseed(0)
            gaps.append(query(attacked, threat.random_start(images, seed), labels, goal=threat.goal))
        return (np.ptp(gaps, axis=0) == 0) & (gaps[0] > 0)

    unbroken = outcomes.worst(threat).seen_correct.to_numpy()
    count = (by_batch(still, outcomes.images, outcomes.labels) & unbroken).sum()
    advice = "give logits or unrounded probabilities rather than labels, or the model itself"
    return counted(count, outcomes, "the scores of {} stay the same under noise", advice)


def _tested(outcomes: Outcomes) -> tuple[Sequence[str], str]:
    """The stages that the checks put to the test, and what their messages call them."""
    return (BLACK_BOX, "the query attack") if outcomes.black_box else (WHITE_BOX, "the gradient attacks")


def _unbounded(outcomes: Outcomes) -> Verdict:
    tested, called = _tested(outcomes)
    rows = outcomes.worst(UNBOUNDED, [*tested, "unbounded"])
    left = rows.accuracy[rows.seen_correct].sum()  # a success that other draws undo is no failure
    return counted(left, outcomes, f"with no budget, {called} left {{}} right", "the model misleads the search")


def _beside_tested(
    outcomes: Outcomes, families: Families, names: Collection[str]
) -> Iterator[tuple[Threat, pd.DataFrame, pd.DataFrame]]:
    """For each threat: the worst rows of the images that the tested stages left, without and with `names`.

    Where those had a success already, another candidate would only bring another roll of the dice.
    """
    tested = _tested(outcomes)[0]
    for threat in (threat for family in families for threat in family):
        before, after = outcomes.worst(threat, tested), outcomes.worst(threat, [*tested, *names])
        missed = before.seen_correct.to_numpy()
        yield threat, before[missed], after[missed]


def _challenge(outcomes: Outcomes, families: Families, names: Collection[str], who: str) -> Verdict:
    """How many more images fall once the attacks `names` join the tested ones, at the budget where most do."""
    if not names:
        return _verdict(None, "no attack was transferred from another model")
    compared = _beside_tested(outcomes, families, names)
    gaps = {threat: max(before.accuracy.sum() - after.accuracy.sum(), 0) for threat, before, after in compared}
    threat, where = max(gaps, key=gaps.__getitem__), "any budget"
    if gaps[threat]:
        where = f"{NORMS.get(threat.norm, threat.norm)} ε = {budget(threat.epsilon)}, its best budget"
    advice = "raise steps and gradient_draws, and look for hidden gradients"
    if outcomes.black_box:
        advice = "raise queries, or give the model in a form that has gradients"
    return counted(gaps[threat], outcomes, f"{who} breaks {{}} that {_tested(outcomes)[1]} left at {where}", advice)


def _named(verdicts: dict[str, Verdict]) -> list[Verdict]:
    return [{"check": name, **verdict} for name, verdict in verdicts.items()]


def of_model(outcomes: Outcomes) -> list[Verdict]:
    """The checks that no stronger attack could mend."""
    model, images = outcomes.predictor, outcomes.images
    logits = model(tf.constant(images[batches(images)[0]])).numpy()
    verdicts = {
        "accuracy": _beats_guessing(outcomes),
        "softmax": _one_softmax(logits),
        "randomness": _fresh_noise(model, images, logits),
        "batch": _ignores_the_batch(model, images),
    }
    if isinstance(outcomes, TargetOutcomes):  # the true classes are not known
        del verdicts["accuracy"]
    return _named(verdicts)


def of_attacks(
    outcomes: Outcomes, attacked: Predictor, families: Families, transferred: Collection[str]
) -> list[Verdict]:
    """The checks on the suite, once it has run on the model as `attacked` under these threats.

    Without any, a model that only answers queries must still respond to them, or the other searches are blind.
    """
    if not families:
        probe = Threat(epsilon=RESPONSE_BUDGET)
        return _named({"responds": _responds(attacked, outcomes, probe)}) if outcomes.black_box else []
    if outcomes.black_box:
        signal = {"responds": _responds(attacked, outcomes, families[0][-1])}
    else:
        signal = {"gradients": _gradients(attacked, outcomes, families[0][0])}
    return _named(signal | _of_rows(outcomes, families, transferred))


def _of_rows(outcomes: Outcomes, families: Families, transferred: Collection[str]) -> dict[str, Verdict]:
    if isinstance(outcomes, TargetOutcomes):  # some class may be out of reach under any budget
        if outcomes.black_box:
            return {"noise": _challenge(outcomes, families, ["noise"], "random noise")}
        return {
            "doubled": _challenge(outcomes, families, ["doubled"], "doubling the steps"),
            "gradient-free": _challenge(outcomes, families, ["square-direct"], "the gradient-free attack"),
        }
    if outcomes.black_box:  # transfer is then one of the attacks, and may well be the strongest
        return {"unbounded": _unbounded(outcomes), "noise": _challenge(outcomes, families, ["noise"], "random noise")}
    return {
        "unbounded": _unbounded(outcomes),
        "one-step": _challenge(outcomes, families, ["one-step"], "a single step"),
        "smaller": _challenge(outcomes, families, ["smaller"], "a smaller budget"),
        "doubled": _challenge(outcomes, families, ["doubled"], "doubling the steps and draws"),
        "transfer": _challenge(outcomes, families, transferred, "transfer from another model"),
        "gradient-free": _challenge(outcomes, families, ["square-direct"], "the gradient-free attack"),
        "noise": _challenge(outcomes, families, ["noise"], "random noise"),
    }


def doubts(outcomes: Outcomes, families: Families, transferred: Collection[str]) -> set[str]:
    """The checks that call for stronger attacks: those of the attacks that failed, and a narrow gradient-free one.

    That is narrow if, on a tenth of the images, queries alone got clearly nearer to an error than gradients did.
    Gradients that are zero show in the attack with no budget, which they leave where it starts.
    """
    verdicts = _of_rows(outcomes, families, transferred)
    found = {name for name, verdict in verdicts.items() if verdict["status"] == "fail"}
    if outcomes.black_box:
        return found
    for _, before, after in _beside_tested(outcomes, families, ["square-direct", "noise"]):
        nearer = (after.seen_margin.to_numpy() < 0.8 * before.seen_margin.to_numpy()) & (before.attack != "clean")
        if nearer.sum() > max(0.1 * len(outcomes.labels), 1):
            found.add("gradient-free")
    return found
