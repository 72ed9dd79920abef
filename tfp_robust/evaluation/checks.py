"""Signs that an evaluation is wrong (Carlini et al., 2019; Pintor et al., 2022). One failure means distrust."""

from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.attacks import Threat
from tfp_robust.attacks.objectives import CrossEntropy, ascent
from tfp_robust.catalog import WHITE_BOX, in_norm
from tfp_robust.core.arrays import Array, batches
from tfp_robust.evaluation.attacking import UNBOUNDED, Target
from tfp_robust.evaluation.ledger import Ledger
from tfp_robust.report.text import NORMS, budget

TOLERANCE = 0.02
"""The share of the images that may show a sign. One image always may."""

Verdict = dict[str, Any]


def _verdict(passed: bool | None, evidence: str, images: int | None = None) -> Verdict:
    status = "not run" if passed is None else "pass" if passed else "fail"
    return {"status": status, "images": images, "evidence": evidence}


def _counted(count: int, total: int, evidence: str, advice: str) -> Verdict:
    passed = count <= max(TOLERANCE * total, 1)
    return _verdict(passed, evidence.format(f"{count} of {total} images") + ("" if passed else f"; {advice}"), count)


def _beats_guessing(predicted: np.ndarray, labels: np.ndarray) -> Verdict:
    """Cohen's kappa must be at least 0.2. A model that cannot classify has no robustness to measure."""
    if len(set(labels)) == 1:
        return _verdict(None, "all images are of one class")
    accuracy = np.mean(predicted == labels)
    chance = sum(np.mean(predicted == label) * np.mean(labels == label) for label in np.unique(labels))
    passed = bool(accuracy - chance >= 0.2 * (1 - chance))
    advice = "" if passed else "; check the order of the classes and the normalization"
    return _verdict(passed, f"{accuracy:.1%} right when clean, against {chance:.1%} by guessing{advice}")


def _one_softmax(logits: np.ndarray) -> Verdict:
    """After a second softmax the logits are probabilities plus a constant, so their heights add up to at most 1."""
    heights = float((logits - logits.min(axis=-1, keepdims=True)).sum(axis=-1).max())
    if 0.7 < heights < 1.001:
        return _verdict(False, "the logits lie within 1 of each other, as probabilities do; remove the second softmax")
    return _verdict(True, f"the logits of an image span up to {np.ptp(logits, axis=-1).max():.3g}")


def _fresh_noise(target: Target, images: Array, logits: np.ndarray) -> Verdict:
    varies, several = target.deployed.varies(images), len(logits) > 1
    alike = several and np.allclose(logits, logits[0], rtol=1e-5, atol=1e-5)
    if varies and alike:
        return _verdict(False, f"the {len(logits)} draws of a call are all the same; its noise is frozen")
    if varies:
        return _verdict(True, "two calls differ, so the model is judged as a random one")
    if target.random:
        return _verdict(False, "the model is meant to be random, but two calls give the same; its noise is frozen")
    if several and target.random is None:
        return _verdict(False, "every call gives the same draws; for an ensemble, say that the model is not random")
    return _verdict(True, "two calls give the same, so the model is judged as a deterministic one")


def _ignores_the_batch(target: Target, images: Array) -> Verdict:
    """Batch normalization in training mode fails this, and so does noise that is fixed for each row of a batch."""
    few = images[batches(images)[0]][:16]

    def scores(batch: np.ndarray) -> np.ndarray:
        return np.maximum(target.deployed.scores(tf.constant(batch)).numpy()[-len(few) :], -20)

    # The images of a call may share their draws, so it takes many calls to tell a shift from noise.
    alone = np.stack([scores(few) for _ in range(12)])
    joined = np.mean([scores(np.concatenate([np.zeros_like(few), few])) for _ in range(4)], axis=0)
    repeat, company = np.abs(alone - alone.mean(axis=0)).mean(), np.abs(joined - alone.mean(axis=0)).mean()
    passed = bool(company <= 4 * repeat + 0.01)
    advice = "" if passed else "; look for batch normalization in training mode, or for a fixed seed"
    return _verdict(passed, f"scores move by {company:.2g} in another batch and {repeat:.2g} on a repeat{advice}")


def _gradients(target: Target, ledger: Ledger) -> Verdict:
    images, labels = ledger.images, ledger.labels
    gradients = (ascent(target.attacked, CrossEntropy(), images[rows], labels[rows])[1] for rows in batches(images))
    count = sum(int(np.sum(~gradient.any(axis=(1, 2, 3)))) for gradient in gradients)
    advice = "give logits rather than probabilities, and a gradient to any rounding or NumPy step"
    return _counted(count, len(labels), "the gradient is zero or not finite on {}", advice)


def _challenge(ledger: Ledger, ladders: dict[str, list[Threat]], names: Collection[str], who: str) -> Verdict:
    """How many more images fall once the attacks `names` join the white-box ones, at the budget where most do."""
    if not names:
        return _verdict(None, "there is no other model to transfer from")
    gaps = {}
    for norm, ladder in ladders.items():
        white_box = [in_norm(name, norm) for name in WHITE_BOX]
        for threat in ladder:
            before = ledger.worst(threat, white_box)
            after = ledger.worst(threat, [*white_box, *(in_norm(name, norm) for name in names)])
            # Where APGD had a success already, another candidate would only bring another roll of the dice.
            missed = before.seen_correct.to_numpy()
            gaps[threat] = max(int(before.correct[missed].sum() - after.correct[missed].sum()), 0)
    threat = max(gaps, key=gaps.__getitem__)
    where = (
        f" at {NORMS[threat.norm]} ε = {budget(threat.epsilon)}, its best budget" if gaps[threat] else " at any budget"
    )
    advice = "raise steps and gradient_draws, and look for hidden gradients"
    return _counted(gaps[threat], len(ledger.labels), f"{who} breaks {{}} that APGD left{where}", advice)


def check(
    target: Target, ledger: Ledger, ladders: dict[str, list[Threat]], transferred: Collection[str]
) -> list[Verdict]:
    """One verdict for each key of `catalog.CHECKS`."""
    images, labels = ledger.images, ledger.labels
    logits = target.deployed(tf.constant(images[batches(images)[0]])).numpy()
    unbounded = ledger.worst(UNBOUNDED, [*WHITE_BOX, "unbounded"])
    left = int((unbounded.correct & unbounded.seen_correct).sum())  # a success that other draws undo is no failure
    verdicts = {
        "accuracy": _beats_guessing(ledger.clean.label.to_numpy(), labels),
        "softmax": _one_softmax(logits),
        "randomness": _fresh_noise(target, images, logits),
        "batch": _ignores_the_batch(target, images),
        "gradients": _gradients(target, ledger),
        "unbounded": _counted(left, len(labels), "APGD with no budget leaves {} right", "its gradients mislead"),
        "one-step": _challenge(ledger, ladders, ["one-step"], "a single step"),
        "smaller": _challenge(ledger, ladders, ["smaller"], "a smaller budget"),
        "doubled": _challenge(ledger, ladders, ["doubled"], "doubling the steps and draws"),
        "transfer": _challenge(ledger, ladders, transferred, "transfer from another model"),
        "gradient-free": _challenge(ledger, ladders, ["square-direct"], "the gradient-free attack"),
        "noise": _challenge(ledger, ladders, ["noise"], "random noise"),
    }
    return [{"check": name, **verdict} for name, verdict in verdicts.items()]
