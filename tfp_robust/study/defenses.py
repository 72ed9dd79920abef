"""The comparison of defenses as jobs: one for each defended model, which meets three attackers."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from tfp_robust import catalog
from tfp_robust.auditing import examination
from tfp_robust.data import Dataset
from tfp_robust.errors import InputError
from tfp_robust.files import digest
from tfp_robust.options import items, names, options
from tfp_robust.study.audits import DirectSettings
from tfp_robust.study.defense_trial import RECIPE, Trial
from tfp_robust.study.jobs import Job, Wanted, by_record
from tfp_robust.study.presets import Table, defense_defaults
from tfp_robust.study.progress import Progress
from tfp_robust.study.records import store
from tfp_robust.study.repeat import RECIPES, Repeat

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


def study(settings: DefenseSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    if catalog.CONTROL in settings.kinds:
        raise InputError(f"{catalog.CONTROL} is the black-box attacker's own model, so it cannot be judged here")
    spelled = settings.spelled_out()
    decisive = map(spelled.get, ("attack", "attacks", "test_images", "clean_images"))
    common = [RECIPE, examination.RECIPE, RECIPES, *decisive]

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for name in settings.subjects:
            subject = catalog.subject(name)
            folders = [repeat.model_folder(kind).name for kind in (subject.kind, catalog.CONTROL)]
            key = digest(common, folders, settings.plan(repeat, subject.kind), spelled["defense"].get(subject.defense))
            yield Wanted((name,), (catalog.CONTROL, subject.kind), key)

    return by_record(settings, data, progress, wanted, judge)


def judge(repeat: Repeat, name: str, record: str) -> None:
    store(repeat, name, record, lambda update: Trial(repeat, name).run(update))
