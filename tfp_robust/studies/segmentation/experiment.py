"""The study of Arnab et al. (2018) as jobs: a sweep for each model, and three experiments on transfer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from tfp_robust import catalog
from tfp_robust.attacks import Threat
from tfp_robust.core.arrays import Array
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import Dataset, to_unit
from tfp_robust.evaluation import Outcomes, craft, evaluate, iou
from tfp_robust.files import write_sheet
from tfp_robust.models import CRF
from tfp_robust.models.segmenters import SCALES
from tfp_robust.runner.jobs import Job, Wanted, by_record
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import Update, store
from tfp_robust.runner.repeat import Repeat, Source
from tfp_robust.studies.segmentation.settings import SegmentationSettings
from tfp_robust.studies.segmentation.sweep import APGD, iou_row, sweep

RECIPE = 2
"""Raise it by hand when a change to the code changes what this study gives."""

SHOWN = 3


def _experiments(settings: SegmentationSettings) -> dict[str, Sequence[str]]:
    """Each record's subject, with the models that it needs."""
    found: dict[str, Sequence[str]] = {kind: [kind] for kind in settings.models}
    if set(settings.attacks) & set(catalog.ARNAB_ATTACKS):
        found |= {"architectures": settings.models} if len(settings.models) > 1 else {}
        found |= {"scales": ["deeplab"]} if "deeplab" in settings.models else {}
        defended = "residual" if "residual" in settings.models else settings.models[0]
        found |= {"transformations": [defended]} if settings.defenses else {}
    return found


def study(settings: SegmentationSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The names of the records, one for each experiment and repeat, and the jobs for those that are missing."""
    spelled = settings.spelled_out()
    decisive = map(spelled.get, ("attack", "epsilons", "test_images", "clean_images", "draws", "gradient_draws"))
    common = [RECIPE, CRF(), SCALES, *decisive]

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for name, kinds in _experiments(settings).items():
            folders = [repeat.model_folder(kind).name for kind in kinds]
            inputs = common, folders, spelled["defense"] if name == "transformations" else None
            yield Wanted((name,), kinds, inputs)

    return by_record(settings, data, progress, wanted, run)


def run(repeat: Repeat, name: str, record: str) -> None:
    """The job that writes the `record` of a segmenter, or of the experiment called `name`."""
    experiments = _Experiments(repeat)
    make = partial(experiments.direct, name, record) if name in catalog.SEGMENTERS else getattr(experiments, name)
    store(repeat, name, record, make)


class _Experiments:
    def __init__(self, repeat: Repeat) -> None:
        self.repeat, self.settings = repeat, cast(SegmentationSettings, repeat.settings)
        self.images, self.masks = to_unit(repeat.attacked.pixels), repeat.attacked.labels
        self.threat = Threat(epsilon=catalog.nearest(self.settings.epsilons, catalog.HEADLINE))
        self.transferred = [attack for attack in self.settings.attacks if attack in catalog.ARNAB_ATTACKS]

    def _source(self, kind: str, defense: str | None = None, **variant: Any) -> Source:
        return self.repeat.source(kind, self.settings.gradient_draws, defense, **variant)

    def _made(self, attack: str, source: Source, threat: Threat) -> Array:
        """Only the sets that other experiments share are kept on disk."""
        if threat == self.threat:
            return self.repeat.crafted(attack, threat, replace(source, key=(source.key, RECIPE, CRF())))
        method, seed = self.settings.method(attack), self.repeat.seed("attack", attack)
        return craft(method, source.predictor, self.images, self.masks, threat, seed=seed).images

    def direct(self, kind: str, record: str, update: Update) -> dict[str, Any]:
        settings, scored, seed = self.settings, self.repeat.scored, self.repeat.seed("judge", kind)
        effort = {
            "steps": settings.method(APGD).steps,
            "draws": settings.draws,
            "gradient_draws": settings.gradient_draws,
        }
        plan, deployed = Plan(epsilons=settings.epsilons, seed=seed, **effort), self.repeat.predictor(kind)
        transfer = None
        if (base := catalog.SEGMENTERS[kind].weights_of) and APGD in settings.attacks:
            transfer = base, partial(self._made, APGD, self._source(base))  # in case the rest hides gradients
        attacks = {attack: settings.method(attack) for attack in settings.attacks}
        tables = sweep(kind, deployed, self.images, self.masks, attacks, plan, update, transfer)
        whole = evaluate(deployed, to_unit(scored.pixels), scored.labels, seed=seed + 1)
        tables["rows"].append({"model": kind} | iou_row(whole, "clean-test", whole.clean) | {"experiment": "direct"})
        shown = self.settings.attacks[-1]
        self._sheet(record, deployed, self._made(shown, self._source(kind), self.threat)[:SHOWN])
        ious = [None if np.isnan(value) else value for value in iou.class_iou(whole.clean.counts.sum()).tolist()]
        panel = {"attack": shown, "epsilon": self.threat.epsilon, "frames": min(SHOWN, len(self.masks))}
        return tables | {"folder": self.repeat.model_folder(kind).name, "class_iou": ious, "panel": panel}

    def _sheet(self, record: str, predictor: Predictor, attacked: np.ndarray) -> None:
        """Strips of frames: as they are; their true, predicted and attacked labels plus one; and both entropies."""
        images, classes = self.images[:SHOWN], len(self.repeat.data.classes)
        before, after = (predictor.predict(frames, "label", "entropy") for frames in (images, attacked))
        labels = np.stack([self.masks[:SHOWN], before["label"], after["label"]], axis=-1) + 1
        entropies = np.stack([before["entropy"], after["entropy"], after["entropy"]], axis=-1) / np.log(classes)
        write_sheet(self.settings.report_folder / record, [images, labels / 255, entropies])

    def _cross(self, experiment: str, sides: dict[str, dict[str, Any]], update: Update) -> dict[str, Any]:
        """Each side is given by the arguments of a `Source`. Its attacks are judged on every side."""
        judges: dict[str, Outcomes] = {}
        for name, side in sides.items():
            deployed = self.repeat.source(draws=self.settings.draws, **side).predictor
            judges[name] = evaluate(deployed, self.images, self.masks, seed=self.repeat.seed("judge", name))
        rows = [{"model": name} | iou_row(judge, "clean", judge.clean) for name, judge in judges.items()]
        for done, (source, side) in enumerate(sides.items(), 1):
            attacked = self._source(**side)
            for attack in self.settings.attacks if experiment == "transformations" else self.transferred:
                made = self._made(attack, attacked, self.threat)
                for name, judge in judges.items():
                    row = iou_row(judge, attack, judge.judge(made, self.threat), self.threat.epsilon, source)
                    rows.append({"model": name} | row)
            update(done / len(sides))
        return {"rows": [row | {"experiment": experiment} for row in rows]}

    def architectures(self, update: Update) -> dict[str, Any]:
        return self._cross("architectures", {kind: {"kind": kind} for kind in self.settings.models}, update)

    def scales(self, update: Update) -> dict[str, Any]:
        sides = {f"deeplab@{scale:.0%}": {"kind": "deeplab", "scales": (scale,)} for scale in SCALES}
        return self._cross("scales", sides | {"deeplab": {"kind": "deeplab"}}, update)

    def transformations(self, update: Update) -> dict[str, Any]:
        """An attack made on a defended side averages its gradient over the transformation."""
        (kind,) = _experiments(self.settings)["transformations"]
        defended = {f"{kind}+{name}": {"kind": kind, "defense": name} for name in self.settings.defenses}
        return self._cross("transformations", {kind: {"kind": kind}} | defended, update)
