"""The study of Arnab et al. (2018) as jobs: a sweep for each model, and three experiments on transfer."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from tfp_robust import catalog
from tfp_robust.attacks import Threat
from tfp_robust.core.arrays import Array
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import Dataset, to_unit
from tfp_robust.evaluation import craft
from tfp_robust.evaluation import iou as metrics
from tfp_robust.files import digest, write_sheet
from tfp_robust.models import CRF
from tfp_robust.models.segmenters import SCALES
from tfp_robust.runner.jobs import Job, Wanted, by_record
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import Update, store
from tfp_robust.runner.repeat import Repeat, View
from tfp_robust.runner.training import RECIPES
from tfp_robust.studies.segmentation.settings import SegmentationSettings
from tfp_robust.studies.segmentation.sweep import Judge, sweep

RECIPE = 1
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
    spelled = settings.spelled_out()
    decisive = map(spelled.get, ("attack", "epsilons", "test_images", "clean_images", "draws", "gradient_draws"))
    common = [RECIPE, RECIPES, CRF(), SCALES, *decisive]

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for name, kinds in _experiments(settings).items():
            folders = [repeat.model_folder(kind).name for kind in kinds]
            key = digest(common, folders, spelled["defense"] if name == "transformations" else None)
            yield Wanted((name,), kinds, key)

    return by_record(settings, data, progress, wanted, run)


def run(repeat: Repeat, name: str, record: str) -> None:
    experiments = _Experiments(repeat)
    make = partial(experiments.direct, name, record) if name in catalog.SEGMENTERS else getattr(experiments, name)
    store(repeat, name, record, make)


class _Experiments:
    def __init__(self, repeat: Repeat) -> None:
        self.repeat, self.settings = repeat, cast(SegmentationSettings, repeat.settings)
        self.images, self.masks = to_unit(repeat.attacked.pixels), repeat.attacked.labels
        self.threat = Threat(epsilon=catalog.nearest(self.settings.epsilons, catalog.HEADLINE))
        self.transferred = [attack for attack in self.settings.attacks if attack in catalog.ARNAB_ATTACKS]

    def _view(self, kind: str, **variant: Any) -> View:
        draws = self.settings.gradient_draws
        return self.repeat.model(kind).network.predictor(draws=draws, **variant), kind, variant, draws

    def _made(self, attack: str, view: View, threat: Threat) -> Array:
        """Only the sets that other experiments share are kept on disk."""
        if threat == self.threat:
            return self.repeat.crafted(attack, threat, *view, RECIPE, CRF())
        method, seed = self.settings.method(attack), self.repeat.seed("attack", attack)
        return craft(method, view[0], self.images, self.masks, threat, seed=seed).images

    def _judge(self, name: str, predictor: Predictor) -> Judge:
        predictor.reseed(self.repeat.seed("judge", name))
        return Judge(predictor, self.images, self.masks)

    def direct(self, kind: str, record: str, update: Update) -> dict[str, Any]:
        view, scored, judge = self._view(kind), self.repeat.scored, self._judge(kind, self.repeat.predictor(kind))
        attacks = {(attack, kind): partial(self._made, attack, view) for attack in self.settings.attacks}
        if (base := catalog.SEGMENTERS[kind].weights_of) and "apgd" in self.settings.attacks:
            attacks["apgd", base] = partial(self._made, "apgd", self._view(base))  # in case the rest hides gradients
        rows = sweep(judge, attacks, self.settings.epsilons, update)
        whole = Judge(judge.predictor, to_unit(scored.pixels), scored.labels)
        rows.append(whole.row("clean-test", whole.clean) | {"experiment": "direct"})
        shown = self.settings.attacks[-1]
        self._sheet(record, judge.predictor, self._made(shown, view, self.threat)[:SHOWN])
        ious = [None if np.isnan(iou) else iou for iou in metrics.class_iou(whole.clean.counts.sum(axis=0)).tolist()]
        panel = {"attack": shown, "epsilon": self.threat.epsilon, "frames": min(SHOWN, len(self.masks))}
        about = {"model": kind, "folder": self.repeat.model_folder(kind).name, "class_iou": ious, "panel": panel}
        return about | {"rows": [{"model": kind} | row for row in rows]}

    def _sheet(self, record: str, predictor: Predictor, attacked: np.ndarray) -> None:
        """Strips of frames: as they are; their true, predicted and attacked labels plus one; and both entropies."""
        images, classes = self.images[:SHOWN], len(self.repeat.data.classes)
        before, after = (predictor.predict(frames, "label", "entropy") for frames in (images, attacked))
        labels = np.stack([self.masks[:SHOWN], before["label"], after["label"]], axis=-1) + 1
        entropies = np.stack([before["entropy"], after["entropy"], after["entropy"]], axis=-1) / np.log(classes)
        write_sheet(self.settings.report_folder / record, [images, labels / 255, entropies])

    def _cross(self, experiment: str, sides: dict[str, tuple[View, Predictor]], update: Update) -> dict[str, Any]:
        """Each side's attacks, made on its view, are judged by every side's predictor."""
        judges, rows = {name: self._judge(name, predictor) for name, (_, predictor) in sides.items()}, []
        rows += [{"model": name} | judge.row("clean", judge.clean) for name, judge in judges.items()]
        for done, (source, (view, _)) in enumerate(sides.items(), 1):
            for attack in self.settings.attacks if experiment == "transformations" else self.transferred:
                made = self._made(attack, view, self.threat)
                for name, judge in judges.items():
                    rows.append({"model": name} | judge.row(attack, judge.look(made), self.threat.epsilon, source))
            update(done / len(sides))
        return {"rows": [row | {"experiment": experiment} for row in rows]}

    def architectures(self, update: Update) -> dict[str, Any]:
        sides = {kind: (self._view(kind), self.repeat.predictor(kind)) for kind in self.settings.models}
        return self._cross("architectures", sides, update)

    def scales(self, update: Update) -> dict[str, Any]:
        views = {f"deeplab@{scale:.0%}": self._view("deeplab", scales=(scale,)) for scale in SCALES}
        views["deeplab"] = self._view("deeplab")
        return self._cross("scales", {name: (view, view[0]) for name, view in views.items()}, update)

    def transformations(self, update: Update) -> dict[str, Any]:
        """An attack made on a defended side averages its gradient over the transformation."""
        (kind,), settings = _experiments(self.settings)["transformations"], self.settings
        once = self.repeat.model(kind).predictor(draws=1)
        sides = {kind: (self._view(kind), self.repeat.predictor(kind))}
        for name in settings.defenses:
            defense = settings.method(name)
            attacked, deployed = (once, once) if defense.random else (sides[kind][0][0], sides[kind][1])
            view = defense(attacked, draws=settings.gradient_draws), kind, name, defense, settings.gradient_draws
            sides[f"{kind}+{name}"] = view, defense(deployed, draws=settings.draws)
        return self._cross("transformations", sides, update)
