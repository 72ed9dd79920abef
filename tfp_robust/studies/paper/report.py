"""The outline of the report on the paper's study."""

from collections.abc import Iterator

from tfp_robust.core.units import budget
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.outline import assemble, for_terminal, set_up
from tfp_robust.report.plot import Plot
from tfp_robust.report.table import Table
from tfp_robust.report.text import TIMES
from tfp_robust.studies.paper import differences, figures, tables
from tfp_robust.studies.paper.results import Results


class PaperReport(Results):
    """The results of the paper's study. `print` gives a summary, and `write` the whole report."""

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        sections: Outline = {"Set-up": set_up(self, _method(self)), "Perturbations": _section(self, None)}
        if self.settings["attacks"]:
            sections |= {f"Attacks at ε = {budget(e)}": _section(self, e) for e in self.settings["epsilons"]}
            sections["Minimal distances and zero gradients"] = [tables.attacks(self)]
        found = differences.differences(self)
        sections["Paired differences"] = differences.tables(self, found)
        sections["Training"] = [tables.training(self), figures.training_time(self)]
        title = f"Bayesian neural networks under perturbation and attack: {self.title}"
        return assemble(self, title, sections, training=self.epochs, differences=found)

    def __str__(self) -> str:
        budgets = self.rows.epsilon.map(budget, na_action="ignore").fillna("").astype(str)
        rows = self.rows.assign(case=self.rows.condition + " " + budgets)
        table = rows.pivot_table("accuracy", "case", "model", sort=False)[list(self.models)]
        return for_terminal({"Accuracy (%)": table.rename_axis(columns=None)})


def _section(results: Results, epsilon: float | None) -> Iterator[Table | Plot]:
    """On the attacks at one budget, or for None on the perturbations."""
    yield tables.accuracy(results, epsilon)
    if results.uneven:
        yield tables.accuracy(results, epsilon, balanced=True)
    if not results.paper(epsilon).empty:
        yield tables.comparison(results, epsilon)
    yield figures.accuracy(results, epsilon)
    yield figures.samples(results, epsilon)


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
