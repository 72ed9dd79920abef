"""The tables of the paper's study."""

from typing import Any

import pandas as pd

from tfp_robust.core.units import budget
from tfp_robust.report.by_model import averaged, by_model, means, spreads
from tfp_robust.report.table import Bold, Column, Table
from tfp_robust.report.text import NONE, at_budget
from tfp_robust.studies.paper.results import Results


def _column(results: Results, condition: Any, cells: dict[Any, str]) -> Column:
    return results.label(condition).group, results.label(condition).label, cells


def _best_in_bold(cells: dict[Any, str]) -> dict[Any, str]:
    shown = {kind: float(cell.partition(" ")[0]) for kind, cell in cells.items()}
    return {kind: Bold(cell) if shown[kind] == max(shown.values()) else cell for kind, cell in cells.items()}


def _subject(results: Results, epsilon: float | None) -> str:
    images = results.subject(results.at(epsilon).n.iloc[0])
    if epsilon is None:
        return f"on {images}, clean and perturbed"
    return f"on {images} under attacks made on the baseline CNN, at L∞ ε = {budget(epsilon)}"


def _repeats(results: Results) -> str:
    if results.repeats == 1:
        return "One repeat, so there is no standard deviation."
    return f"Mean ± standard deviation of {results.repeats} repeats."


def accuracy(results: Results, epsilon: float | None, *, balanced: bool = False) -> Table:
    """The paper's Tables 1 and 3 (for None) and Tables 2 and 4 (for a budget)."""
    rows, measure = results.at(epsilon), "balanced_accuracy" if balanced else "accuracy"
    by_condition = dict(list(rows.groupby("condition", sort=False)))
    if epsilon is not None:  # the attacked images are a sample, with a clean accuracy of their own
        first = next(iter(by_condition.values()))
        clean = first.assign(**{measure: first[f"clean_{measure}"]}, mean_change=0.0, linf_max=0.0)
        by_condition = {"clean": clean} | by_condition
    columns = [_column(results, name, _best_in_bold(spreads(group, measure))) for name, group in by_condition.items()]
    what = "Balanced accuracy (%, mean over the classes present)" if balanced else "Accuracy (%)"
    caption = f"{what} {_subject(results, epsilon)}. {_repeats(results)} The highest in each column is bold."
    sizes = []
    if epsilon is not None:
        sizes = [
            ["Mean change", "", *(f"{group.mean_change.mean():.3f}" for group in by_condition.values())],
            ["Largest L∞", "", *(f"{group.linf_max.max():.3f}" for group in by_condition.values())],
        ]
        caption += " Mean change is the mean absolute change of a pixel value. All rows but the first measure transfer."
        if stuck := rows.no_gradient.fillna(0).max():
            caption += f" Up to {stuck:.0f} images had no gradient and were given to the Square Attack instead."
    table = by_model(results, at_budget("balanced-" if balanced else "", epsilon), caption, columns, of_means=False)
    table.header.extend(sizes)
    return table


def comparison(results: Results, epsilon: float | None) -> Table:
    """The same accuracies beside those of Pang et al."""
    theirs = results.paper(epsilon).set_index(["model", "condition"]).accuracy_mean.map("{:.2f}".format)
    columns = []
    for name, rows in results.at(epsilon).groupby("condition", sort=False):
        cells = {kind: f"{ours} ({theirs.get((kind, name), NONE)})" for kind, ours in means(rows, form=".2f").items()}
        columns.append(_column(results, name, cells))
    caveat = (
        "They give no noise levels, so the perturbed columns cannot be compared."
        if epsilon is None
        else "They give no attack settings, and their DeepFool and SPSA images lie outside the budget."
    )
    caption = f"Mean accuracy (%) {_subject(results, epsilon)}, with that of Pang et al. (2021) in brackets. {caveat}"
    return by_model(results, at_budget("paper-", epsilon), caption, columns, of_means=False)


def attacks(results: Results) -> Table:
    """What the attacks met on the baseline CNN: zero gradients, and minimal distances."""
    rows = results.at(results.settings["epsilons"][0]).query("model == source")
    by_attack = rows.assign(model=rows.condition)
    columns = [
        ("Images with zero gradient", "Plain loss", means(by_attack, "zero_gradient", "g")),
        ("Images with zero gradient", "Unsaturated loss", means(by_attack, "no_gradient", "g")),
        ("Without a budget", "Success (%)", means(by_attack, "success_rate")),
        ("Without a budget", "Median L₂", means(by_attack, "minimal_l2", ".3f")),
        ("Without a budget", "Median L∞", means(by_attack, "minimal_linf", ".3f")),
    ]
    stubs = {name: [results.label(name).label] for name in rows.condition}
    caption = (
        f"The attacks on the baseline CNN, which classifies {rows.clean_accuracy.mean():.2f} % of the "
        f"{rows.n.iloc[0]:,} attacked images correctly when they are clean. Gradient attacks use a loss that does not "
        "saturate; an image with zero gradient even so goes to the Square Attack. Success counts correctly classified "
        "images, and the medians count successes."
    )
    return Table.of("attack-details", averaged(results, caption), "Attack", stubs, columns)


def training(results: Results) -> Table:
    """Each model's final loss, posterior scales and time."""
    models = pd.DataFrame(model for record in results.records for model in record["models"])
    recipe, runs = results.settings["training"], results.epochs.groupby(["model", "repeat"], as_index=False)
    last, total = runs.last(), runs[["wall_seconds", "cpu_seconds"]].sum()
    random = models.dropna(subset="scale_quantiles")
    scales = pd.DataFrame(random.scale_quantiles.tolist(), random.model, ["5 %", "Median", "95 %"])
    columns = [
        ("Validation", "accuracy (%)", spreads(models, "validation_accuracy")),
        ("Last epoch", "NLL", means(last, "nll", ".4f")),
        ("Last epoch", "KL", means(last[last.kl != 0], "kl", ",.0f")),
        *(("Posterior scale", label, means(scales, label, ".4f")) for label in scales.columns),
        ("Seconds", "Wall", spreads(total, "wall_seconds", ",.0f")),
        ("Seconds", "CPU", spreads(total, "cpu_seconds", ",.0f")),
    ]
    caption = (
        f"Training on N = {models.train_images.iloc[0]:,} images of {results.title} for {recipe['epochs']} epochs. "
        f"The loss is the negative log likelihood per image (NLL) plus {recipe['kl_weight']:g} KL / N, in nats. "
        "Posterior scales are quantiles over the random weights; in the built-in models they start at "
        f"{results.settings['architecture']['initial_scale']:g} under a prior of scale 1. Times leave out tracing. "
        f"Validation uses {models.validation_images.iloc[0]:,} images and {models.validation_draws.iloc[0]} draws. "
        + results.sharing
        + _repeats(results)
    )
    return by_model(results, "training", caption, columns, of_means=False)
