"""Both bounds on one model's robust accuracy: certified from below, and attacked from above."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.stats import binom

from tfp_robust.attacks.momentum import Momentum
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.noise import noisy
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.smoothing import Smoothing
from tfp_robust.core.threat import Threat, distance
from tfp_robust.errors import InputError
from tfp_robust.evaluation import checks, evaluate
from tfp_robust.evaluation.certificates import Smoothed
from tfp_robust.files import derive_seed
from tfp_robust.models import exporting
from tfp_robust.report.examined import pack
from tfp_robust.studies.certify.settings import Certification

RECIPE = 1
"""Raise it by hand when a change to the code changes what certifying gives."""

PART = 64
"""The most images that are certified and attacked together."""

FALSE_ALARM = 0.01
"""The most often that the check may fail on certificates that are as sure as they claim."""

Arrays = dict[str, np.ndarray]


class Bounds:
    """Smooths a `model`. The `images`, in [0, 1] and at its size, and their `labels` are those to be certified."""

    def __init__(
        self,
        model: Predictor,
        images: Array,
        labels: np.ndarray,
        smoothing: Smoothing,
        effort: Certification,
        seed: int,
    ) -> None:
        self.images, self.labels, self.smoothing, self._effort, self._seed = images, labels, smoothing, effort, seed
        base = model.with_draws(effort.draws)
        self.smoothed, self._judge = (Smoothed(base, smoothing, images, radii) for radii in (smoothing.reported, ()))
        self._soft = self.smoothed.soft(effort.gradient_draws).for_search()
        self._ignores_the_batch = self._check_base(base)

    def _check_base(self, base: Predictor) -> dict[str, Any]:
        """A vote that depends on the other copies in its batch is no classifier of one image, and has no guarantee."""
        rows = batches(self.images)[0]
        shown = noisy(self.images[rows], self.smoothing.sigma, tf.constant([0, 0])).numpy()
        verdicts = checks.of_model(evaluate(base, shown, self.labels[rows]))
        (verdict,) = (verdict for verdict in verdicts if verdict["check"] == "batch")
        if verdict["status"] == "fail":
            raise InputError(
                f"the model cannot be certified, as it looks at the rest of its batch: {verdict['evidence']}"
            )
        return verdict

    def record(
        self,
        name: str,
        ids: Sequence[Any],
        progress: Callable[[float], None],
        store: Callable[[int, Callable[[], Arrays]], Arrays] = lambda number, make: make(),
    ) -> dict[str, Any]:
        """The tables of the model called `name`. `ids` name the images, and `store` keeps each finished part."""
        size, parts = min(PART, self.smoothed.pass_size), []
        for number, first in enumerate(range(0, len(self.labels), size)):
            parts.append(
                store(number, partial(self._part, slice(first, first + size), derive_seed(self._seed, number)))
            )
            progress(min((first + size) / len(self.labels), 1))
        found = {key: np.concatenate([part[key] for part in parts]) for key in parts[0] if key != "format"}
        right, rows = found["label"] == self.labels, []
        for radius in (0.0, *self.smoothing.reported):
            kept = {"certified": right & (found["radius"] >= radius), "attacked": found["broken_at"] > radius}
            for condition, correct in kept.items():
                counts = {"n": len(correct), "accuracy": 100 * float(correct.mean()), "correct": pack(correct)}
                rows.append({"condition": condition, "epsilon": radius, "norm": "l2", **counts})
        columns = {key: values.tolist() for key, values in found.items()}
        columns["broken_at"] = [None if np.isinf(radius) else radius for radius in columns["broken_at"]]
        return {
            "model": name,
            "smoothing": asdict(self.smoothing) | {"radii": self.smoothing.reported, "looks": self.smoothing.schedule},
            "gradients": self.smoothed.base.facts.gradients,
            "rows": rows,
            "images": {"image": list(ids), "truth": self.labels.tolist(), **columns},
            "checks": [self._ignores_the_batch, contradictions(found["contradicted"], self.smoothing.alpha)],
        }

    def _part(self, rows: slice, seed: int) -> Arrays:
        """Each image's answer, the smallest radius at which an attack broke it, and whether that was inside its own.

        Within its radius the classifier may abstain, and only another class breaks it. Past that radius either does.
        Each attack gives one candidate, which fresh noise judges, so no lucky draw is ever chosen.
        """
        images, labels = self.images[rows], self.labels[rows]
        clean = self.smoothed(images, derive_seed(seed, "certify"))
        broken_at, contradicted = np.where(clean["label"] == labels, np.inf, 0.0), np.zeros(len(labels), bool)
        for radius in self.smoothing.reported:
            if not len(left := np.flatnonzero(np.isinf(broken_at))):
                break
            made = self._attack(
                images[left], labels[left], Threat(epsilon=radius, norm="l2"), derive_seed(seed, radius)
            )
            inside = distance(made, images[left], "l2") < clean["radius"][left]
            said = self._judge(made, derive_seed(seed, radius, "judge"))
            broken = (said["label"] != labels[left]) & ~(said["abstain"] & inside)
            broken_at[left[broken]] = radius
            if (suspects := broken & inside).any():  # the first of several tries may have been luck, so one more counts
                again = self._judge(made[suspects], derive_seed(seed, radius, "again"))
                contradicted[left[suspects]] = ~again["abstain"] & (again["label"] != labels[left[suspects]])
        answers = {key: clean[key] for key in ("label", "radius", "samples")}
        return answers | {"broken_at": broken_at, "contradicted": contradicted}

    def _attack(self, images: np.ndarray, labels: np.ndarray, threat: Threat, seed: int) -> np.ndarray:
        attack, made = Momentum(steps=self._effort.steps, stop=False), []
        size = max(self.smoothed.pass_size // self._effort.gradient_draws, 1)
        self._soft.reseed(seed)
        for first in range(0, len(images), size):
            rows = slice(first, first + size)
            made.append(attack.verdict(self._soft, images[rows], labels[rows], threat, seed=seed))
        threat.check(candidates := np.concatenate(made), images)
        return candidates

    @cached_property
    def exportable(self) -> bool:
        """A model that runs in Python or in another runtime cannot be part of a SavedModel."""
        signature = tf.TensorSpec([None, *self.smoothed.shape]), tf.TensorSpec([2], tf.int32)
        sample = tf.function(lambda *inputs: self.smoothed.base.sample(*inputs), autograph=False)
        return not exporting.calls_python(sample.get_concrete_function(*signature))

    def export(self, name: str, classes: Sequence[str] | None, folder: Path | str) -> Path:
        """Write the smoothed classifier as the next SavedModel in `folder`, and give its path."""
        names = self.smoothed.base.facts.classes or classes or ()
        names = [*names, *map(str, range(len(names), self.smoothed.classes))]
        smoothing = asdict(self.smoothing) | {"radii": self.smoothing.reported}
        card = {"model": name, "classes": names, "smoothing": smoothing}
        return exporting.write_answers(self.smoothed.answer, self.smoothed.shape, card, folder)


def contradictions(contradicted: np.ndarray, alpha: float) -> dict[str, Any]:
    """The check on the certificates, from whether an attack got another class within each image's radius.

    That takes a wrong certificate or a wrong answer to the attack, so its chance is at most 2 `alpha` for an image.
    """
    count, total = int(contradicted.sum()), len(contradicted)
    allowed = int(binom.isf(FALSE_ALARM, total, 2 * alpha))
    evidence = f"an attack got another class within the certified radius of {count} of {total} images"
    evidence += f", and chance allows {allowed}"
    if count > allowed:
        evidence += "; the model may keep state between calls, or draw its noise alike in each"
    return {
        "check": "Certificates hold",
        "status": "fail" if count > allowed else "pass",
        "images": count,
        "evidence": evidence,
    }
