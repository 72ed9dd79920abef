"""One detector against attackers with zero, perfect and limited knowledge."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfp_robust import catalog, evaluation
from tfp_robust.attacks import CarliniWagner, MinimalAttack, Threat
from tfp_robust.data import Split, to_unit
from tfp_robust.detectors.detector import Examples, Guard, noisy_copies
from tfp_robust.detectors.evasion import Evading
from tfp_robust.detectors.scoring import Outcome, Scorer, harmless
from tfp_robust.errors import InputError
from tfp_robust.files import write_sheet
from tfp_robust.report.stored import SAMPLES
from tfp_robust.study.records import Update, store
from tfp_robust.study.repeat import Repeat

RECIPE = 1
"""Raise it by hand when a change to the code changes what this study gives."""

DEFEATED = 50
"""An attack defeats a detector if it fools the model with no alarm on this many per cent of the images."""

BRIEF_CW = CarliniWagner(rounds=2, steps=30, initial_constant=1.0)
"""For the thousands of examples that detectors learn from."""

ZERO_KNOWLEDGE_DRAWS = 4
TRIES = 5


def _next(repeat: Repeat) -> Repeat:
    """A substitute is the next repeat's model: the same recipe and data, from another seed."""
    return Repeat(repeat.settings, repeat.data, repeat.index + 1, repeat.progress)


def substitute(repeat: Repeat, kind: str) -> None:
    _next(repeat).model(kind)


