"""The tables of the paper's study."""

import pandas as pd

from tfp_robust import catalog
from tfp_robust.report.table import Bold, Table
from tfp_robust.report.text import NONE, at_budget, budget, mean_and_spread, mean_of
from tfp_robust.studies.paper.results import Results


def _stub(kind: str) -> list[str]:
    return [catalog.MODELS[kind].group, catalog.MODELS[kind].label]


def _header(conditions: list[str]) -> list[list[str]]:
    methods = [catalog.METHODS.get(name, catalog.Method("", "Clean", "")) for name in conditions]
    return [["", "", *(method.group for method in methods)], ["Model", "", *(method.label for method in methods)]]


def _subject(results: Results, epsilon: float | None) -> str:
    images = results.subject(results.at(epsilon).n.iloc[0])
    if epsilon is None:
        return f"on {images}, clean and perturbed"
    return f"on {images} under attacks made on the baseline CNN, at L∞ ε = {budget(epsilon)}"


def _repeats(results: Results) -> str:
    count = results.repeats
    return (
        f"Mean ± standard deviation of {count} repeats."
        if count > 1
        else "One repeat, so there is no standard deviation."
    )


def accuracy(results: Results, epsilon: float | None, *, balanced: bool = False) -> Table:
    """The paper's Tables 1 and 3 (for None) and Tables 2 and 4 (for a budget)."""
    rows, kinds = results.at(epsilon), results.settings["models"]
    measure = "balanced_accuracy" if balanced else "accuracy"
    by_condition = dict(list(rows.groupby("condition", sort=False)))
    if epsilon is not None:  # the attacked images are a sample, with a clean accuracy of their own
        first = next(iter(by_condition.values()))
        clean = first.assign(**{measure: first[f"clean_{measure}"]}, mean_change=0.0, linf_max=0.0)
        by_condition = {"clean": clean} | by_condition
    header, body = _header(list(by_condition)), [_stub(kind) for kind in kinds]
    for group in by_condition.values():
        values = [group[measure][group.model == kind] for kind in kinds]
        means = [float(mean_of(value, ".2f")) for value in values]
        for line, value, mean in zip(body, values, means, strict=True):
            line.append((Bold if mean == max(means) else str)(mean_and_spread(value)))
    what = "Balanced accuracy (%, mean over the classes present)" if balanced else "Accuracy (%)"
    caption = f"{what} {_subject(results, epsilon)}. {_repeats(results)} The highest in each column is bold."
    if epsilon is not None:
        header += [
            ["Mean change", "", *(f"{group.mean_change.mean():.3f}" for group in by_condition.values())],
            ["Largest L∞", "", *(f"{group.linf_max.max():.3f}" for group in by_condition.values())],
        ]
        caption += " Mean change is the mean absolute change of a pixel value. All rows but the first measure transfer."
        if stuck := rows.no_gradient.fillna(0).max():
            caption += f" Up to {stuck} images had no gradient and were given to the Square Attack instead."
    return Table(at_budget("balanced-" if balanced else "", epsilon), caption, header, body)


def comparison(results: Results, epsilon: float | None) -> Table:
    rows = results.at(epsilon)
    conditions = list(rows.condition.unique())
    ours = rows.groupby(["model", "condition"]).accuracy.mean()
    theirs = results.paper(epsilon).set_index(["model", "condition"]).accuracy_mean.map("{:.2f}".format)
    body = [
        [*_stub(kind), *(f"{ours[kind, name]:.2f} ({theirs.get((kind, name), NONE)})" for name in conditions)]
        for kind in results.settings["models"]
    ]
    caveat = (
        "They give no noise levels, so the perturbed columns cannot be compared."
        if epsilon is None
        else "They give no attack settings, and their DeepFool and SPSA images lie outside the budget."
    )
    caption = f"Mean accuracy (%) {_subject(results, epsilon)}, with that of Pang et al. (2021) in brackets. {caveat}"
    return Table(at_budget("paper-", epsilon), caption, _header(conditions), body)


def attacks(results: Results) -> Table:
    rows = results.at(results.settings["epsilons"][0]).query("model == source")
    forms = {
        "zero_gradient": "g",
        "no_gradient": "g",
        "success_rate": ".1f",
        "minimal_l2": ".3f",
        "minimal_linf": ".3f",
    }
    body = [
        [catalog.ATTACKS[str(name)].label, *(mean_of(group[column], form) for column, form in forms.items())]
        for name, group in rows.groupby("condition", sort=False)
    ]
    header = [
        ["", *["Images with zero gradient"] * 2, *["Without a budget"] * 3],
        ["Attack", "Plain loss", "Unsaturated loss", "Success (%)", "Median L₂", "Median L∞"],
    ]
    caption = (
        f"The attacks on the baseline CNN, which classifies {rows.clean_accuracy.mean():.2f} % of the "
        f"{rows.n.iloc[0]:,} attacked images correctly when they are clean. Gradient attacks use a loss that does not "
        "saturate; an image with zero gradient even so goes to the Square Attack. Success counts correctly classified "
        "images, and the medians count successes."
    ) + results.averaged
    return Table("attack-details", caption, header, body, stubs=1)


def training(results: Results) -> Table:
    models = pd.DataFrame(model for record in results.records for model in record["models"])
    recipe, body = results.settings["training"], []
    for kind, group in models.groupby("model", sort=False):
        epochs = results.epochs[results.epochs.model == kind].groupby("repeat")
        scales = pd.DataFrame(group.scale_quantiles.dropna().tolist(), columns=range(3))
        bayesian = catalog.MODELS[str(kind)].bayesian
        body.append(
            [
                *_stub(str(kind)),
                mean_and_spread(group.validation_accuracy),
                mean_of(epochs.nll.last(), ".4f"),
                mean_of(epochs.kl.last(), ",.0f") if bayesian else NONE,
                *(mean_of(scales[column], ".4f") for column in scales),
                *(mean_and_spread(epochs[clock].sum(), ",.0f") for clock in ("wall_seconds", "cpu_seconds")),
            ]
        )
    header = [
        ["", "", "Validation", *["Last epoch"] * 2, *["Posterior scale"] * 3, *["Seconds"] * 2],
        ["Model", "", "accuracy (%)", "NLL", "KL", "5 %", "Median", "95 %", "Wall", "CPU"],
    ]
    caption = (
        f"Training on N = {models.train_images.iloc[0]:,} images of {results.title} for {recipe['epochs']} epochs. "
        f"The loss is the negative log likelihood per image (NLL) plus {recipe['kl_weight']:g} KL / N, in nats. "
        "Posterior scales are quantiles over the random weights; they start at "
        f"{results.settings['architecture']['initial_scale']:g} under a prior of scale 1. Times leave out tracing. "
        f"Validation uses {models.validation_images.iloc[0]:,} images and {models.validation_draws.iloc[0]} draws. "
        + results.sharing
        + _repeats(results)
    )
    return Table("training", caption, header, body)
