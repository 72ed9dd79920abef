"""The outline of the report on defenses, with its findings and its figure."""

from collections.abc import Iterator

import numpy as np

from tfp_robust import catalog
from tfp_robust.report.by_model import checks
from tfp_robust.report.document import Document, Outline, files, rerun, set_up
from tfp_robust.report.plot import Plot, canvas
from tfp_robust.report.text import MINUS, at_budget, budget, listed
from tfp_robust.report.writing import Report
from tfp_robust.studies.defenses import tables
from tfp_robust.studies.defenses.results import ATTACKERS, Defenses


def document(results: Defenses) -> Document:
    sections: Outline = {
        "Findings": [*_findings(results), tables.headline(results), *(_gap(results, e) for e in results.shown)],
        "Gains and budgets": [*([tables.gains(results)] if len(results.models) > 1 else []), tables.budgets(results)],
    }
    if results.rows.knowledge.isin(tables.SCENARIOS).any():
        sections["The scenarios of Xie et al."] = [tables.patterns(results)]
    if results.settings["attacks"]:
        sections["The attacks of Gowda and Yuan"] = [
            *(tables.their_attacks(results, knowledge) for knowledge in ATTACKERS),
            tables.their_attacks(results, "white-box", "relative_l2"),
        ]
    sections |= {"Checks": [*checks(results)], "Set-up": set_up(results.settings, *_method(results))}
    frames = {"results": results.rows, "checks": results.checks}
    footer = [files(frames), *rerun("defenses", results.settings)]
    return Document(f"Defenses: {results.title}", sections, frames, footer, results.settings)


def _findings(results: Defenses) -> Iterator[str]:
    defended = [name for name in results.models if "+" in name or name == catalog.COLOR_ENSEMBLE]
    defended = [name for name in defended if not results.models[name].adversarial]
    trained = [name for name, model in results.models.items() if model.adversarial and "+" not in name]
    for epsilon in results.shown:
        left = results.under(catalog.SOURCE, "white-box", epsilon).value
        sentences = [f"At ε = {budget(epsilon)} the undefended CNN keeps {left:.1f} %."]
        for knowledge, who in (("grey-box", "does not know of it"), ("white-box", "knows it")) if defended else ():
            gains = [results.gain_under(name, knowledge, epsilon) for name in defended]
            sentences.append(
                f"Against an attacker who {who}, the defenses gain from {min(gains).value:+z.1f} to "
                f"{max(gains).value:+z.1f} points, and {sum(gain.low > 0 for gain in gains)} of the {len(gains)} have "
                "an interval above zero.".replace("-", MINUS)
            )
        if trained:
            kept = [
                f"{results.under(n, 'white-box', epsilon).value:.1f} % ({results.models[n].label})" for n in trained
            ]
            sentences.append(f"With adversarial training, the worst case is {listed(kept)}.")
        yield " ".join(sentences)
    if not results.trusted:
        yield f"Checks failed for {results.failures.model.nunique()} of the models, whose accuracy may be lower still."


def _gap(results: Defenses, epsilon: float) -> Plot:
    names, distrusted = list(results.models), set(results.failures.model)
    figure = canvas(0.7 + 0.15 * len(names))
    axes, places = figure.subplots(), np.arange(len(names))
    clean = [results.accuracy(name, "clean").value for name in names]
    unknowing = [results.under(name, "grey-box", epsilon).value for name in names]
    knowing, low, high = np.transpose([results.under(name, "white-box", epsilon) for name in names])
    axes.hlines(places, low, high, color="#D55E00", linewidth=0.8)
    axes.plot(clean, places, "|", color="black", markersize=4, label="Clean", clip_on=False)
    axes.plot(unknowing, places, "o", color="#0072B2", fillstyle="none", markersize=4, label="Unknowing", clip_on=False)
    axes.plot(knowing, places, "D", color="#D55E00", markersize=2.4, label="Knowing", clip_on=False)
    labels = [m.label + " (adv.)" * m.adversarial + "†" * (name in distrusted) for name, m in results.models.items()]
    axes.set_yticks(places, labels, fontsize=6.5)
    axes.set(xlim=(0, 100), ylim=(len(names) - 0.5, -0.5), xlabel=f"Accuracy (%) at ε = {budget(epsilon)}")
    axes.tick_params(axis="y", length=0, pad=5)
    axes.grid()
    figure.legend(loc="outside upper center", ncols=3, handletextpad=0.1)
    caption = (
        f"Accuracy on {results.subject()} under an attacker who does not know of the defense, and one who does. Lines "
        "are 95 % intervals." + " † A check failed." * bool(distrusted)
    )
    return Plot(at_budget("", epsilon, "attackers"), caption, figure)


def _method(results: Defenses) -> Iterator[str]:
    settings = results.settings
    yield (
        f"The knowing attacker runs the audit's attacks in L∞: APGD of {settings['steps']} steps, the Square Attack "
        f"with {settings['queries']:,} queries, and noise. It also keeps what any other attack finds within the "
        f"budget. A random model predicts from {settings['draws']} draws. Each gradient averages "
        f"{settings['gradient_draws']}, or {settings['fbnn_draws']} for an F-BNN, and goes straight through JPEG. "
        "A model that gives several draws also meets APGD on their mean logits."
    )
    if attack := settings.get("adversarial"):
        yield (
            f"Adversarial training goes on from the plain model for {attack['epochs'] + attack['settle']} epochs, on "
            f"{attack['steps']}-step PGD at up to ε = {budget(attack['epsilon'])}. An audit's models of the same names "
            "have a recipe of their own."
        )


class DefensesReport(Defenses, Report):
    def document(self) -> Document:
        return document(self)
