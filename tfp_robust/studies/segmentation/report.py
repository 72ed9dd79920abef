"""The outline of the report on segmentation, with its findings and tables."""

import math
from collections.abc import Iterator

import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report import checks
from tfp_robust.report.by_model import DAGGER_NOTE, averaged, by_model, marked, means
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.intervals import widened
from tfp_robust.report.outline import assemble, audited, for_terminal, opening, set_up
from tfp_robust.report.results import select
from tfp_robust.report.table import Column, Table
from tfp_robust.report.text import at_budget, listed, mean_of, span, with_interval
from tfp_robust.studies.segmentation import figures
from tfp_robust.studies.segmentation.results import Segmentation

MAX_CLASS_COLUMNS = 20


class SegmentationReport(Segmentation):
    """The results of attacks on segmenters. `print` gives a summary, and `write` the whole report."""

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        epsilons, experiments = self.budgets(catalog.SMALL, catalog.HEADLINE), set(self.rows.experiment)
        sections: Outline = {
            "What was audited": [] if self.from_study else audited(self),
            "Findings": [*checks.distrust(self), *_findings(self, epsilons[0]), _worst_case(self)],
            "Attacks": [*(_attacks(self, e) for e in epsilons), *(figures.curves(self, m) for m in figures.MEASURES)],
            "Checks": checks.section(self),
            "Uncertainty": [_uncertainty(self, epsilons[-1])],
        }
        about, frames = listed(list(self.models)), {}
        if self.from_study:
            about, frames = self.title, {"class_iou": self.class_iou}
            defended = [_defended(self)] if "transformations" in experiments else []
            sections["Clean frames"] = [_clean(self), *defended]
            transfers = [figures.transfer(self, name) for name in figures.EXPERIMENTS if name in experiments]
            sections["Transfer and examples" if transfers else "Examples"] = [*transfers, figures.panels(self)]
        sections["Set-up"] = set_up(self, _method(self))
        return assemble(self, f"Segmentation under attack: {about}", sections, **frames)

    def __str__(self) -> str:
        cases = {"clean": self.attacking("clean")}
        cases |= {budget(epsilon): self.attacking("worst-case", epsilon) for epsilon in self.settings["epsilons"]}
        table = pd.DataFrame({case: rows.groupby("model", sort=False).miou.mean() for case, rows in cases.items()})
        table = table.rename(index=lambda name: marked(self, name, name))
        found = for_terminal({f"Worst-case mean IoU (%) on {self.subject()}": table}, checks.distrust(self))
        return found if self.from_study else f"{opening(self)}\n\n{found}"


def _findings(results: Segmentation, epsilon: float) -> Iterator[str]:
    def mious(*conditions: str, at: float | None = epsilon) -> list[float]:
        return [min(results.direct(name, c, at).miou.mean() for c in conditions) for name in results.trusted_models]

    if not results.trusted_models:
        return
    theirs = [attack for attack in results.settings["attacks"] if attack in catalog.ARNAB_ATTACKS]
    yield (
        f"On {results.subject()}, mean IoU is {span(mious('clean', at=None))} with no attack. At ε = {budget(epsilon)} "
        + (f"the best of the attacks of Arnab et al. leaves {span(mious(*theirs))}, and " if theirs else "")
        + f"the worst case over all attacks leaves {span(mious('worst-case'))}."
    )


def _worst_case(results: Segmentation) -> Table:
    columns = [("", "Clean", means(results.attacking("clean"), "miou"))]
    for epsilon in results.settings["epsilons"]:
        columns.append(("L∞ ε", budget(epsilon), means(results.attacking("worst-case", epsilon), "miou")))
    caption = f"Worst-case mean IoU (%) on {results.subject()}: each frame meets its most harmful attack within ε."
    return by_model(results, "worst-case", caption, columns)


def _attacks(results: Segmentation, epsilon: float) -> Table:
    def cell(rows: pd.DataFrame) -> str:
        low, high = 100 * rows.ratio_low.mean(), 100 * rows.ratio_high.mean()
        return with_interval(widened((100 * rows.miou_ratio).tolist(), low, high, (0, math.inf)), ".0f")

    caption = (
        f"Mean IoU in per cent of the clean one, on {results.subject()} at L∞ ε = {budget(epsilon)}. The 95 % "
        "intervals are from resampling the frames, and "
        + ("are widened to Student's over the repeats." if results.repeats > 1 else "do not cover training.")
    )
    columns: list[Column] = [
        ("", label, {kind: cell(rows) for kind, rows in results.attacking(condition, epsilon).groupby("model")})
        for condition, label in results.conditions.items()
    ]
    return by_model(results, at_budget("", epsilon), caption, columns)


