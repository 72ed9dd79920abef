"""The figures of the study of posteriors, each one column wide."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.by_model import named, plot
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.marks import style
from tfp_robust.report.plot import Plot, canvas, legend
from tfp_robust.studies.posteriors.compared import references
from tfp_robust.studies.posteriors.results import Posteriors

HOLLOW: dict[str, Any] = {"color": "black", "fillstyle": "none", "ms": 4, "mew": 0.6, "clip_on": False}


def _mark(results: Posteriors, kind: str) -> dict[str, Any]:
    own = style(named(results, kind), results.models[kind].color, list(results.models).index(kind))
    return own | {"markersize": 4, "linestyle": ""}


def _stretch(axes: Axes, lowest: float) -> None:
    """Spread out the accuracies near 100, so that one poor model does not crowd the others into a corner."""
    axes.set_xscale("function", functions=(lambda x: -np.log(np.maximum(101 - x, 0.5)), lambda y: 101 - np.exp(-y)))
    axes.set_xticks([0, 50, 75, 85, 90, 95, 97, 98, 99, 100])
    axes.set_xlim(max(100 - 1.2 * (100 - lowest), 0), 100)


def trade_off(results: Posteriors) -> Plot:
    """Robust against clean accuracy, with a panel for each network."""
    panels = {"VGG": [kind for kind in results.models if kind not in catalog.MLP_MODELS]}
    panels["MLP"] = [kind for kind in results.models if kind in catalog.MLP_MODELS]
    panels = {title: kinds for title, kinds in panels.items() if kinds}
    figure = canvas(0.3 + 1.7 * len(panels), entries=len(results.models))
    grid = figure.subplots(len(panels), squeeze=False).ravel()
    clean = {kind: results.accuracy(kind, "clean-test") for kind in results.models}
    robust = {kind: results.accuracy(kind, "worst-case", results.small) for kind in results.models}
    for axes, (title, kinds) in zip(grid, panels.items(), strict=True):
        for kind in results.models:
            x, y = clean[kind], robust[kind]
            if kind in kinds:
                axes.plot([x.value] * 2, y[1:], x[1:], [y.value] * 2, color="0.65", linewidth=0.5, zorder=1)
                axes.plot(x.value, y.value, **_mark(results, kind))
            elif axes is grid[0]:  # for the legend
                axes.plot([], [], **_mark(results, kind))
        axes.axhline(robust[kinds[0]].value, color="0.3", linewidth=0.5, linestyle=":")
        axes.axvline(clean[kinds[0]].value, color="0.3", linewidth=0.5, linestyle=":")
        axes.set(title=title, ylabel="Worst-case accuracy (%)")
        _stretch(axes, min(clean[kind].low for kind in kinds))
    grid[-1].set_xlabel("Clean accuracy (%), stretched towards 100")
    legend(figure)
    counts = results.manifest["data"]["test_images_by_class"]
    caption = (
        f"Worst-case accuracy at L∞ ε = {budget(results.small)} against clean accuracy, with 95 % intervals. The "
        "dotted lines cross at the plain network. A model above them is more robust, and one to their left pays in "
        f"clean accuracy. Always naming the commonest class scores {100 * max(counts) / sum(counts):.0f} % on both "
        "axes."
    )
    return plot(results, "trade-off", caption, figure)


def _rows(results: Posteriors, kinds: list[str], panels: int = 1) -> tuple[Figure, list[Axes]]:
    """Panels side by side, with a row for each of these models."""
    figure = canvas(0.75 + 0.15 * len(kinds))
    grid = list(figure.subplots(1, panels, sharey=True, squeeze=False).ravel())
    grid[0].set_yticks(range(len(kinds)), [named(results, kind) for kind in kinds])
    for axes in grid:
        axes.set_ylim(len(kinds) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.grid()
    return figure, grid


def attacks(results: Posteriors) -> Plot:
    """What weak attacks leave, beside the worst case."""
    figure, (axes,) = _rows(results, kinds := list(results.models))
    fewest, places = min(results.settings["attack_draws"]), range(len(kinds))
    for attack, marker in (("fgsm", "o"), ("pgd", "^")):
        rows = results.where(condition=attack)
        kept = rows[rows.draws <= fewest].groupby("model").accuracy.mean()[kinds]
        axes.plot(kept, places, marker, label=attack.upper(), **HOLLOW)
    worst = [results.accuracy(kind, "worst-case", results.headline).value for kind in kinds]
    axes.plot(worst, places, "s", color="#D55E00", markersize=3, label="All attacks", clip_on=False)
    axes.set(xlim=(0, 100), xlabel="Accuracy (%)")
    legend(figure)
    caption = (
        f"Accuracy at L∞ ε = {budget(results.headline)} under FGSM and PGD with {fewest} draw{'s' * (fewest > 1)} for "
        "a gradient, and under all attacks. The distance between the marks is robustness that is only apparent."
    )
    return plot(results, "attacks", caption, figure)


def _intervals(axes: Axes, kinds: list[str], estimates: Mapping[str, Estimate | None], label: str) -> None:
    for place, kind in enumerate(kinds):
        if found := estimates.get(kind):
            axes.plot(found[1:], [place] * 2, color="black", linewidth=0.7)
            axes.plot(found.value, place, "o", color="black", markersize=2.6, clip_on=False)
    axes.set_xlabel(label)


def shrinkage(results: Posteriors) -> Plot:
    """How short the mean gradient gets as draws are added."""
    figure, grid = _rows(results, kinds := list(results.gradients.model.unique()), 2)
    for axes, gradient in zip(grid, ("loss", "margin"), strict=True):
        measured = [results.shrunk(kind, gradient).value for kind in kinds]
        axes.plot(measured, range(len(kinds)), "o", label="All its draws", **HOLLOW)
        limits = {kind: results.shrunk(kind, gradient, math.inf) for kind in kinds}
        _intervals(axes, kinds, limits, f"{gradient.capitalize()} gradient")
        axes.set_xlim(0, 1)
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
    grid[0].plot([], [], "o-", color="black", markersize=2.6, linewidth=0.7, label="Infinitely many")
    legend(figure)
    caption = (
        "The length of a model's mean input gradient, as a share of one draw's. The limit for infinitely many draws "
        "has its 95 % interval. The theory predicts a limit of zero."
    )
    return plot(results, "shrinkage", caption, figure)


def alarm(results: Posteriors) -> Plot:
    """The share of errors that each model's best alarm catches."""
    figure, (axes,) = _rows(results, kinds := list(results.models))
    _intervals(axes, kinds, {kind: results.best_caught(kind) for kind in kinds}, "Errors caught (%)")
    axes.set_xlim(0, 100)
    caption = (
        f"The errors at L∞ ε = {budget(results.headline)} that each model's best alarm catches when the attacker "
        "knows it, with 95 % intervals. A row is empty if there were too few errors, or too many false alarms."
    )
    return plot(results, "alarm", caption, figure)


def calibration(results: Posteriors) -> Plot:
    """The paired change from the point estimate under the perturbations."""
    kinds = [kind for kind in results.models if kind != references(kind).point]
    figure, grid = _rows(results, kinds, 2)
    for axes, (measure, label) in zip(grid, {"ece": "Cal. error (points)", "nll": "NLL (nats)"}.items(), strict=True):
        _intervals(axes, kinds, {k: results.perturbed_change(k, measure, references(k).point) for k in kinds}, label)
        axes.axvline(0, color="0.3", linewidth=0.6)
    caption = (
        "Calibration under the perturbations, as the paired change from the point estimate, with 95 % intervals. "
        "Left of zero is better."
    )
    return plot(results, "calibration", caption, figure)
