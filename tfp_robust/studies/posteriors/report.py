"""The outline of the report on posteriors."""

from collections.abc import Iterator

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report import checks
from tfp_robust.report.by_model import named
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.outline import TRIAL, assemble, for_terminal, set_up, stated_method
from tfp_robust.studies.posteriors import figures, tables
from tfp_robust.studies.posteriors.answers import answers, left_out
from tfp_robust.studies.posteriors.results import Posteriors


class PosteriorsReport(Posteriors):
    """The results of the study of posteriors. `print` gives the answers, and `write` the whole report."""

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        budgets = self.budgets(catalog.SMALL, catalog.HEADLINE)
        perturbed = [tables.perturbed(self), figures.calibration(self)] if len(self.perturbed) else []
        evidence = (
            [*(tables.robustness(self, epsilon) for epsilon in budgets), figures.trade_off(self)],
            [tables.gradients(self), tables.attacks(self), figures.shrinkage(self), figures.attacks(self)],
            [tables.alarm(self), figures.alarm(self), *perturbed],
        )
        sections: Outline = {"The posteriors": [*_scope(self), tables.diagnostics(self)]}
        for (question, answer), shown in zip(answers(self).items(), evidence, strict=True):
            sections[question] = [*answer, *shown]  # type: ignore[list-item]
        sections |= {"Checks": checks.section(self), "Set-up": set_up(self, _method(self))}
        frames = {name: getattr(self, name) for name in ("diagnostics", "gradients", "alarm", "perturbed")}
        return assemble(self, f"Is any posterior robust? {self.title}", sections, **frames)

    def __str__(self) -> str:
        worst = self.worst_case.pivot_table("accuracy", "model", "epsilon", sort=False).rename(columns=budget)
        worst.insert(0, "clean", self.where(condition="clean-test").groupby("model").accuracy.mean())
        table = worst.rename(index=lambda kind: named(self, kind)).rename_axis(columns="ε")
        paragraphs = [text for question, answer in answers(self).items() for text in (question, *answer)]
        return for_terminal({"Worst-case accuracy (%) in L∞": table}, [*_scope(self), *paragraphs])


def _scope(results: Posteriors) -> Iterator[str]:
    if results.settings.get("preset") == "quick":
        yield TRIAL
    covered = "the choice of images alone, since each model was trained once"
    if results.repeats > 1:
        covered = f"the images and the {results.repeats} trainings"
    yield " ".join([f"Posteriors that count: {len(results.counted)} of {len(results.posteriors)}.", *left_out(results)])
    yield (
        f"Brackets hold 95 % intervals, which cover {covered}. A difference is clear if its paired interval leaves "
        "out zero. The intervals are not corrected for the many comparisons, and a gain within one is not ruled out."
    )


def _method(results: Posteriors) -> Iterator[str]:
    settings = results.settings
    yield (
        f"{stated_method(results, '')} PGD that was made on the point estimate joins these attacks, and so do FGSM and "
        "PGD on the expected gradient. An attack can only overstate robustness: a stronger one may find more."
    )
    yield (
        "SWAG, SGHMC and HMC are deployed as the mean probability of all their saved samples. That is a fixed "
        "ensemble, and the attacker has every sample. Laplace and the variational posteriors are deployed as the mean "
        f"of {settings['draws']} fresh draws. The attacker knows their distribution, but not the draws that judge."
    )
    if "ensemble" in results.models:
        yield (
            f"The VGG's ensemble has {settings['members']} members, and the first table gives the cost of each model. "
            "The CNN is trained by Adam. SWAG and SGHMC use SGD, so each has a point estimate of its own: SWA is the "
            "mean of SWAG, and SGD is one cycle of SGHMC without noise."
        )
    if small := settings.get("mlp"):
        images = results.diagnostics.train_images[results.diagnostics.model == "mlp"].iloc[0]
        yield (
            f"The MLP has {small['hidden']} hidden units, and its ensemble {settings['mlp_members']} members. All its "
            f"models have the same {images:,.0f} training images and the same prior, and no augmentation. Its "
            f"variational posterior predicts with {settings['mlp_draws']} draws."
        )
