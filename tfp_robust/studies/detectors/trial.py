"""One detector against attackers with zero, perfect and limited knowledge."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust import catalog, evaluation
from tfp_robust.attacks import APGD, Attack, CarliniWagner, MinimalAttack, Threat
from tfp_robust.core.alarm import FALSE_ALARMS
from tfp_robust.core.plan import Plan
from tfp_robust.core.threat import UNBOUNDED, distance
from tfp_robust.data import Split, to_unit
from tfp_robust.detectors.detector import Examples, Guard, noisy_copies
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import write_sheet
from tfp_robust.report.stored import SAMPLES
from tfp_robust.runner.records import Update, store
from tfp_robust.runner.repeat import Repeat, split_key
from tfp_robust.studies.detectors.scoring import Detection, harmless

RECIPE = 2
"""Raise it by hand when a change to the code changes what this study gives."""

DEFEATED = 50
"""An attack defeats a detector if it fools the model with no alarm on this many per cent of the images."""

BRIEF_CW = CarliniWagner(rounds=3, steps=30, initial_constant=0.3)
"""For the thousands of examples that detectors learn from."""

CAUTIOUS_ALARMS = 0.2
"""The attacker with a substitute stays under a stricter threshold than the real one, to leave room for transfer."""

UNCERTAINTY = [name for name, method in catalog.DETECTORS.items() if method.group == "Uncertainty"]
"""The detectors that the study is about, which meet every attacker even if the first one wins."""

FEW_DRAWS, TRIES = 3, 5


def _next(repeat: Repeat) -> Repeat:
    """A substitute is the next repeat's model: the same recipe and data, from another seed."""
    return Repeat(repeat.settings, repeat.data, repeat.index + 1, repeat.progress)


def substitute(repeat: Repeat, kind: str) -> None:
    """The job that trains the limited attacker's copy of the model `kind`."""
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

    key = repeat.key("attack", RECIPE, attacks, threat, repeat.model(kind).fingerprint, split_key(chosen))
    adversarial = repeat.stored(f"adversarial/examples-{catalog.file_name(kind)}-r{repeat.index}-{key}.npz", make)[
        "images"
    ]
    return Examples(clean, chosen.labels, noisy, np.asarray(adversarial), train)


def _draws(settings: Any, kind: str) -> int:
    return settings.fbnn_draws if catalog.model(kind).convolutions in ("flipout", "bbb") else settings.draws


def _own_guard(name: str, fit: Callable[[], Guard], images: np.ndarray) -> Guard:
    with blamed_on(f"the detector {name} failed"):
        guard = fit()
        if not isinstance(guard, Guard) or guard.predict(images, "score")["score"].shape != (len(images),):
            raise InputError(f"the detector {name} must return a detectors.Guard with one score for each image")
    return guard


def _guard(repeat: Repeat, name: str, kind: str, false_alarms: float) -> Guard:
    """Fitted on training images, with its threshold from validation images."""
    settings: Any = repeat.settings
    detector = settings.method(name)
    draws = _draws(settings, kind)
    examples = _examples(repeat, kind) if detector.learns else None
    fit = partial(detector.fit, repeat.model(kind).network, examples, draws=draws, seed=repeat.seed("fit", name))
    guard = _own_guard(name, fit, to_unit(repeat.attacked.pixels[:2])) if catalog.is_own(name) else fit()
    if not detector.rings:
        return guard
    guard.reseed(repeat.seed("calibrate", name))
    clean, noisy = _with_noise(repeat, repeat.validation.sample(settings.clean_images, 0), "validation")
    return guard.calibrated(np.concatenate([clean, harmless(guard, clean, noisy)]), false_alarms)


def judge(repeat: Repeat, name: str, kind: str, record: str) -> None:
    """The job that writes the `record` of the detector `name` on the model `kind`."""
    store(repeat, f"{name} on {kind}", record, lambda update: _Trial(repeat, name, kind).run(record, update))