def _with_noise(repeat: Repeat, split: Split, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    clean = to_unit(split.images)
    return clean, noisy_copies(clean, repeat.settings.epsilons[0], repeat.seed("noise", purpose))


def _examples(repeat: Repeat, kind: str) -> Examples:
    """Training images, a third each under FGSM, JSMA and C&W. Only the attacks that succeed are kept."""
    settings: Any = repeat.settings
    train = repeat.data.train.sample(settings.train_images, repeat.training_seed)
    chosen, predictor = train.sample(settings.fit_images, repeat.seed("fit images")), repeat.predictor(kind)
    (clean, noisy), threat = _with_noise(repeat, chosen, "fit"), Threat(epsilon=settings.epsilons[0])
    attacks = settings.method("fgsm"), settings.method("jsma"), BRIEF_CW

    def make() -> dict[str, np.ndarray]:
        made = clean.copy()
        for i, attack in enumerate(attacks):
            share = predictor, clean[i::3], chosen.labels[i::3]
            minimal = isinstance(attack, MinimalAttack)
            made[i::3] = (
                evaluation.search(attack, *share) if minimal else evaluation.craft(attack, *share, threat).images
            )
        before, after = (predictor.predict(images, "label")["label"] == chosen.labels for images in (clean, made))
        if not np.any(before & ~after):
            raise InputError(f"no attack fools {kind}, so detectors have nothing to learn from: raise --epsilons")
        return {"images": made[before & ~after]}

    key = repeat.key("attack", RECIPE, attacks, threat, repeat.model(kind).fingerprint, repeat.clean(chosen).key)
    adversarial = repeat.stored(f"adversarial/examples-{kind}-r{repeat.index}-{key}.npz", make)["images"]
    return Examples(clean, chosen.labels, noisy, np.asarray(adversarial), train)


def _guard(repeat: Repeat, name: str, kind: str) -> Guard:
    """Fitted on training images, with its threshold from validation images."""
    settings: Any = repeat.settings
    detector = settings.method(name)
    draws = settings.draws if catalog.MODELS[kind].convolutions == "point" else settings.fbnn_draws
    examples = _examples(repeat, kind) if detector.learns else None
    guard = detector.fit(repeat.model(kind).network, examples, draws=draws, seed=repeat.seed("fit", name))
    if name == "pca-reduce":
        return guard
    guard.joint.reseed(repeat.seed("calibrate", name))
    clean, noisy = _with_noise(repeat, repeat.validation.sample(settings.clean_images, 0), "validation")
    return guard.calibrated(np.concatenate([clean, harmless(guard, clean, noisy)]))


def judge(repeat: Repeat, name: str, kind: str, record: str) -> None:
    store(repeat, f"{name} on {kind}", record, partial(_tried, repeat, name, kind, record))


def _tried(repeat: Repeat, name: str, kind: str, record: str, update: Update) -> dict[str, Any]:
    settings: Any = repeat.settings
    guard, images, labels = _guard(repeat, name, kind), to_unit(repeat.attacked.images), repeat.attacked.labels
    negatives = _with_noise(repeat, repeat.scored, "test")
    scorer, cw = Scorer(guard, images, labels, *negatives, repeat.seed("judge", name)), settings.method("cw")
    rates = {f"false_alarms_{which}": scorer.rings(scores) for which, scores in scorer.negatives.items()}
    right = guard.look(negatives[0])[0] == repeat.scored.labels
    rows: list[dict[str, Any]] = [{"condition": "clean", "n": len(right), "accuracy": 100 * right.mean(), **rates}]

    unguarded, threat = repeat.model(kind).predictor(draws=ZERO_KNOWLEDGE_DRAWS), Threat(epsilon=settings.epsilons[0])

    def unknowing(attack: str, **changes: float) -> Outcome:
        return scorer.judge(
            np.asarray(repeat.crafted(attack, threat, unguarded, kind, ZERO_KNOWLEDGE_DRAWS, **changes))
        )

    def knowing(aimed_at: Guard, confidence: float) -> np.ndarray:
        attack = Evading.of(
            replace(cw, confidence=confidence), aimed_at, push_on=settings.method(name).wants_confidence
        )
        stream = replace(aimed_at).joint  # not the one that judges
        return evaluation.search(attack, stream, images, labels, seed=repeat.seed("evade", name))

    def add(knowledge: str, outcome: Outcome, confidence: float) -> None:
        source = f"{kind}-substitute" if knowledge == "limited" else kind
        about = {"condition": "cw", "source": source, "knowledge": knowledge, "confidence": confidence}
        rows.append(about | scorer.row(outcome, plain))
        update(len(rows) / 7)

    for attack, epsilon in (("fgsm", threat.epsilon), ("jsma", None)):
        about = {"condition": attack, "source": kind, "epsilon": epsilon, "knowledge": "zero"}
        rows.append(about | scorer.row(unknowing(attack)))
    best, confident = unknowing("cw"), unknowing("cw", confidence=settings.confidence)
    plain = np.where(best.l2 > 0, best.l2, np.nan)  # C&W leaves an image as it is where it fails
    add("zero", best, cw.confidence)
    add("zero", confident, settings.confidence)
    defeated = (rows[-2]["evasion"] or 0) >= DEFEATED
    if settings.thorough or name in catalog.UNCERTAINTY or not defeated:
        # Who has the alarm sends the nearest image that always gets through it. Other draws then judge that.
        tried = [scorer.judge(knowing(guard, cw.confidence)), best, confident]
        sure = [np.all([scorer.judge(outcome.images).evaded for _ in range(TRIES)], axis=0) for outcome in tried]
        nearest = np.argmin(np.where(sure, [outcome.l2 for outcome in tried], np.inf), axis=0)
        best = scorer.judge(np.stack([outcome.images for outcome in tried])[nearest, np.arange(len(labels))])
        add("perfect", best, cw.confidence)
        add(
            "limited",
            scorer.judge(knowing(_guard(_next(repeat), name, kind), settings.confidence)),
            settings.confidence,
        )
    write_sheet(settings.report_folder / record, [images[:SAMPLES], best.images[:SAMPLES]])
    about = {"model": kind, "detector": name, "defeated": defeated, "threshold": scorer.threshold}
    return about | {"evaded": best.evaded[:SAMPLES].tolist(), "rows": rows}
