"""The results of the comparison of defenses."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import pandas as pd

from tfp_robust import catalog
from tfp_robust.report.examined import COLUMNS, Examined
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.stored import Label
from tfp_robust.studies.defenses.subjects import ABLATIONS, subject_of

GROUPS = BARE, DEFENDED, COLOUR, TRAINED = ("No defense", "Input defense", "Colour ensemble", "Adv. trained")
ALIVE = 20
"""A budget tells defenses apart if the undefended CNN keeps this many per cent."""

ATTACKERS = {
    "black-box": ("transfer", "Black-box"),
    "grey-box": ("transfer", "Unknowing"),
    "white-box": ("worst-case", "Knowing"),
}
"""For each level of knowledge, its strongest condition and its heading."""


class Defenses(Examined):
    """Each defended model's accuracy under attackers who know more and more of it."""

    columns: ClassVar[tuple[str, ...]] = (
        *(column for column in COLUMNS if column not in ("norm", "strength")),
        *("knowledge", "relative_l2", "source_accuracy"),
    )

    def _described(self, name: str) -> Label:
        subject = subject_of(name)
        model, plain = self.label(subject.kind), subject.kind.removesuffix(catalog.ADVERSARIAL)
        label = "CNN" if plain == catalog.SOURCE else self.label(plain).name
        group = COLOUR if plain == catalog.COLOR_ENSEMBLE else BARE
        if subject.defense:
            group, label = DEFENDED, f"{label} + {self.label(subject.defense).label}"
        if subject.variant:
            label += f", {ABLATIONS[name][0]}"
        return replace(model, group=TRAINED if model.adversarial else group, label=label)

    @cached_property
    def models(self) -> dict[str, Label]:
        """Each model with its defense, in the order of `GROUPS`."""
        found = {record["model"]: self._described(record["model"]) for record in self.records}
        return dict(sorted(found.items(), key=lambda item: GROUPS.index(item[1].group)))

    def strongest(self, knowledge: str, epsilon: float) -> pd.DataFrame:
        """The rows of the strongest attacker with that knowledge."""
        return self.where(condition=ATTACKERS[knowledge][0], knowledge=knowledge, epsilon=epsilon)

    def under(self, model: str, knowledge: str, epsilon: float) -> Estimate:
        """The accuracy under the strongest attacker with that knowledge."""
        return self.accuracy(model, ATTACKERS[knowledge][0], epsilon, knowledge=knowledge)

    def reference(self, model: str) -> str:
        """What a gain is measured from: the same model with no defense or with no step left out, or else the CNN."""
        kind = subject_of(model).kind
        return catalog.SOURCE if kind == model else kind

    def gain_under(self, model: str, knowledge: str, epsilon: float) -> Estimate:
        """The gain over the `reference` under the strongest attacker with that knowledge."""
        return self.gain(model, ATTACKERS[knowledge][0], epsilon, self.reference(model), knowledge=knowledge)

    @cached_property
    def shown(self) -> list[float]:
        """The largest budget at which the CNN is still `ALIVE`, and the customary one or else the largest."""
        epsilons = self.settings["epsilons"]
        small = max([epsilons[0], *(e for e in epsilons if self.under(catalog.SOURCE, "white-box", e).value >= ALIVE)])
        (usual,) = self.budgets(catalog.HEADLINE)
        return sorted({small, usual if usual > small else epsilons[-1]})
