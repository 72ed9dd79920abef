"""How a guard fares against a set of attacked images, from the judge's rows. Rates are in per cent."""

from typing import Any

import numpy as np
import pandas as pd

from tfp_robust.core.alarm import FALSE_ALARMS
from tfp_robust.detectors import Guard
from tfp_robust.evaluation import Outcomes
from tfp_robust.evaluation.metrics import alarm_rates, auroc

RATES = np.linspace(0, 1, 101)
"""The false alarm rates at which a ROC curve is kept."""


def harmless(guard: Guard, clean: np.ndarray, noisy: np.ndarray) -> np.ndarray:
    """The `noisy` copies that keep their clean image's predicted class."""
    return noisy[guard.predict(noisy)["label"] == guard.predict(clean)["label"]]


class Detection:
    """Positives are successful attacks on rightly classified images. Negatives are clean and harmless noisy ones."""

    def __init__(self, guard: Guard, outcomes: Outcomes, clean: np.ndarray, noisy: np.ndarray, seed: int) -> None:
        self.guard, self.outcomes, self.seed, self.right = guard, outcomes, seed, outcomes.clean.correct.to_numpy()
        self.negatives = {"clean": self._scores(clean), "noisy": self._scores(harmless(guard, clean, noisy))}
        # A p-value needs no calibration. The half step keeps 0.05 itself on the ringing side.
        self.threshold = -FALSE_ALARMS - 1e-9 if guard.of_sets else guard.threshold

    def _scores(self, images: np.ndarray) -> np.ndarray:
        if len(images) < (2 if self.guard.of_sets else 1):
            return np.empty(0)
        return -self.guard.of_sets(images, self.seed) if self.guard.of_sets else self.guard.predict(images)["score"]

    def rings(self, scores: np.ndarray) -> float | None:
        """The share of these scores above the threshold."""
        return None if self.threshold is None or not len(scores) else 100 * float(np.mean(scores > self.threshold))

    def judge(self, changed: np.ndarray) -> pd.DataFrame:
        """The judge's rows, with whether each image `fooled` the model, and whether it also `evaded` the alarm."""
        rows = self.outcomes.judge(changed)
        fooled = self.right & ~rows.correct.to_numpy()
        if self.guard.of_sets:  # the images get through together, if most of their sets do
            quiet = (self.rings(self._scores(changed[fooled])) or 0) < 50
        else:
            quiet = self.threshold is None or rows.score <= self.threshold
        return rows.assign(fooled=fooled, evaded=fooled & quiet)

    def row(self, changed: np.ndarray, rows: pd.DataFrame, plain: np.ndarray | None = None) -> dict[str, Any]:
        """`plain` is each image's L2 distance under the attack that ignores the guard, or NaN where that failed."""
        attempts, evaded = int(self.right.sum()), rows.evaded.to_numpy()
        row: dict[str, Any] = {
            "n": len(rows),
            "accuracy": 100 * float(rows.correct.mean()),
            "linf_max": float(rows.linf.max()),
            "attempts": attempts,
            "positives": int(rows.fooled.sum()),
            "detection": None,
            "evaded": int(evaded.sum()),
            "evasion": 100 * int(evaded.sum()) / attempts if attempts else None,
            "median_l2": float(rows.l2[evaded].median()) if evaded.any() else None,
        }
        if plain is not None and (both := evaded & (plain > 0)).any():
            row["extra_l2"] = 100 * float(np.median(rows.l2[both] / plain[both]) - 1)
        scores = self._scores(changed[rows.fooled]) if self.guard.of_sets else rows.score[rows.fooled].to_numpy()
        if self.threshold is not None and len(scores):
            negatives = np.concatenate(list(self.negatives.values()))
            rates, cuts = (
                alarm_rates(scores, negatives, self.threshold, attempts),
                np.quantile(negatives, 1 - RATES, method="higher"),
            )
            row |= {name: rates[name] for name in ("detection", "auroc")}
            row["auroc_clean"] = auroc(scores, self.negatives["clean"])
            row["roc"] = " ".join(f"{100 * np.mean(scores > cut):.1f}" for cut in cuts[:-1]) + " 100"
        return row
