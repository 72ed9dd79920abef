"""The results of the study of posteriors: one record for each model and repeat, as DataFrames and as estimates."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.alarm import FALSE_ALARMS
from tfp_robust.report import intervals
from tfp_robust.report.examined import COLUMNS, Examined
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.results import select
from tfp_robust.studies.posteriors.compared import references

FEW_ERRORS = 10
"""An alarm is not judged on fewer errors than this."""

MOST_FALSE_ALARMS = 2 * 100 * FALSE_ALARMS
"""In per cent of the clean test images. An alarm that rings more often would win by that alone, so it is left out."""


def mean_estimate(repeats: Sequence[np.ndarray], overlap: float) -> Estimate:
    """The mean of a number for each image of each repeat, with an interval as in `report.intervals`."""
    pooled = np.concatenate(repeats)
    half = intervals.Z * np.sqrt(pooled.var() / max(len(pooled) - 1, 1) * (1 + (len(repeats) - 1) * overlap))
    means = [float(values.mean()) for values in repeats]
    return intervals.widened(means, pooled.mean() - half, pooled.mean() + half, (-np.inf, np.inf))


def length(agreement: float, draws: float) -> float:
    """That of the mean gradient of so many `draws`, as a share of one draw's."""
    return float(np.sqrt(np.clip(agreement + (1 - agreement) / draws, 0, 1)))


class Posteriors(Examined):
    """Accuracy under attack, the diagnostics of each posterior, its gradients, its alarms and its calibration."""

    columns: ClassVar[tuple[str, ...]] = (*COLUMNS, "draws", "score")

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """A row for each model and repeat. Only Markov chains have an R-hat."""
        found = self.frame("diagnostics")
        return found.reindex(columns=list(dict.fromkeys([*found, "r_hat", "ess"])))

    @cached_property
    def alarm(self) -> pd.DataFrame:
        """A row for each model, repeat and score, against an attacker who knows that alarm."""
        return self.frame("alarm")

    @cached_property
    def perturbed(self) -> pd.DataFrame:
        """Accuracy and calibration for each model, repeat and perturbation."""
        return self.frame("perturbed")

    @cached_property
    def gradients(self) -> pd.DataFrame:
        """A row for each model with several draws, repeat and gradient, with the draws' mean agreement."""
        found = self.frame("agreement")
        return found.assign(agreement=found["values"].map(np.mean)).drop(columns="values")

    @property
    def small(self) -> float:
        """The budget at which undefended models still differ."""
        return self.budgets(catalog.SMALL)[0]

    @property
    def headline(self) -> float:
        """The customary budget."""
        return self.budgets(catalog.HEADLINE)[0]

    @property
    def posteriors(self) -> list[str]:
        """The models that are Bayesian."""
        return [kind for kind, model in self.models.items() if model.bayesian]

    @property
    def counted(self) -> list[str]:
        """The posteriors that can support a claim: neither they nor their references failed a check in any repeat."""
        return [kind for kind in self.posteriors if not self.distrusted & {kind, *references(kind)}]

    @property
    def unconverged(self) -> list[str]:
        """The Markov chains that failed to converge in some repeat."""
        return list(select(self.failures, check="Convergence").model.unique())

    def paired(self, first: Mapping[str, Any], second: Mapping[str, Any]) -> Estimate:
        """The gain of the rows with the column values `first` over those with `second`, in points."""
        return intervals.gain(self._correct(**first), self._correct(**second), self.overlap)

    def over_point(self, kind: str, condition: str, epsilon: float | None = None) -> Estimate:
        """The gain of the model `kind` over its point estimate, in points."""
        return self.gain(kind, condition, epsilon, references(kind).point)

    def over_ensemble(self, kind: str, condition: str, epsilon: float | None = None) -> Estimate:
        """The same over its ensemble."""
        return self.gain(kind, condition, epsilon, references(kind).ensemble)

    def attack_gain(self, kind: str, attack: str) -> Estimate:
        """The gain over the point estimate under "fgsm" or "pgd", with the fewest draws that were tried."""
        case = {"condition": attack, "epsilon": self.headline, "draws": min(self.settings["attack_draws"])}
        return self.paired({"model": kind, **case}, {"model": references(kind).point, **case})

    def held_out_gain(self, kind: str, epsilon: float) -> Estimate:
        """The accuracy of HMC on samples that the attacker did not have, less its point estimate's worst case."""
        own = {"model": kind, "condition": "held-out", "epsilon": epsilon}
        return self.paired(own, own | {"model": references(kind).point, "condition": "worst-case"})

    def agreement(self, kind: str, gradient: str) -> tuple[Estimate, int]:
        """How far the draws' gradients of the "loss" or the "margin" agree, and the number of draws."""
        rows = select(self.frame("agreement"), model=kind, gradient=gradient)
        return mean_estimate(list(map(np.array, rows["values"])), self.overlap), int(rows.draws.iloc[0])

    def shrunk(self, kind: str, gradient: str, draws: float | None = None) -> Estimate:
        """The length of the mean gradient of so many `draws`, by default the model's own, as a share of one's."""
        agreement, own = self.agreement(kind, gradient)
        return Estimate(*(length(value, draws or own) for value in agreement))

    def caught(self, kind: str, score: str) -> Estimate | None:
        """The per cent of the errors that the alarm catches, or None if the attack caused too few."""
        rows = select(self.alarm, model=kind, score=score).query("positives > 0")
        if rows.positives.sum() < FEW_ERRORS:
            return None
        return intervals.share(rows.detection.to_numpy(), rows.positives.to_numpy(), self.overlap)

    def best_alarm(self, kind: str) -> str | None:
        """The score that lets the fewest errors pass unnoticed, or None if all have too many false alarms."""
        false_alarms = select(self.alarm, model=kind).groupby("score").false_alarms.mean()
        kept = self.where(model=kind, condition="guarded").groupby("score", sort=False).accuracy.mean()
        kept = kept[false_alarms[kept.index] <= MOST_FALSE_ALARMS]
        return str(kept.idxmax()) if len(kept) else None

    def best_caught(self, kind: str) -> Estimate | None:
        """What the `best_alarm` has `caught`."""
        return self.caught(kind, score) if (score := self.best_alarm(kind)) else None

    def alarm_gain(self, kind: str) -> Estimate | None:
        """The gain of the `best_alarm` over the point estimate's, in images that are never wrong unnoticed."""
        own, other = (
            {"model": model, "score": self.best_alarm(model), "condition": "guarded", "epsilon": self.headline}
            for model in (kind, references(kind).point)
        )
        return self.paired(own, other) if own["score"] and other["score"] else None

    def perturbed_change(self, kind: str, measure: str, other: str) -> Estimate:
        """The model's "nll" or "ece" under the perturbations, less that of `other`. Below zero is better."""
        rows = select(self.frame("perturbed_images"), measure=measure)
        own, theirs = (select(rows, model=model)["values"] for model in (kind, other))
        return mean_estimate([np.subtract(*pair) for pair in zip(own, theirs, strict=True)], self.overlap)
