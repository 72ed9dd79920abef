"""The outline of the report on detectors, with its findings and tables."""

from collections.abc import Callable, Iterator

from tfp_robust import catalog
from tfp_robust.report.document import Document, Outline, files, rerun, set_up
from tfp_robust.report.table import Table
from tfp_robust.report.text import NONE, budget, listed, mean_of, with_interval
from tfp_robust.report.writing import Report
from tfp_robust.studies.detectors import figures
from tfp_robust.studies.detectors.results import Detectors, Subject

FEW = 10
"""A figure that rests on fewer successful attacks is put in brackets."""


def document(results: Detectors) -> Document:
    sections: Outline = {
        "Findings": [*_findings(results), _headline(results)],
        "Detection": [_simple(results), _carlini_wagner(results)],
        "Figures": [*([figures.roc(results)] if len(results.roc) else []), figures.evading(results)],
        "Set-up": set_up(results.settings, *_method(results)),
    }
    frames = {"results": results.rows, "roc": results.roc}
    footer = [files(frames), *rerun("detectors", results.settings)]
    return Document(f"Detectors: {results.title}", sections, frames, footer, results.settings)


def _findings(results: Detectors) -> Iterator[str]:
    stopped = [s.label for s in results.subjects if results.at(s, "perfect").empty]
    if stopped:
        yield (
            "C&W with no knowledge of the alarm already fools the model unnoticed on at least half of the images for "
            f"{listed(stopped)}, so no better-informed attack was run on those"
            + (" in at least one repeat, and none is shown." if results.repeats > 1 else ".")
        )
    known = {s: results.at(s, "perfect").mean(numeric_only=True) for s in results.subjects}
    if alarms := {s: row for s, row in known.items() if row.extra_l2 > -100 and s.detector != "pca-reduce"}:
        evasions = [row.evasion for row in alarms.values()]
        costs = sorted(alarms, key=lambda s: -alarms[s].extra_l2)
        yield (
            f"On the alarms that were attacked with perfect knowledge, {min(evasions):.0f} to {max(evasions):.0f} % of "
            "the rightly classified images are turned wrong unnoticed. That takes this much more L₂ distortion than a "
            f"bare error: {listed([f'{alarms[s].extra_l2:z.0f} % ({s.label})' for s in costs])}."
        )


def _table(
    results: Detectors, name: str, caption: str, columns: list[tuple[str, str]], cells: Callable[[Subject], list[str]]
) -> Table:
    body = [[catalog.DETECTORS[s.detector].group, s.label, *cells(s)] for s in results.subjects]
    return Table.of(name, caption + results.averaged, "Detector", columns, body)


def _cell(results: Detectors, subject: Subject, case: str, measure: str, form: str = ".1f") -> str:
    rows = results.at(subject, case)
    text = mean_of(rows[measure], form)
    of_all = measure in ("evasion", "positives") or case == "clean"
    basis = rows.evaded if measure.endswith("_l2") else rows.positives
    return text if of_all or text == NONE or basis.sum() >= FEW else f"({text})"


def _attackers(results: Detectors) -> dict[str, str]:
    kappa = f"κ = {results.settings['confidence']:g}"
    return {"zero": "Zero", "confident": f"Zero, {kappa}", "perfect": "Perfect", "limited": f"Limited, {kappa}"}


def _headline(results: Detectors) -> Table:
    attackers = _attackers(results)

    def cells(subject: Subject) -> list[str]:
        found = []
        for case in attackers:
            estimate = results.evasion(subject, case)
            one_test = subject.detector == "mmd"
            found.append(
                with_interval(estimate, ".0f")
                if estimate and not one_test
                else _cell(results, subject, case, "evasion", ".0f")
            )
            found.append(_cell(results, subject, case, "extra_l2", "+z.0f"))
        return found

    caption = (
        f"C&W on {results.subject()}, by the attacker's knowledge of the alarm. Evades is the share of the rightly "
        "classified images that are turned wrong with no alarm (%), with a 95 % interval. Extra is the median L₂ "
        "distortion of those over that of plain C&W on the unguarded model, less one (%). A dash marks an attack that "
        f"was not needed, or that never got through. Brackets mark a median of fewer than {FEW} images. MMD lets all "
        "successes through or none."
    )
    columns = [(group, measure) for group in attackers.values() for measure in ("Evades", "Extra")]
    return _table(results, "headline", caption, columns, cells)


def _simple(results: Detectors) -> Table:
    harmless = {"accuracy": "Accuracy", "false_alarms_clean": "Alarms", "false_alarms_noisy": "If noisy"}
    measures = {"positives": ("Errors", ".0f"), "auroc": ("AUROC", ".2f"), "auroc_clean": ("Clean only", ".2f")}
    measures["detection"] = "Caught", ".1f"
    attacks = {"fgsm": f"FGSM, ε = {budget(results.settings['epsilons'][0])}", "jsma": "JSMA"}

    def cells(subject: Subject) -> list[str]:
        found = [_cell(results, subject, "clean", measure) for measure in harmless]
        return found + [_cell(results, subject, a, name, form) for a in attacks for name, (_, form) in measures.items()]

    columns = [("Harmless images", label) for label in harmless.values()]
    columns += [(group, label) for group in attacks.values() for label, _ in measures.values()]
    caption = (
        f"Simple attacks on {results.subject()}. Errors are the attacks that succeed, and Caught is the share of them "
        "that ring the alarm (%). The threshold gives 5 % false alarms on clean and noisy validation images together; "
        "the second and third columns have them on test images (%). AUROC is against both kinds, and Clean only "
        f"against the first. Figures in brackets rest on fewer than {FEW} errors. MMD's are for sets of images."
    )
    return _table(results, "simple-attacks", caption, columns, cells)


def _carlini_wagner(results: Detectors) -> Table:
    measures = {"positives": ("n", ".0f"), "auroc": ("All", ".2f"), "auroc_clean": ("Clean", ".2f")}
    measures["detection"] = "Caught", ".0f"
    attackers = _attackers(results)

    def cells(subject: Subject) -> list[str]:
        return [_cell(results, subject, case, name, form) for case in attackers for name, (_, form) in measures.items()]

    columns = [(group, label) for group in attackers.values() for label, _ in measures.values()]
    caption = (
        f"C&W on {results.subject()}, by the attacker's knowledge: its n errors, their AUROC against all harmless "
        "images and against clean ones alone, and the share caught at the threshold for 5 % false alarms (%). "
        "The perfect attacker stops just under that threshold, so a high AUROC there is no protection."
    )
    return _table(results, "carlini-wagner", caption, columns, cells)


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


class DetectorsReport(Detectors, Report):
    def document(self) -> Document:
        return document(self)
