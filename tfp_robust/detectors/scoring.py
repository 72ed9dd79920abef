"""How a guard fares against a set of attacked images. Rates are in per cent."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfp_robust.core.threat import distance
from tfp_robust.detectors.detector import Guard
from tfp_robust.evaluation.metrics import auroc
from tfp_robust.models.saving import FALSE_ALARMS

RATES = np.linspace(0, 1, 101)
"""The false alarm rates at which a ROC curve is kept."""


@dataclass(frozen=True)
class Outcome:
    images: np.ndarray
    correct: np.ndarray
    fooled: np.ndarray  # wrong, where the clean image was right
    evaded: np.ndarray  # fooled, with no alarm
    scores: np.ndarray  # of the fooled images, or of sets of them
    l2: np.ndarray


def harmless(guard: Guard, clean: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """The `noisy` copies that keep their clean image's predicted class."""
    return noisy[guard.look(noisy)[0] == guard.look(clean)[0]]


class Scorer:
    """Positives are successful attacks on rightly classified images. Negatives are clean and harmless noisy ones."""

    def __init__(
        self, guard: Guard, images: np.ndarray, labels: np.ndarray, clean: np.ndarray, noisy: np.ndarray, seed: int
    ) -> None:
        self.guard, self.images, self.labels, self.seed = guard, images, labels, seed
        guard.joint.reseed(seed)
        self.right = guard.look(images)[0] == labels
        self.negatives = {"clean": self._scores(clean), "noisy": self._scores(harmless(guard, clean, noisy))}
        # A p-value needs no calibration. The half step keeps 0.05 itself on the ringing side.
        self.threshold = -FALSE_ALARMS - 1e-9 if guard.of_sets else guard.threshold

    def _scores(self, images: np.ndarray) -> np.ndarray:
        if len(images) < 1 + bool(self.guard.of_sets):
            return np.empty(0)
        return -self.guard.of_sets(images, self.seed) if self.guard.of_sets else self.guard.look(images)[1]

    def rings(self, scores: np.ndarray) -> float | None:
        return None if self.threshold is None or not len(scores) else 100 * float(np.mean(scores > self.threshold))

    def judge(self, changed: np.ndarray) -> Outcome:
        labels, scores = self.guard.look(changed)
        fooled = self.right & (labels != self.labels)
        if self.guard.of_sets:  # the images get through together, if most of their sets do
            scores = self._scores(changed[fooled])
            evaded = fooled & ((self.rings(scores) or 0) < 50)
        else:
            evaded, scores = fooled & (scores <= (np.inf if self.threshold is None else self.threshold)), scores[fooled]
        return Outcome(changed, labels == self.labels, fooled, evaded, scores, distance(changed, self.images, "l2"))

    def row(self, outcome: Outcome, plain: np.ndarray | None = None) -> dict[str, Any]:
        """`plain` is each image's L2 distance under the attack that ignores the guard, or NaN where that failed."""
        attempts, evaded = int(self.right.sum()), outcome.evaded
        row: dict[str, Any] = {
            "n": len(self.labels),
            "accuracy": 100 * float(outcome.correct.mean()),
            "linf_max": float(distance(outcome.images, self.images, "linf").max()),
            "attempts": attempts,
            "positives": int(outcome.fooled.sum()),
            "detection": self.rings(outcome.scores),
            "evaded": int(evaded.sum()),
            "evasion": 100 * int(evaded.sum()) / attempts if attempts else None,
            "median_l2": float(np.median(outcome.l2[evaded])) if evaded.any() else None,
        }
        if plain is not None and (both := evaded & (plain > 0)).any():
            row["extra_l2"] = 100 * float(np.median(outcome.l2[both] / plain[both]) - 1)
        if row["detection"] is not None:
            negatives = np.concatenate(list(self.negatives.values()))
            for name, scores in {"auroc": negatives, "auroc_clean": self.negatives["clean"]}.items():
                row[name] = auroc(outcome.scores, scores)
            cuts = np.quantile(negatives, 1 - RATES, method="higher")
            row["roc"] = " ".join(f"{100 * np.mean(outcome.scores > cut):.1f}" for cut in cuts[:-1]) + " 100"
        return row
