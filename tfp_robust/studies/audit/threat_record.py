"""Gathers what patches, targets, shadows and corruptions add to a model's record."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust.core.arrays import Array
from tfp_robust.core.goals import UnderAlarm
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation import Outcomes, evaluate
from tfp_robust.evaluation.judging import Store
from tfp_robust.evaluation.metrics import alarm_rates
from tfp_robust.files import derive_seed
from tfp_robust.runner.rows import accuracy_row
from tfp_robust.studies.audit.threat_pictures import PICTURED

Labelled = tuple[Array, np.ndarray]
"""Images and their labels."""

ABOUT_THE_MODEL = ("accuracy", "softmax", "randomness", "batch", "gradients", "responds")
"""The checks that the audit has made already, and that no threat changes."""

PARTS_APART = 1_000_000
"""Each evaluation of a record numbers its stored parts from another multiple of this."""


@dataclass
class ThreatRecord:
    """Judges one model under further threats. Each has an `evaluate` of its own, so that none alters another's figure.

    Args:
        name: the model's.
        model, plan, store: as for `evaluate`.
        alarms: each score's alarm, with that score on clean images.
        files: whether every broken image is saved.
    """

    name: str
    model: Predictor
    plan: Plan
    store: Store
    alarms: Sequence[tuple[UnderAlarm, np.ndarray]]
    files: bool
    tables: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))  # to add to the record's
    columns: dict[str, list[Any]] = field(default_factory=dict)  # to add to its `images`
    progress: Callable[[float], None] = field(init=False)  # is told the share of an evaluation that is done
    _evaluations: int = 0

    def evaluate(self, images: Array, labels: np.ndarray, threats: list[Threat], prefix: str = "") -> Outcomes:
        """Attack and judge, and add the checks on these attacks. Those on targets have a `prefix` to their names."""
        self._evaluations += 1
        outcomes = evaluate(
            self.model,
            images,
            labels,
            threats,
            plan=self.plan,
            keep=threats,
            keep_first=None if self.files and not prefix else PICTURED,
            seed=derive_seed(self.plan.seed, prefix, threats[0].norm),
            store=lambda number, make: self.store(self._evaluations * PARTS_APART + number, make),
            progress=self.progress,
        )
        new = (each for each in outcomes.checks if each["check"] not in ABOUT_THE_MODEL)
        self.tables["checks"] += [each | {"check": prefix + each["check"]} for each in new]
        return outcomes

    def add_row(self, condition: str, threat: Threat, rows: pd.DataFrame, images: Any) -> None:
        """The accuracy over the `images` that the `rows` are of. An image is correct only if all its rows are."""
        each = rows.groupby(np.asarray(images)).agg({"correct": "all", "linf": "max", "l2": "max"})
        self.tables["rows"].append(accuracy_row(condition, each, threat, self.name))

    def add_alarm(self, condition: str, threat: Threat, tried: pd.DataFrame) -> None:
        """Each alarm's rates, from the rows of the attempts that had not succeeded on the clean image."""
        for goal, harmless in self.alarms:
            rates = alarm_rates(tried[goal.score][~tried.correct].to_numpy(), harmless, goal.threshold, len(tried))
            self.tables["alarm"].append(
                {"condition": condition, "epsilon": threat.epsilon, "score": goal.score, **rates}
            )
