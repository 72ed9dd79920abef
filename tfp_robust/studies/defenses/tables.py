"""The tables on defenses."""

from collections.abc import Collection

import pandas as pd

from tfp_robust import catalog
from tfp_robust.report.by_model import by_model
from tfp_robust.report.table import Bold, Table
from tfp_robust.report.text import budget, mean_of, with_interval
from tfp_robust.studies.defenses.results import ATTACKERS, Defenses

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
    def cells(name: str) -> list[str]:
        found = [f"{results.accuracy(name, 'clean-test').value:.1f}"]
        for epsilon in results.shown:
            found += [f"{results.under(name, knowledge, epsilon).value:.1f}" for knowledge in ("black-box", "grey-box")]
            found.append(with_interval(results.under(name, "white-box", epsilon)))
        return [*found, Bold("FAIL") if name in set(results.failures.model) else "pass"]

    attacked = [(f"L∞ ε = {budget(e)}", heading) for e in results.shown for _, heading in ATTACKERS.values()]
    caption = (
        f"Accuracy (%) on {results.subject()}; clean accuracy is on {scored(results):,}. The black-box attacker has "
        "only another CNN. The unknowing one has the weights, but not a defense if there is one. Both send the more "
        "harmful of PGD and MIM. The knowing one has everything, and its worst case, with a 95 % interval, is the "
        "figure to cite."
    )
    return by_model(results, "headline", caption, [("", "Clean"), *attacked, ("", "Checks")], cells)


def scored(results: Defenses) -> int:
    return results.rows.n[results.rows.condition == "clean-test"].iloc[0]


def gains(results: Defenses) -> Table:
    cases = [(knowledge, epsilon) for epsilon in results.shown for knowledge in ("grey-box", "white-box")]

    def cells(name: str) -> list[str]:
        clean = results.gain(name, "clean-test", over=results.reference(name))
        return [with_interval(gain, "+.1f") for gain in (clean, *(results.gain_under(name, *case) for case in cases))]

    columns = [("", "Clean"), *((f"L∞ ε = {budget(epsilon)}", ATTACKERS[k][1]) for k, epsilon in cases)]
    caption = (
        f"Gains in points on {results.title}, with paired 95 % intervals. A model behind a defense is compared with "
        "itself without it, and any other with the CNN. The colour ensemble with a step left out, which is not "
        "trained again, is compared with the whole."
    )
    return by_model(results, "gains", caption, columns, cells, only=set(results.models) - {catalog.SOURCE})


def budgets(results: Defenses) -> Table:
    cases = [(knowledge, e) for knowledge in ("grey-box", "white-box") for e in results.settings["epsilons"]]
    columns = [(f"{ATTACKERS[knowledge][1]}, at L∞ ε", budget(epsilon)) for knowledge, epsilon in cases]
    caption = f"Accuracy (%) on {results.subject()} at every budget."
    return by_model(
        results, "budgets", caption, columns, lambda name: [f"{results.under(name, *c).value:.1f}" for c in cases]
    )


def _cases(
    rows: pd.DataFrame, attacks: Collection[str], epsilons: Collection[float]
) -> dict[tuple[str, str], pd.DataFrame]:
    """The rows of each attack: those with a budget at each of `epsilons`, and then those without."""
    rows = rows[rows.condition.isin(attacks)]
    cases = {
        (f"L∞ ε = {budget(epsilon)}", catalog.ATTACKS[str(attack)].label): group
        for epsilon in epsilons
        for attack, group in rows[rows.epsilon == epsilon].groupby("condition", sort=False)
    }
    free = rows[rows.epsilon.isna()].groupby("condition", sort=False)
    return cases | {("No budget", catalog.ATTACKS[str(attack)].label): group for attack, group in free}


def their_attacks(results: Defenses, knowledge: str, measure: str = "accuracy") -> Table:
    """Tables 1 to 4 of Gowda and Yuan."""
    epsilons = results.budgets(THEIR_BUDGET, *[results.shown[0]] * (measure == "accuracy"))
    cases = _cases(results.rows[results.rows.knowledge == knowledge], results.settings["attacks"], epsilons)
    form = ".1f" if measure == "accuracy" else ".3f"
    failed = "Any accuracy that is left with no budget shows that the attack failed, and not that the model holds."
    made_on = {
        "black-box": "another CNN",
        "grey-box": "the model without its defense, which for the colour ensemble is its four networks with no "
        "denoising and no second pass",
        "white-box": "the whole model",
    }
    caption = (
        f"Accuracy (%) on {results.subject()} under {knowledge} attacks, made on {made_on[knowledge]}. "
        + (
            failed
            if knowledge == "white-box"
            else "Those with no budget stop at the boundary, so they hardly transfer."
        )
        if measure == "accuracy"
        else f"Size of the {knowledge} attacks on {results.title}: the L₂ norm of the change over the image's, "
        "as a median over the successes. Gowda and Yuan's lie between 0.02 and 0.05."
    )
    return by_model(
        results,
        knowledge if measure == "accuracy" else "distances",
        caption,
        list(cases),
        lambda name: [mean_of(rows[measure][rows.model == name], form) for rows in cases.values()],
        only=[name for name in results.models if catalog.subject(name).tabled],
    )


def patterns(results: Defenses) -> Table:
    """The experiments of Xie et al."""
    rows = results.rows[results.rows.knowledge.isin(SCENARIOS)]
    cases = _cases(rows, catalog.ATTACKS, results.settings["epsilons"])
    body = []
    for knowledge, scenario in SCENARIOS.items():
        for label, measure in (("Attacked", "source_accuracy"), ("Defended", "accuracy")):
            cells = (mean_of(case[measure][case.knowledge == knowledge], ".1f") for case in cases.values())
            body.append([scenario, label, *cells])
    groups = ["" if group == "No budget" else f"{attack} at L∞ ε" for group, attack in cases]
    labels = [attack if group == "No budget" else group.rpartition(" ")[2] for group, attack in cases]
    caption = (
        f"Resizing and padding in front of the CNN: accuracy (%) on {results.subject()} of the model that was "
        "attacked, and of the defended one on the same images. The vanilla attack is on the bare CNN, the next two on "
        "one fixed pattern and on the mean logits of many. The one-pixel attacks are on an image that is one pixel "
        "smaller and lies in a corner; it is then put in another corner, or not shrunk. C&W and DeepFool have no "
        f"budget, and stop just across the boundary. The defense averages {results.settings['draws']} patterns."
    )
    return Table("resize-pad", caption, [["", "", *groups], ["Scenario", "", *labels]], body)
