"""The outline of the report on defenses, with its findings and its figure."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report import checks
from tfp_robust.report.by_model import marked, named, plot
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.outline import assemble, for_terminal, set_up, stated_method
from tfp_robust.report.plot import Plot, canvas
from tfp_robust.report.text import MINUS, at_budget, listed
from tfp_robust.studies.defenses import tables
from tfp_robust.studies.defenses.results import ATTACKERS, Defenses


class DefensesReport(Defenses):
    """The results of the comparison of defenses. `print` gives a summary, and `write` the whole report."""

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        gains = [tables.gains(self)] if len(self.models) > 1 else []
        scenarios = self.rows.knowledge.isin(tables.SCENARIOS).any()
        gaps = [_gap(self, epsilon) for epsilon in self.shown]
        sections: Outline = {
            "Findings": [*checks.distrust(self), *_findings(self), tables.headline(self), *gaps],
            "Gains and budgets": [*gains, tables.budgets(self)],
            "The scenarios of Xie et al.": [tables.patterns(self)] if scenarios else [],
            "The attacks of Gowda and Yuan": tables.their_attacks(self) if self.settings["attacks"] else [],
            "Checks": checks.section(self),
            "Set-up": set_up(self, _method(self)),
        }
        return assemble(self, f"Defenses: {self.title}", sections)

    def __str__(self) -> str:
        cases = {"Clean": self.where(condition="clean-test")}
        for epsilon, knowledge in product(self.shown, ("grey-box", "white-box")):
            cases[f"{ATTACKERS[knowledge][1]} {budget(epsilon)}"] = self.strongest(knowledge, epsilon)
        table = pd.DataFrame({case: rows.groupby("model").accuracy.mean() for case, rows in cases.items()})
        table = table.loc[list(self.models)].rename(index=lambda name: marked(self, name, name))
        return for_terminal({"Accuracy (%)": table}, checks.distrust(self))


def _findings(results: Defenses) -> Iterator[str]:
    compared = [name for name in results.trusted_models if results.reference(name) in results.trusted_models]
    defended = [name for name in compared if "+" in name or name == catalog.COLOR_ENSEMBLE]
    defended = [name for name in defended if not results.models[name].adversarial]
    trained = {n: marked(results, n, m.label) for n, m in results.models.items() if m.adversarial and "+" not in n}
    bare = marked(results, catalog.SOURCE, "undefended CNN")
    for epsilon in results.shown:
        left = results.under(catalog.SOURCE, "white-box", epsilon).value
        sentences = [f"At ε = {budget(epsilon)} the {bare} keeps {left:.1f} %."]
        for knowledge, who in (("grey-box", "does not know of it"), ("white-box", "knows it")) if defended else ():
            gains = [results.gain_under(name, knowledge, epsilon) for name in defended]
            sentences.append(
                f"Against an attacker who {who}, the defenses gain from {min(gains).value:+z.1f} to "
                f"{max(gains).value:+z.1f} points, and {sum(gain.low > 0 for gain in gains)} of the {len(gains)} have "
                "an interval above zero.".replace("-", MINUS)
            )
        if trained:
            kept = [f"{results.under(n, 'white-box', epsilon).value:.1f} % ({label})" for n, label in trained.items()]
            sentences.append(f"With adversarial training, the worst case is {listed(kept)}.")
        yield " ".join(sentences)


def _gap(results: Defenses, epsilon: float) -> Plot:
    names = list(results.models)
    figure = canvas(0.7 + 0.15 * len(names))
    axes, places = figure.subplots(), np.arange(len(names))
    clean = [results.accuracy(name, "clean").value for name in names]
    unknowing = [results.under(name, "grey-box", epsilon).value for name in names]
    knowing, low, high = np.transpose([results.under(name, "white-box", epsilon) for name in names])
    axes.hlines(places, low, high, color="#D55E00", linewidth=0.8)
    axes.plot(clean, places, "|", color="black", markersize=4, label="Clean", clip_on=False)
    axes.plot(unknowing, places, "o", color="#0072B2", fillstyle="none", markersize=4, label="Unknowing", clip_on=False)
    axes.plot(knowing, places, "D", color="#D55E00", markersize=2.4, label="Knowing", clip_on=False)
    labels = [named(results, name) for name in names]
    axes.set_yticks(places, labels, fontsize=6.5)
    axes.set(xlim=(0, 100), ylim=(len(names) - 0.5, -0.5), xlabel=f"Accuracy (%) at ε = {budget(epsilon)}")
    axes.tick_params(axis="y", length=0, pad=5)
    axes.grid()
    figure.legend(loc="outside upper center", ncols=3, handletextpad=0.1)
    caption = (
        f"Accuracy on {results.subject()} under an attacker who does not know of the defense, and one who does. Lines "
        "are 95 % intervals."
    )
    return plot(results, at_budget("", epsilon, "attackers"), caption, figure, of_means=False)


def _method(results: Defenses) -> Iterator[str]:
    settings = results.settings
    attacks = (
        f"The knowing attacker runs the audit's attacks in L∞: APGD of {settings['steps']} steps, the Square Attack "
        f"with {settings['queries']:,} queries, and noise. It also keeps what any other attack finds within the "
        f"budget. A random model predicts from {settings['draws']} draws. Each gradient averages "
        f"{settings['gradient_draws']}, or {settings['fbnn_draws']} for an F-BNN, and goes straight through JPEG. "
        "A model that gives several draws also meets APGD on their mean logits."
    )
    yield stated_method(results, attacks)
    if attack := settings.get("adversarial"):
        yield (
            f"Adversarial training goes on from the plain model for {attack['epochs'] + attack['settle']} epochs, on "
            f"{attack['steps']}-step PGD at up to ε = {budget(attack['epsilon'])}. An audit's models of the same names "
            "have a recipe of their own."
        )
