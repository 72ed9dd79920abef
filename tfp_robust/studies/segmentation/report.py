"""The outline of the report on segmentation, with its findings and tables."""

import math
from collections.abc import Callable, Iterator

import pandas as pd

from tfp_robust import catalog
from tfp_robust.report.document import Document, Outline, files, rerun, set_up
from tfp_robust.report.intervals import widened
from tfp_robust.report.table import Table
from tfp_robust.report.text import at_budget, budget, listed, mean_of, span, with_interval
from tfp_robust.report.writing import Report
from tfp_robust.studies.segmentation import figures
from tfp_robust.studies.segmentation.figures import side_label
from tfp_robust.studies.segmentation.results import Segmentation

MAX_CLASS_COLUMNS = 20


def document(results: Segmentation) -> Document:
    from_study, experiments = results.from_study, set(results.rows.experiment)
    epsilons = sorted(
        {catalog.nearest(results.settings["epsilons"], wanted) for wanted in (catalog.SMALL, catalog.HEADLINE)}
    )
    sections: Outline = {
        "Findings": [*_findings(results, epsilons[0]), _worst_case(results)],
        "Attacks": [*(_attacks(results, e) for e in epsilons), *(figures.curves(results, m) for m in figures.MEASURES)],
        "Uncertainty": [_uncertainty(results, epsilons[-1])],
    }
    frames = {"results": results.rows}
    if from_study:
        frames["class_iou"] = results.class_iou
        sections["Clean frames"] = [
            _clean(results),
            *([_defended(results)] if "transformations" in experiments else []),
        ]
        transfers = [figures.transfer(results, name) for name in figures.EXPERIMENTS if name in experiments]
        sections["Transfer and examples" if transfers else "Examples"] = [*transfers, figures.panels(results)]
    sections["Set-up"] = set_up(results.settings, *_method(results))
    footer = [files(frames), *rerun("segmentation", results.settings) * from_study]
    title = f"Segmentation under attack: {results.title if from_study else listed(list(results.models))}"
    return Document(title, sections, frames, footer, results.settings if from_study else None)


def _findings(results: Segmentation, epsilon: float) -> Iterator[str]:
    def mious(*conditions: str, at: float | None = epsilon) -> list[float]:
        return [min(results.direct(name, c, at).miou.mean() for c in conditions) for name in results.models]

    theirs = [attack for attack in results.settings["attacks"] if attack in catalog.ARNAB_ATTACKS]
    yield (
        f"On {results.subject()}, mean IoU is {span(mious('clean', at=None))} with no attack. At ε = {budget(epsilon)} "
        + (f"the best of the attacks of Arnab et al. leaves {span(mious(*theirs))}, and " if theirs else "")
        + f"the worst case over all attacks leaves {span(mious('worst-case'))}."
    )


def _table(
    results: Segmentation, name: str, caption: str, columns: list[tuple[str, str]], cells: Callable[[str], list[str]]
) -> Table:
    body = [[model.label, *cells(kind)] for kind, model in results.models.items()]
    return Table.of(name, caption + results.averaged, "Model", columns, body)


def _worst_case(results: Segmentation) -> Table:
    epsilons = results.settings["epsilons"]

    def cells(kind: str) -> list[str]:
        found = [results.direct(kind, "clean"), *(results.direct(kind, "worst-case", e) for e in epsilons)]
        return [mean_of(rows.miou, ".1f") for rows in found]

    caption = f"Worst-case mean IoU (%) on {results.subject()}: each frame meets its most harmful attack within ε."
    return _table(results, "worst-case", caption, [("", "Clean"), *(("L∞ ε", budget(e)) for e in epsilons)], cells)


def _attacks(results: Segmentation, epsilon: float) -> Table:
    def cell(rows: pd.DataFrame) -> str:
        low, high = 100 * rows.ratio_low.mean(), 100 * rows.ratio_high.mean()
        return with_interval(widened((100 * rows.miou_ratio).tolist(), low, high, (0, math.inf)), ".0f")

    caption = (
        f"Mean IoU in per cent of the clean one, on {results.subject()} at L∞ ε = {budget(epsilon)}. The 95 % "
        "intervals are from resampling the frames, and "
        + ("are widened to Student's over the repeats." if results.repeats > 1 else "do not cover training.")
    )
    return _table(
        results,
        at_budget("", epsilon),
        caption,
        [("", label) for label in results.conditions.values()],
        lambda kind: [cell(results.direct(kind, condition, epsilon)) for condition in results.conditions],
    )


