"""How a model does on the validation images, and whether that is good enough to call it hardened."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_robust.core.accuracy import balanced_accuracy
from tfp_robust.core.arrays import Array, Lazy, by_batch
from tfp_robust.core.noise import noisy
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat
from tfp_robust.data import Split
from tfp_robust.evaluation import evaluate
from tfp_robust.runner.own_model import Reader
from tfp_robust.studies.harden.examples import Examples
from tfp_robust.studies.harden.settings import NOISE, HardenSettings

CLEAN_IMAGES, ATTACKED_IMAGES = 2000, 200
PLAN = Plan(steps=20, queries=50, gradient_draws=5)
"""The audit's suite, shortened."""

LEAST_SKILL = 0.2
"""The share of the way from guessing to no errors that a model must come, as in the audit's check."""

KEPT_SKILL = 0.5
"""The share of its skill on clean images that a fine-tuned model must keep."""

OVERFIT_GAP = 20.0
"""Points by which accuracy under the attack of training must exceed the worst case, besides being thrice as high.

On few images the gap must also be `STANDARD_ERRORS` wide.
"""

STANDARD_ERRORS = 3

LEAST_WORST_CASE = 5.0


def with_noise(images: Array, sigma: float, seed: int) -> Array:
    """One noisy copy of each image, made when it is read."""

    def read(rows: np.ndarray) -> np.ndarray:
        return noisy(images[rows], sigma, tf.constant([seed, rows[0] if len(rows) else 0], tf.int64)).numpy()

    return Lazy(read, len(images))


class Fault(NamedTuple):
    """Why a model is not hardened."""

    kind: str  # "collapsed", "overfitted", "weak" or "no better"
    evidence: str


@dataclass(frozen=True)
class Scores:
    """Balanced accuracies in per cent. The keys are the entries of `against`."""

    clean: float
    worst: dict[str, float]  # under the suite, or under noise
    own: dict[str, float]  # under the attack of training, for the Lp threats

    @property
    def robust(self) -> float:
        """The mean over the threats, or without any the clean accuracy."""
        return float(np.mean(list(self.worst.values()) or self.clean))

    @property
    def overall(self) -> float:
        """What the epoch is chosen by."""
        return (self.clean + self.robust) / 2


class Validation:
    """The images of the validation split, and the threats that a model meets on them."""

    def __init__(self, split: Split, read: Reader, settings: HardenSettings, seed: int) -> None:
        shuffled = split.sample(None, seed)
        turn = pd.Series(shuffled.labels).groupby(shuffled.labels).cumcount().to_numpy()
        chosen = shuffled.take(np.argsort(turn, kind="stable")[: min(CLEAN_IMAGES, read.most)])  # classes take turns
        self.images, self.labels, self._settings, self._seed = np.asarray(read(chosen)), chosen.labels, settings, seed
        self.attacked = min(ATTACKED_IMAGES, len(self.labels))
        self._chance = 100 / max(len(set(self.labels)), 2)

    @property
    def error(self) -> float:
        """The most that the standard error of a balanced accuracy under attack can be, in points."""
        counts = np.unique(self.labels[: self.attacked], return_counts=True)[1]
        return 50 * float(np.sqrt(np.sum(1 / counts))) / len(counts)

    def scores(self, model: Predictor, examples: Examples | None = None) -> Scores:
        """Those of the model as it is now. The `examples` of its training give `Scores.own`."""
        deployed, sigma = model.with_draws(PLAN.draws), self._settings.sigma
        deployed.reseed(self._seed)

        def accuracy(images: Array) -> float:
            labels = self.labels[: len(images)]
            return balanced_accuracy(deployed.predict(images, "label")["label"] == labels, labels)

        images, labels, own = self.images[: self.attacked], self.labels[: self.attacked], {}
        worst = {NOISE: accuracy(with_noise(self.images, sigma, self._seed))} if sigma else {}
        threats = {str(named): Threat.parse(str(named)) for named in self._settings.threats}
        outcomes = evaluate(model, images, labels, threats.values(), plan=PLAN, seed=self._seed)
        for name, threat in threats.items():
            worst[name] = balanced_accuracy(outcomes.worst(threat).correct, labels)
            if examples and not threat.physical:
                own[name] = accuracy(by_batch(partial(examples.at_budget, threat), images, labels))
        return Scores(accuracy(self.images), worst, own)

    def fault(self, found: Scores, before: Scores | None) -> Fault | None:
        """What is wrong with a model that has these scores, if anything. `before` are those that it started with."""
        # A model for smoothing never sees a clean image, in training or in use.
        usual = found.worst[NOISE] if set(found.worst) == {NOISE} else found.clean
        least = self._chance + LEAST_SKILL * (100 - self._chance)
        if before and set(found.worst) != {NOISE}:
            least = max(least, self._chance + KEPT_SKILL * (before.clean - self._chance))
        if usual < least:
            return Fault("collapsed", f"it collapsed to {usual:.0f} % right, where guessing gets {self._chance:.0f} %")
        for name, own in found.own.items():
            worst = found.worst[name]
            if own > 3 * worst and own - worst > max(OVERFIT_GAP, STANDARD_ERRORS * self.error):
                evidence = f"{own:.0f} % right under that attack at {name}, and {worst:.0f} % in the worst case"
                return Fault("overfitted", f"it overfitted to its own attack, with {evidence}")
        for name, worst in found.worst.items():
            if worst < LEAST_WORST_CASE:
                return Fault("weak", f"it is only {worst:.0f} % right under {name}")
        if before and found.worst and found.robust <= before.robust:
            evidence = f"it is {found.robust:.0f} % right under threat, and was {before.robust:.0f} % before"
            return Fault("no better", evidence)
        return None