class _Trial:
    def __init__(self, repeat: Repeat, name: str, kind: str) -> None:
        self.repeat, self.name, self.kind = repeat, name, kind
        self.settings: Any = repeat.settings
        self.guard, self.cw = _guard(repeat, name, kind, FALSE_ALARMS), self.settings.method("cw")
        self.images, self.labels = to_unit(repeat.attacked.images), repeat.attacked.labels
        self.threat, seed = Threat(epsilon=self.settings.epsilons[0]), repeat.seed("judge", name)
        plan = Plan(steps=self.cw.steps, queries=2 * self.cw.steps)
        self.outcomes = evaluation.evaluate(self.guard, self.images, self.labels, [self.threat], plan=plan, seed=seed)
        self.negatives = _with_noise(repeat, repeat.scored, "test")
        self.detection = Detection(self.guard, self.outcomes, *self.negatives, seed)
        self.push_on = self.settings.method(name).wants_confidence

    def _unknowing(self, name: str, draws: int = FEW_DRAWS, attack: Attack | None = None) -> np.ndarray:
        threat = self.threat if name == "fgsm" else UNBOUNDED
        return np.asarray(self.repeat.crafted(name, threat, self.repeat.source(self.kind, draws), attack))

    def _knowing(self, guard: Guard, push_on: bool, *attempts: Attack, within: Threat = UNBOUNDED) -> np.ndarray:
        """Each of the `attempts` gets the images that the earlier ones failed on, and so left as they were."""
        threat = replace(within, goal=replace(guard.goal, push_on=push_on)) if guard.goal else within
        made, rows = self.images.copy(), np.flatnonzero(self.detection.right)
        for attempt in attempts:
            if len(rows):
                seed = self.repeat.seed("evade", self.name, attempt)
                made[rows] = evaluation.craft(
                    attempt, guard, self.images[rows], self.labels[rows], threat, seed=seed
                ).images
                rows = rows[(made[rows] == self.images[rows]).all(axis=(1, 2, 3))]
        return made

    def _perfect(self, *others: np.ndarray) -> np.ndarray:
        """Who has the alarm can try it, and sends the nearest image that gets through most often."""
        bolder = replace(self.cw, learning_rate=5 * self.cw.learning_rate, initial_constant=1.0)
        ways = {self.push_on, self.push_on and self.guard.varies(self.images)}  # both, where that is cheap
        tried = [self._knowing(self.guard, way, self.cw, bolder) for way in sorted(ways)]
        tried += [self._knowing(self.guard, self.push_on, APGD(steps=self.cw.steps), within=self.threat), *others]
        judged = [[self.detection.judge(made) for _ in range(TRIES)] for made in tried]
        merit = np.array([sum(TRIES * 2 * rows.evaded + rows.fooled for rows in tries) for tries in judged])
        nearest = np.where(merit == merit.max(axis=0), [tries[0].l2 for tries in judged], np.inf).argmin(axis=0)
        return np.stack(tried)[nearest, np.arange(len(nearest))]

    def _limited(self) -> tuple[np.ndarray, float]:
        """The attack on a substitute, and the share of the images on which it got through there."""
        copy = _guard(_next(self.repeat), self.name, self.kind, CAUTIOUS_ALARMS)
        attempts = (replace(self.cw, confidence=self.settings.confidence / part) for part in (1, 2, 4))
        made = self._knowing(copy, self.push_on, *attempts)
        changed = (made != self.images).any(axis=(1, 2, 3))
        return made, 100 * changed.sum() / max(self.detection.right.sum(), 1)

    def run(self, record: str, update: Update) -> dict[str, Any]:
        detection, settings, kind = self.detection, self.settings, self.kind
        rates = {f"false_alarms_{which}": detection.rings(scores) for which, scores in detection.negatives.items()}
        right = self.guard.predict(self.negatives[0])["label"] == self.repeat.scored.labels
        rows: list[dict[str, Any]] = [{"condition": "clean", "n": len(right), "accuracy": 100 * right.mean(), **rates}]
        best = self._unknowing("cw", _draws(settings, kind))  # it sees as many draws as the attacker who knows
        distances = distance(best, self.images, "l2")
        plain = np.where(distances > 0, distances, np.nan)  # C&W leaves an image as it is where it fails

        def add(condition: str, knowledge: str, made: np.ndarray, **more: object) -> pd.DataFrame:
            judged, about = detection.judge(made), {"condition": condition, "knowledge": knowledge, "source": kind}
            rows.append(about | more | detection.row(made, judged, plain if condition == "cw" else None))
            update(len(rows) / 7)
            return judged

        add("fgsm", "zero", self._unknowing("fgsm"), epsilon=settings.epsilons[0])
        add("jsma", "zero", self._unknowing("jsma"))
        shown = add("cw", "zero", best, confidence=self.cw.confidence)
        defeated = (rows[-1]["evasion"] or 0) >= DEFEATED
        confident = self._unknowing("cw", attack=replace(self.cw, confidence=settings.confidence))
        add("cw", "zero", confident, confidence=settings.confidence)
        if settings.thorough or self.name in UNCERTAINTY or not defeated:
            shown = add("cw", "perfect", best := self._perfect(best, confident), confidence=self.cw.confidence)
            transferred, there = self._limited()
            about = {"source": f"{kind}-substitute", "confidence": settings.confidence, "source_evasion": there}
            add("cw", "limited", transferred, **about)
        write_sheet(settings.report_folder / record, [self.images[:SAMPLES], best[:SAMPLES]])
        about = {"model": kind, "detector": self.name, "threshold": detection.threshold}
        return about | {"evaded": shown.evaded[:SAMPLES].tolist(), "rows": rows, "checks": self.outcomes.checks}
