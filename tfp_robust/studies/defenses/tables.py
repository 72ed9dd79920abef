"""The tables on defenses."""

from collections.abc import Iterator
from itertools import product

import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.by_model import by_model, means
from tfp_robust.report.results import select
from tfp_robust.report.table import Table
from tfp_robust.report.text import mean_of, with_interval
from tfp_robust.studies.defenses.results import ATTACKERS, Defenses
from tfp_robust.studies.defenses.subjects import subject_of

THEIR_BUDGET = 5 / 255
"""In L-infinity, near the relative L2 distances of 0.04 and 0.05 at which Gowda and Yuan run IGSM and FGSM."""

SCENARIOS = {
    "vanilla": "Vanilla",
    "single-pattern": "Single pattern",
    "ensemble-pattern": "Ensemble of patterns",
    "one-pixel-padding": "One-pixel padding",
    "one-pixel-resizing": "One-pixel resizing",
}


def headline(results: Defenses) -> Table:
    """Accuracy under each of the three attackers."""
    clean = results.where(condition="clean-test")
    columns = [("", "Clean", means(clean))]
    for epsilon in results.shown:
        group = f"L∞ ε = {budget(epsilon)}"
        columns += [(group, ATTACKERS[k][1], means(results.strongest(k, epsilon))) for k in ("black-box", "grey-box")]
        knowing = {name: with_interval(results.under(name, "white-box", epsilon)) for name in results.models}
        columns.append((group, "Knowing", knowing))
    caption = (
        f"Accuracy (%) on {results.subject()}; clean accuracy is on {clean.n.iloc[0]:,}. The black-box attacker has "
        "only another CNN. The unknowing one has the weights, but not a defense if there is one. Both send the more "
        "harmful of PGD and MIM. The knowing one has everything, and its worst case, with a 95 % interval, is the "
        "figure to cite."
    )
    if results.trusted:
        caption += " Every model passed the checks on the attacks."
    return by_model(results, "headline", caption, columns)


def gains(results: Defenses) -> Table:
    """What each defense gains over the model without it."""
    names = set(results.models) - {catalog.SOURCE}
    found = {("", "Clean"): {name: results.gain(name, "clean-test", over=results.reference(name)) for name in names}}
    for epsilon, knowledge in product(results.shown, ("grey-box", "white-box")):
        heading = f"L∞ ε = {budget(epsilon)}", ATTACKERS[knowledge][1]
        found[heading] = {name: results.gain_under(name, knowledge, epsilon) for name in names}
    columns = [(*heading, {name: with_interval(own[name], "+.1f") for name in names}) for heading, own in found.items()]
    caption = (
        f"Gains in points on {results.title}, with paired 95 % intervals. A model behind a defense is compared with "
        "itself without it, and any other with the CNN. The colour ensemble with a step left out, which is not "
        "trained again, is compared with the whole."
    )
    return by_model(results, "gains", caption, columns, only=names)


def budgets(results: Defenses) -> Table:
    """Accuracy at every budget."""
    columns = [
        (f"{ATTACKERS[knowledge][1]}, at L∞ ε", budget(epsilon), means(results.strongest(knowledge, epsilon)))
        for knowledge, epsilon in product(("grey-box", "white-box"), results.settings["epsilons"])
    ]
    return by_model(results, "budgets", f"Accuracy (%) on {results.subject()} at every budget.", columns)


def _cases(
    results: Defenses, rows: pd.DataFrame, epsilons: list[float]
) -> Iterator[tuple[float | None, str, pd.DataFrame]]:
    """Each attack's budget, label and rows: at each of `epsilons`, and then for the attacks without a budget."""
    for epsilon in [*epsilons, None]:
        for attack, own in select(rows, epsilon=epsilon).groupby("condition", sort=False):
            yield epsilon, results.label(str(attack)).label, own


def their_attacks(results: Defenses) -> Iterator[Table]:
    """Tables 1 to 4 of Gowda and Yuan, with their models and a user's own."""
    shown = [name for name in results.models if subject_of(name).tabled]
    rows = results.rows[results.rows.condition.isin(results.settings["attacks"])]

    def table(name: str, caption: str, knowledge: str, epsilons: list[float], measure: str, form: str) -> Table:
        columns = [
            ("No budget" if epsilon is None else f"L∞ ε = {budget(epsilon)}", label, means(own, measure, form))
            for epsilon, label, own in _cases(results, select(rows, knowledge=knowledge), epsilons)
        ]
        return by_model(results, name, caption, columns, only=shown)

    barely = "Those with no budget stop at the boundary, so they hardly transfer."
    made_on = {
        "black-box": f"another CNN. {barely}",
        "grey-box": "the model without its defense, which for the colour ensemble is its four networks with no "
        f"denoising and no second pass. {barely}",
        "white-box": "the whole model. Any accuracy that is left with no budget shows that the attack failed, and not "
        "that the model holds.",
    }
    for knowledge, source in made_on.items():
        caption = f"Accuracy (%) on {results.subject()} under {knowledge} attacks, made on {source}"
        yield table(knowledge, caption, knowledge, results.budgets(THEIR_BUDGET, results.shown[0]), "accuracy", ".1f")
    caption = (
        f"Size of the white-box attacks on {results.title}: the L₂ norm of the change over the image's, "
        "as a median over the successes. Gowda and Yuan's lie between 0.02 and 0.05."
    )
    yield table("distances", caption, "white-box", results.budgets(THEIR_BUDGET), "relative_l2", ".3f")


def patterns(results: Defenses) -> Table:
    """The experiments of Xie et al."""
    sides = {"source_accuracy": "Attacked", "accuracy": "Defended"}
    stubs = {(knowledge, side): [SCENARIOS[knowledge], sides[side]] for knowledge, side in product(SCENARIOS, sides)}
    rows, columns = results.rows[results.rows.knowledge.isin(SCENARIOS)], []
    for epsilon, label, own in _cases(results, rows, results.settings["epsilons"]):
        cells = {(knowledge, side): mean_of(own[side][own.knowledge == knowledge], ".1f") for knowledge, side in stubs}
        columns.append(("", label, cells) if epsilon is None else (f"{label} at L∞ ε", budget(epsilon), cells))
    caption = (
        f"Resizing and padding in front of the CNN: accuracy (%) on {results.subject()} of the model that was "
        "attacked, and of the defended one on the same images. The vanilla attack is on the bare CNN, the next two on "
        "one fixed pattern and on the mean logits of many. The one-pixel attacks are on an image that is one pixel "
        "smaller and lies in a corner; it is then put in another corner, or not shrunk. C&W and DeepFool have no "
        f"budget, and stop just across the boundary. The defense averages {results.settings['draws']} patterns."
    )
    return Table.of("resize-pad", caption, "Scenario", stubs, columns)