def _uncertainty(results: Segmentation, epsilon: float) -> Table:
    attacks, body = results.settings["attacks"], []
    for score in ("entropy", "mutual_information"):
        for kind, model in results.models.items():
            found = [results.direct(kind, "clean"), *(results.direct(kind, attack, epsilon) for attack in attacks)]
            if any(rows[score].notna().any() for rows in found):
                body.append([catalog.SCORES[score], model.label, *(mean_of(r[f"auroc_{score}"], ".2f") for r in found)])
    caption = (
        f"AUROC of a pixel's uncertainty, for wrong pixels against right ones, on {results.subject()}: clean, and at "
        f"ε = {budget(epsilon)}. Below 0.5 the wrong pixels are the more certain. One pixel in 16 is ranked."
        + results.averaged
    )
    return Table("uncertainty", caption, [["Score", "", "Clean", *map(results.conditions.__getitem__, attacks)]], body)


def _clean(results: Segmentation) -> Table:
    classes, ious = results.manifest["data"]["classes"], results.class_iou
    shown = range(len(classes) if len(classes) <= MAX_CLASS_COLUMNS else 0)

    def cells(kind: str) -> list[str]:
        rows, own = results.direct(kind, "clean-test"), ious[ious.model == kind]
        found = [rows.miou, rows.accuracy, *(own.iou[own["class"] == label] for label in shown)]
        return [mean_of(values, ".1f") for values in found]

    count = results.direct(next(iter(results.models)), "clean-test").n.iloc[0]
    caption = f"Mean IoU, pixel accuracy and each class's IoU (%) on {count:,} clean test frames of {results.title}."
    plain = all(name.isascii() and name.isprintable() and len(name) <= 16 for name in classes)
    names = [classes[label] if plain else f"#{label}" for label in shown]
    caption += " Classes count from 0, in the order that they were given." * (not plain)
    return _table(results, "clean", caption, [("", label) for label in ("Mean IoU", "Accuracy", *names)], cells)


def _defended(results: Segmentation) -> Table:
    rows = results.rows[results.rows.experiment == "transformations"]
    attacked = rows.dropna(subset="epsilon")
    (bare, *_), attacks = rows.model.unique(), attacked.condition.unique()
    body = []
    for name, own in rows.groupby("model", sort=False):
        cases = [own[(own.condition == a) & (own.source == source)] for a in attacks for source in (bare, name)]
        body.append([side_label(str(name)), *(mean_of(c.miou, ".1f") for c in [own[own.condition == "clean"], *cases])])
    header = [
        ["", "", *(catalog.PIXEL_ATTACKS[attack].label for attack in attacks for _ in range(2))],
        ["Transformation", "Clean", *["Unknowing", "Knowing"] * len(attacks)],
    ]
    caption = (
        f"Mean IoU (%) of the first row's model behind each transformation, on {results.subject()} at ε = "
        f"{budget(attacked.epsilon.iloc[0])}. The knowing attacker averages its gradient over the transformation."
    )
    return Table("transformations", caption + results.averaged, header, body, stubs=1)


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
            also = " Its worst case includes APGD made on FCN-8s alone." * ("apgd" in settings["attacks"])
            yield f"The CRF has fixed settings, on FCN-8s's weights.{also}"
    elif defenses := settings.get("defenses"):
        yield f"Frames reach the model through {listed(defenses)}. The attacks know this."
    yield (
        "Void pixels count in neither loss nor score. Mean IoU is over the classes that the scored masks hold, with "
        "pixels pooled over the frames. An attack can only overstate robustness: a stronger one may find more."
    )


class SegmentationReport(Segmentation, Report):
    def document(self) -> Document:
        return document(self)
