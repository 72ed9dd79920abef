"""The settings of the study of defenses."""

from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from tfp_robust import catalog
from tfp_robust.core.options import items, names, options
from tfp_robust.runner.presets import Table, defense_defaults
from tfp_robust.runner.settings import DirectSettings

MODELS = ("bnn-flipout", "fbnn-bbb", "resnet", "color-ensemble", "cnn-adv", "resnet-adv", "color-ensemble-adv")
DEFENDED = (*(f"cnn+{name}" for name in catalog.DEFENSES), "bnn-flipout+resize-pad")
ATTACKS = ("fgsm", "bim", "cw", "deepfool", "rand-fgsm", "jsma")


def _defended(value: object) -> list[str]:
    """`MODEL+DEFENSE`, where the model is the CNN unless one is named."""
    chosen = [name for item in items(value) if item != "none" for name in (DEFENDED if item == "all" else [item])]
    pairs = {(model or catalog.SOURCE, defense) for model, _, defense in (name.rpartition("+") for name in chosen)}
    for pair in sorted(pairs):
        for name, known in zip(pair, (list(catalog.MODELS), list(catalog.DEFENSES)), strict=True):
            if name not in known:
                raise ValueError(f"{name!r} is none of {', '.join(known)}")
    return [f"{m}+{d}" for m in catalog.MODELS for d in catalog.DEFENSES if (m, d) in pairs]


@options
class DefenseSettings(DirectSettings):
    models: Annotated[tuple[str, ...], names(catalog.MODELS, catalog.SOURCE, every=MODELS)] = (catalog.SOURCE, *MODELS)
    defenses: Annotated[tuple[str, ...], BeforeValidator(_defended)] = DEFENDED
    attacks: Annotated[tuple[str, ...], names(catalog.ATTACKS, every=ATTACKS)] = ATTACKS
    ablations: Annotated[tuple[str, ...], names(catalog.ABLATIONS)] = tuple(catalog.ABLATIONS)
    defense: dict[str, Table] = field(default_factory=dict)

    pipeline: ClassVar[str] = "defenses"
    unused: ClassVar[tuple[str, ...]] = ("perturbations", "perturbation", "l2_epsilons")

    @classmethod
    def defaults(cls, dataset: str, preset: str, given: Table) -> Table:
        return defense_defaults(dataset, preset)

    @property
    def subjects(self) -> list[str]:
        """What is judged. A model that is defended is also judged bare."""
        bare = {*self.models, *(name.partition("+")[0] for name in self.defenses)}
        ablated = self.ablations if catalog.COLOR_ENSEMBLE in bare else ()
        return [*(kind for kind in catalog.MODELS if kind in bare), *self.defenses, *ablated]

    @property
    def kinds(self) -> list[str]:
        return [catalog.subject(name).kind for name in self.subjects]

    @property
    def methods(self) -> dict[str, Sequence[str]]:
        defenses = [name.partition("+")[2] for name in self.defenses]
        return {"attack": [*catalog.TRANSFERRED, *self.attacks], "defense": defenses}
