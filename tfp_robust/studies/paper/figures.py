"""The figures of the paper's study, each one column wide."""

import textwrap

import numpy as np
from matplotlib import font_manager

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.by_model import dots
from tfp_robust.report.plot import Plot, canvas, picture_grid
from tfp_robust.report.text import at_budget
from tfp_robust.studies.paper.results import Results

FEW_REPEATS = 3
FIRST_GROUPS = ("CNN", "BNN", "F-BNN")
"""In the order of their cost."""


def accuracy(results: Results, epsilon: float | None) -> Plot:
    """Each model's accuracy under the attacks at one budget, or for None under the perturbations."""
    rows = results.at(epsilon)
    figure, axes = dots(results, rows, "accuracy", {name: results.label(name).name for name in rows.condition})
    where = "" if epsilon is None else f" at ε = {budget(epsilon)}"
    axes.set(xlim=(-2, 102), xlabel=f"Accuracy (%){where}")
    what = "clean and perturbed" if epsilon is None else f"under attacks made on the baseline CNN{where}"
    spread = " Marks are means over repeats and lines are ranges." if results.repeats > 1 else ""
    caption = f"Accuracy on {results.subject(rows.n.iloc[0])}, {what}.{spread}"
    return Plot(at_budget("accuracy-", epsilon), caption, figure)


def training_time(results: Results) -> Plot:
    """Box plots over repeats as in the paper, or over epochs where repeats are too few to fill a box."""
    by_epoch = results.repeats < FEW_REPEATS
    times = results.epochs if by_epoch else results.epochs.groupby(["model", "repeat"], as_index=False).sum()
    plain = times[times.model.isin([catalog.SOURCE, catalog.CONTROL])].groupby("repeat").cpu_seconds.mean()
    times = times.assign(relative=times.cpu_seconds / times["repeat"].map(plain))
    clocks = {"cpu_seconds": "CPU seconds per epoch" if by_epoch else "CPU seconds", "relative": "Ratio to the CNNs"}
    groups: dict[str, list[str]] = {group: [] for group in FIRST_GROUPS}
    for kind, model in results.models.items():
        groups.setdefault(model.group, []).append(kind)
    groups = {group: kinds for group, kinds in groups.items() if kinds}
    figure = canvas(3.4)
    grid = figure.subplots(
        2, len(groups), sharex="col", sharey="row", squeeze=False, width_ratios=[len(k) for k in groups.values()]
    )
    for panels, (clock, name) in zip(grid, clocks.items(), strict=True):
        for axes, kinds in zip(panels, groups.values(), strict=True):
            for position, kind in enumerate(kinds):
                color, line = results.models[kind].color, {"linewidth": 0.5}
                axes.boxplot(
                    times[clock][times.model == kind],
                    positions=[position],
                    widths=0.6,
                    patch_artist=True,
                    boxprops=line | {"facecolor": color},
                    medianprops=line | {"color": "0.6" if color == "#000000" else "black"},
                    whiskerprops=line,
                    capprops=line,
                    flierprops={"markersize": 2, "markeredgewidth": 0.3, "markerfacecolor": color},
                )
            labels = [results.models[kind].label for kind in kinds]
            axes.set_xticks(range(len(kinds)), labels, rotation=40, ha="right", rotation_mode="anchor")
            axes.set(xlim=(-0.6, len(kinds) - 0.4), ylim=(0, 1.08 * times[clock].max()))
            axes.grid(axis="y")
        panels[0].set_ylabel(name)
    for axes, group in zip(grid[0], groups, strict=True):
        axes.set_title(group)
    caption = (
        f"Training time on {results.title}, without tracing. A box holds the middle half of "
        f"{len(times) // len(results.models)} {'epochs' if by_epoch else 'repeats'}. "
        f"CPU seconds add up all threads. {results.sharing}The lower panels divide by the same repeat's CNNs, which "
        "cancels a change of machine between repeats, but not a drift within one."
    )
    return Plot("training-time", caption, figure)


def _class_label(results: Results, label: int) -> str:
    """The class's name in two short lines, or its number if the font lacks its letters."""
    name = results.manifest["data"]["classes"][label]
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    if not all(font.get_char_index(ord(letter)) for letter in name):
        return f"#{label}"
    lines = textwrap.wrap(name, 6)
    return "\n".join(lines if len(lines) <= 2 else [lines[0], lines[1][:5] + "…"])


def samples(results: Results, epsilon: float | None) -> Plot:
    """Test images under the attacks at one budget, or for None under the perturbations."""
    grid = "perturbations" if epsilon is None else "attacks"
    rows = [row for row in results.samples() if row["grid"] == grid and row["epsilon"] in (None, epsilon)]
    labels = rows[0]["labels"]
    strips = [
        (results.label(row["condition"]).name, row["images"][: len(labels)], np.not_equal(row["predicted"], labels))
        for row in rows
    ]
    figure = picture_grid(strips, left=0.68, headings=[_class_label(results, label) for label in labels])
    what = "under each perturbation" if epsilon is None else f"under each attack at ε = {budget(epsilon)}"
    caption = (
        f"Random test images of {results.title} {what}, below their true classes. "
        "A cross marks those that the baseline CNN gets wrong."
    )
    return Plot(at_budget("samples-", epsilon), caption, figure)
