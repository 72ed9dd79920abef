"""The outline of the report on the paper's study."""

from collections.abc import Iterator

from tfp_robust.report.document import Document, Outline, files, rerun, set_up
from tfp_robust.report.text import TIMES, budget
from tfp_robust.report.writing import Report
from tfp_robust.studies.paper import differences, figures, tables
from tfp_robust.studies.paper.results import Results


def document(results: Results) -> Document:
    settings = results.settings
    sections: Outline = {"Set-up": set_up(settings, *_method(results))}
    for epsilon in [None, *(settings["epsilons"] if settings["attacks"] else [])]:
        parts = sections["Perturbations" if epsilon is None else f"Attacks at ε = {budget(epsilon)}"] = []
        parts.append(tables.accuracy(results, epsilon))
        if results.uneven:
            parts.append(tables.accuracy(results, epsilon, balanced=True))
        if not results.paper(epsilon).empty:
            parts.append(tables.comparison(results, epsilon))
        parts += [figures.accuracy(results, epsilon), figures.samples(results, epsilon)]
    if settings["attacks"]:
        sections["Minimal distances and zero gradients"] = [tables.attacks(results)]
    found = differences.differences(results)
    sections["Paired differences"] = [*differences.tables(results, found)]
    sections["Training"] = [tables.training(results), figures.training_time(results)]
    title = f"Bayesian neural networks under perturbation and attack: {results.title}"
    frames = {"results": results.rows, "training": results.epochs, "differences": found}
    return Document(title, sections, frames, [files(frames), *rerun("paper", settings)], settings)


def _method(results: Results) -> Iterator[str]:
    settings, data = results.settings, results.manifest["data"]
    size, images = settings["image_size"], data["images"]
    yield (
        "This is the study of Pang et al. (2021, arXiv:2106.09223), with a control added. "
        f"{results.title} has {len(data['classes'])} classes, with {images['train']:,} training, "
        f"{images['validation']:,} validation and {images['test']:,} test images of {size}{TIMES}{size} pixels. "
        f"The paper's models are VGG-16 at {settings['architecture']['width']:g} of the usual width. A BNN has a "
        f"Bayesian head and an F-BNN is Bayesian throughout; both average {settings['draws']} draws."
    )
    if settings["attacks"]:
        attacked = results.attacked
        yield (
            "Every attack is made on the baseline CNN, so the other rows show how well it transfers, not how a model "
            "fares when it is attacked itself. The control is the same CNN from another seed: a Bayesian model gains "
            f"only as far as it beats the control. With {attacked:,} attacked images, sampling alone moves one "
            f"repeat's accuracy by up to ±{98 / attacked**0.5:.1f} points (95 % interval)."
        )


class PaperReport(Results, Report):
    def document(self) -> Document:
        return document(self)