def _uncertainty(results: Segmentation, epsilon: float) -> Table:
    attacks, body = results.settings["attacks"], []
    for score in ("entropy", "mutual_information"):
        for kind, model in results.models.items():
            found = [results.direct(kind, "clean"), *(results.direct(kind, attack, epsilon) for attack in attacks)]
            if any(rows[score].notna().any() for rows in found):
                aurocs = [mean_of(rows[f"auroc_{score}"], ".2f") for rows in found]
                body.append([catalog.SCORES[score], marked(results, kind, model.label), *aurocs])
    caption = (
        f"AUROC of a pixel's uncertainty, for wrong pixels against right ones, on {results.subject()}: clean, and at "
        f"ε = {budget(epsilon)}. Below 0.5 the wrong pixels are the more certain. One pixel in 16 is ranked."
    )
    header = ["Score", "", "Clean", *(results.conditions[attack] for attack in attacks)]
    caption = averaged(results, caption)
    return Table("uncertainty", caption + DAGGER_NOTE if results.distrusted else caption, [header], body)


def _clean(results: Segmentation) -> Table:
    classes, rows = results.manifest["data"]["classes"], results.attacking("clean-test")
    columns = [("", "Mean IoU", means(rows, "miou")), ("", "Accuracy", means(rows))]
    plain = all(name.isascii() and name.isprintable() and len(name) <= 16 for name in classes)
    if len(classes) <= MAX_CLASS_COLUMNS:
        for name, (number, ious) in zip(classes, results.class_iou.groupby("class"), strict=True):
            columns.append(("", name if plain else f"#{number}", means(ious, "iou")))
    count = rows.n.iloc[0]
    caption = f"Mean IoU, pixel accuracy and each class's IoU (%) on {count:,} clean test frames of {results.title}."
    if not plain:
        caption += " Classes count from 0, in the order that they were given."
    return by_model(results, "clean", caption, columns)


def _defended(results: Segmentation) -> Table:
    rows = results.where(experiment="transformations")
    attacked, bare = rows.dropna(subset="epsilon"), rows.model.iloc[0]
    columns = [("", "Clean", means(select(rows, condition="clean"), "miou"))]
    for attack, own in attacked.groupby("condition", sort=False):
        columns.append((results.label(str(attack)).label, "Unknowing", means(own[own.source == bare], "miou")))
        columns.append((results.label(str(attack)).label, "Knowing", means(own[own.source == own.model], "miou")))
    stubs = {name: [figures.side_label(results, name)] for name in rows.model}
    caption = (
        f"Mean IoU (%) of the first row's model behind each transformation, on {results.subject()} at ε = "
        f"{budget(attacked.epsilon.iloc[0])}. The knowing attacker averages its gradient over the transformation."
    )
    return Table.of("transformations", averaged(results, caption), "Transformation", stubs, columns)


def _method(results: Segmentation) -> Iterator[str]:
    settings = results.settings
    if results.from_study:
        data = results.manifest["data"]
        yield (
            f"This is the study of Arnab, Miksik and Torr (2018, arXiv:1711.09856) on {results.title}, with "
            f"{len(data['classes'])} classes and a longer side of {settings['image_size']} pixels. Networks are "
            f"trained from nothing on {min(data['images']['train'], settings['train_images'] or 2**31):,} frames for "
            f"{settings['training']['epochs']} epochs. A random model or transformation predicts from "
            f"{settings['draws']} draws, and each gradient averages {settings['gradient_draws']}."
        )
        if "fcn8s-crf" in results.models:
            also = " Its worst case includes APGD made on FCN-8s alone." if "apgd" in settings["attacks"] else ""
            yield f"The CRF has fixed settings, on FCN-8s's weights.{also}"
    elif defenses := settings.get("defenses"):
        yield f"Frames reach the model through {listed(defenses)}. The attacks know this."
    yield (
        "Void pixels count in neither loss nor score. Mean IoU is over the classes that the scored masks hold, with "
        "pixels pooled over the frames. An attack can only overstate robustness: a stronger one may find more."
    )
