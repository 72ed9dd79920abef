"""The results of the comparison of defenses."""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from tfp_robust import catalog
from tfp_robust.report.examined import COLUMNS, Examined
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.text import budget

GROUPS = ("No defense", "Input defense", "Colour ensemble", "Adv. trained")
ALIVE = 20
"""A budget tells defenses apart if the undefended CNN keeps this many per cent."""

ATTACKERS = {
    "black-box": ("transfer", "Black-box"),
    "grey-box": ("transfer", "Unknowing"),
    "white-box": ("worst-case", "Knowing"),
}
"""For each level of knowledge, its strongest condition and its heading."""


def _described(name: str) -> catalog.Model:
    subject = catalog.subject(name)
    model = catalog.MODELS[subject.kind]
    plain = subject.kind.removesuffix(catalog.ADVERSARIAL)
    label = "CNN" if plain == catalog.SOURCE else catalog.MODELS[plain].name
    label += f" + {catalog.DEFENSES[subject.defense].label}" if subject.defense else ""
    label += f", {catalog.ABLATIONS[name][0]}" if subject.variant else ""
    group = 3 if model.adversarial else 1 if subject.defense else 2 if plain == catalog.COLOR_ENSEMBLE else 0
    return replace(model, group=GROUPS[group], label=label)


class Defenses(Examined):
    columns: ClassVar[tuple[str, ...]] = (
        *(column for column in COLUMNS if column not in ("norm", "strength")),
        *("knowledge", "relative_l2", "source_accuracy"),
    )

    @cached_property
    def models(self) -> dict[str, catalog.Model]:
        found = {record["model"]: _described(record["model"]) for record in self.records}
        return dict(sorted(found.items(), key=lambda item: GROUPS.index(item[1].group)))

    def under(self, model: str, knowledge: str, epsilon: float) -> Estimate:
        """The accuracy under the strongest attacker with that knowledge."""
        return self.accuracy(model, ATTACKERS[knowledge][0], epsilon, knowledge=knowledge)

    def reference(self, model: str) -> str:
        """What a gain is measured from: the same model with no defense or with no step left out, or else the CNN."""
        kind = catalog.subject(model).kind
        return catalog.SOURCE if kind == model else kind

    def gain_under(self, model: str, knowledge: str, epsilon: float) -> Estimate:
        return self.gain(model, ATTACKERS[knowledge][0], epsilon, self.reference(model), knowledge=knowledge)

    @cached_property
    def shown(self) -> list[float]:
        """The largest budget at which the CNN is still `ALIVE`, and the customary one or else the largest."""
        epsilons = self.settings["epsilons"]
        small = max([epsilons[0], *(e for e in epsilons if self.under(catalog.SOURCE, "white-box", e).value >= ALIVE)])
        (usual,) = self.budgets(catalog.HEADLINE)
        return sorted({small, usual if usual > small else epsilons[-1]})

    def __str__(self) -> str:
        width = max(map(len, self.models)) + 2
        lines = [" " * width + "  Clean" + "".join(f"{f'at {budget(e)}: unknowing':>22}  knowing" for e in self.shown)]
        for name in self.models:
            cells = (
                f"{self.under(name, 'grey-box', e).value:22.1f}{self.under(name, 'white-box', e).value:9.1f}"
                for e in self.shown
            )
            doubt = "  a check failed" * (name in set(self.failures.model))
            lines.append(f"{name:{width}}{self.accuracy(name, 'clean-test').value:7.1f}{''.join(cells)}{doubt}")
        return "\n".join(lines)
