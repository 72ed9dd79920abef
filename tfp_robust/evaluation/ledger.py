"""Every candidate that any attack hands in, with the draws that choose kept apart from the draws that judge."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from tfp_robust.attacks import Threat
from tfp_robust.attacks.objectives import margin
from tfp_robust.catalog import SCORES
from tfp_robust.core.arrays import Array, take
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import distance


class Ledger:
    """A candidate is shown to the deployed `predictor` twice. Columns that start with `seen_` come from the first
    look and may steer an attack or a choice. The others come from the second, and are only ever counted.

    The images themselves are not kept, so memory does not grow with the attacks.
    """

    def __init__(self, predictor: Predictor, images: Array, labels: np.ndarray) -> None:
        self.predictor, self.images, self.labels = predictor, images, labels
        self._parts: list[pd.DataFrame] = []
        self.clean = self.enter("clean", None, images, Threat(epsilon=0.0))

    def judge(self, rows: np.ndarray, changed: Array) -> pd.DataFrame:
        """One look at changed copies of the images in `rows`, which is not kept."""
        outputs = self.predictor.predict(changed)
        return pd.DataFrame(
            {
                "image": rows,
                **{norm: distance(changed, take(self.images, rows), norm) for norm in ("linf", "l2")},
                **{name: outputs[name] for name in ("label", *SCORES)},
                "correct": outputs["label"] == self.labels[rows],
                "margin": margin(outputs["log_probabilities"], self.labels[rows]).numpy(),
            }
        )

    def enter(self, attack: str, rows: np.ndarray | None, candidates: Array, threat: Threat) -> pd.DataFrame:
        """Candidates for the images in `rows`, or for all."""
        rows = np.arange(len(self.labels)) if rows is None else rows
        threat.check(candidates, take(self.images, rows))
        seen = self.judge(rows, candidates)
        judged = self.judge(rows, candidates) if self.predictor.varies(self.images) else seen
        entries = judged.join(seen[["correct", "margin", *SCORES]].add_prefix("seen_")).assign(attack=attack)
        self._parts.append(entries)
        return entries

    @property
    def entries(self) -> pd.DataFrame:
        if len(self._parts) > 1:
            self._parts = [pd.concat(self._parts, ignore_index=True)]
        return self._parts[0]

    def worst(self, threat: Threat, attacks: Collection[str] | None = None, by: str = "seen_margin") -> pd.DataFrame:
        """For each image in order, the entry within `threat` that looked worst: wrong, and then lowest `by`.

        The clean image always competes, and so does a candidate made under another threat if it lies within this one.
        """
        entries = self.entries[threat.allows(self.entries[threat.norm])]
        if attacks is not None:
            entries = entries[entries.attack.isin(["clean", *attacks])]
        return entries.sort_values(["image", "seen_correct", by], kind="stable").drop_duplicates("image")

    def standing(self, ladder: Sequence[Threat], attacks: Collection[str] | None = None) -> np.ndarray:
        """For each image, the highest rung at which nothing has looked like a success yet, or -1."""
        return np.sum([self.worst(threat, attacks).seen_correct for threat in ladder], axis=0) - 1
