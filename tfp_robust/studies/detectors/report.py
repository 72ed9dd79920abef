"""The outline of the report on detectors, with its findings and tables."""

from collections.abc import Iterator

import pandas as pd

from tfp_robust.core.units import budget
from tfp_robust.report import checks
from tfp_robust.report.by_model import by_model, marked
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.outline import assemble, for_terminal, set_up
from tfp_robust.report.table import Table
from tfp_robust.report.text import NONE, listed, mean_of, span, with_interval
from tfp_robust.studies.detectors import figures
from tfp_robust.studies.detectors.results import CASES, Detectors, Subject

FEW = 10
"""A figure that rests on fewer successful attacks is put in brackets."""


class DetectorsReport(Detectors):
    """The results of the comparison of detectors. `print` gives a summary, and `write` the whole report."""

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        curves = [figures.roc(self)] if len(self.roc) else []
        sections: Outline = {
            "Findings": [*checks.distrust(self), *_findings(self), _headline(self)],
            "Detection": [_simple(self), _carlini_wagner(self)],
            "Figures": [*curves, figures.evading(self)],
            "Checks": checks.section(self, "Detector"),
            "Set-up": set_up(self, _method(self)),
        }
        return assemble(self, f"Detectors: {self.title}", sections, roc=self.roc)

    def __str__(self) -> str:
        evasions = {case: [self.at(subject, case).evasion.mean() for subject in self.models] for case in CASES}
        table = pd.DataFrame(evasions, [marked(self, subject, shown.label) for subject, shown in self.models.items()])
        return for_terminal({"Fooled with no alarm (%)": table}, checks.distrust(self))


def _findings(results: Detectors) -> Iterator[str]:
    stopped = [shown.label for subject, shown in results.models.items() if results.at(subject, "perfect").empty]
    if stopped:
        yield (
            "C&W with no knowledge of the alarm already fools the model unnoticed on at least half of the images for "
            f"{listed(stopped)}, so no better-informed attack was run on those"
            + (" in at least one repeat, and none is shown." if results.repeats > 1 else ".")
        )
    known = {s: results.at(s, "perfect")[["evasion", "extra_l2"]].mean() for s in results.trusted_models}
    if alarms := {s: row for s, row in known.items() if row.extra_l2 > -100 and s.detector != "pca-reduce"}:
        evasions = [row.evasion for row in alarms.values()]
        dearest = sorted(alarms, key=lambda s: -alarms[s].extra_l2)
        costs = [f"{alarms[s].extra_l2:z.0f} % ({results.models[s].label})" for s in dearest]
        yield (
            f"On the alarms that were attacked with perfect knowledge, {span(evasions, '.0f')} of "
            "the rightly classified images are turned wrong unnoticed. That takes this much more L₂ distortion than a "
            f"bare error: {listed(costs)}."
        )


def _cells(results: Detectors, case: str, measure: str, form: str = ".1f") -> dict[Subject, str]:
    """Each detector's mean of `measure`, in brackets if it rests on `FEW` attacks."""
    cells, of_all = {}, measure in ("evasion", "positives") or case == "clean"
    for subject in results.models:
        rows = results.at(subject, case)
        text, basis = mean_of(rows[measure], form), rows.evaded if measure.endswith("_l2") else rows.positives
        cells[subject] = text if of_all or text == NONE or basis.sum() >= FEW else f"({text})"
    return cells


def _attackers(results: Detectors) -> dict[str, str]:
    kappa = f"κ = {results.settings['confidence']:g}"
    return {"zero": "Zero", "confident": f"Zero, {kappa}", "perfect": "Perfect", "limited": f"Limited, {kappa}"}


def _headline(results: Detectors) -> Table:
    columns = []
    for case, group in _attackers(results).items():
        evades = _cells(results, case, "evasion", ".0f")
        for subject in results.models:
            if subject.detector != "mmd" and (estimate := results.evasion(subject, case)):  # MMD is a single test
                evades[subject] = with_interval(estimate, ".0f")
        columns += [(group, "Evades", evades), (group, "Extra", _cells(results, case, "extra_l2", "+z.0f"))]
    caption = (
        f"C&W on {results.subject()}, by the attacker's knowledge of the alarm. Evades is the share of the rightly "
        "classified images that are turned wrong with no alarm (%), with a 95 % interval. Extra is the median L₂ "
        "distortion of those over that of plain C&W on the unguarded model, less one (%). A dash marks an attack that "
        f"was not needed, or that never got through. Brackets mark a median of fewer than {FEW} images. MMD lets all "
        "successes through or none."
    )
    return by_model(results, "headline", caption, columns, corner="Detector")


def _simple(results: Detectors) -> Table:
    harmless = {"accuracy": "Accuracy", "false_alarms_clean": "Alarms", "false_alarms_noisy": "If noisy"}
    columns = [("Harmless images", label, _cells(results, "clean", measure)) for measure, label in harmless.items()]
    for case, group in {"fgsm": f"FGSM, ε = {budget(results.settings['epsilons'][0])}", "jsma": "JSMA"}.items():
        columns += [
            (group, "Errors", _cells(results, case, "positives", ".0f")),
            (group, "AUROC", _cells(results, case, "auroc", ".2f")),
            (group, "Clean only", _cells(results, case, "auroc_clean", ".2f")),
            (group, "Caught", _cells(results, case, "detection")),
        ]
    caption = (
        f"Simple attacks on {results.subject()}. Errors are the attacks that succeed, and Caught is the share of them "
        "that ring the alarm (%). The threshold gives 5 % false alarms on clean and noisy validation images together; "
        "the second and third columns have them on test images (%). AUROC is against both kinds, and Clean only "
        f"against the first. Figures in brackets rest on fewer than {FEW} errors. MMD's are for sets of images."
    )
    return by_model(results, "simple-attacks", caption, columns, corner="Detector")


def _carlini_wagner(results: Detectors) -> Table:
    columns = []
    for case, group in _attackers(results).items():
        columns += [
            (group, "n", _cells(results, case, "positives", ".0f")),
            (group, "All", _cells(results, case, "auroc", ".2f")),
            (group, "Clean", _cells(results, case, "auroc_clean", ".2f")),
            (group, "Caught", _cells(results, case, "detection", ".0f")),
        ]
    caption = (
        f"C&W on {results.subject()}, by the attacker's knowledge: its n errors, their AUROC against all harmless "
        "images and against clean ones alone, and the share caught at the threshold for 5 % false alarms (%). "
        "The perfect attacker stops just under that threshold, so a high AUROC there is no protection."
    )
    return by_model(results, "carlini-wagner", caption, columns, corner="Detector")


def _method(results: Detectors) -> Iterator[str]:
    settings, scored = results.settings, results.at(results.subjects[0], "clean").n.iloc[0]
    yield (
        "This is the study of Carlini and Wagner (2017, arXiv:1705.07263), with the Bayesian models' own uncertainty "
        f"and the CNN's entropy added. Detectors learn from up to {settings['fit_images']:,} training images. "
        f"Thresholds come from validation images, and false alarms from {scored:,} test images. "
        f"Random models take {settings['draws']} draws, and an F-BNN {settings['fbnn_draws']}."
    )
    yield (
        "With zero knowledge the attacker has the unguarded model, which the extra class and PCA reduction replace. "
        "With perfect knowledge it has the deployed classifier and its alarm, "
        "and sends the nearest image that got through in any of its attempts. With limited knowledge it attacks "
        "a classifier and a detector of its own, trained in the same way from other seeds, and lowers κ "
        "where it fails. C&W has no budget."
    )
