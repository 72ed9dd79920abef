"""Tables with a row for each model, and figures with a mark for each.

A dagger follows a distrusted model into whatever paper the table or the figure goes to.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_robust.report.plot import Plot, canvas, legend
from tfp_robust.report.results import Report
from tfp_robust.report.table import Column, Table
from tfp_robust.report.text import mean_and_spread, mean_of

DAGGER_NOTE = " † A check failed, so this row is not to be trusted."
GROUP_MARKERS = {"CNN": "s", "F-BNN": "D", "BNN": "o", "Other": "^", "Adv. trained": "v"}
MARKERS = "sPv^DoX"
"""Taken in turn by models whose group has none."""


def means(rows: pd.DataFrame, measure: str = "accuracy", form: str = ".1f") -> dict[Any, str]:
    """A column's cells: each model's mean of `measure` over its `rows`."""
    return {model: mean_of(values, form) for model, values in rows.groupby("model")[measure]}


def spreads(rows: pd.DataFrame, measure: str, form: str = ".2f") -> dict[Any, str]:
    """The same, each with its standard deviation over repeats."""
    return {model: mean_and_spread(values, form) for model, values in rows.groupby("model")[measure]}


def averaged(results: Report, caption: str) -> str:
    """The `caption` of figures that are means over repeats."""
    return f"{caption} Means of {results.repeats} repeats." if results.repeats > 1 else caption


def marked(results: Report, key: Any, text: str) -> str:
    """The `text` that names a model, with a dagger if the model failed a check."""
    return f"{text}†" if key in results.distrusted else text


def by_model(
    results: Report,
    name: str,
    caption: str,
    columns: Sequence[Column],
    *,
    only: Collection[Any] | None = None,
    of_means: bool = True,
    corner: str = "Model",
) -> Table:
    """A table with a row for each of `results.models`, or for `only` some."""
    stubs = {}
    for key, model in results.models.items():
        if only is None or key in only:
            label = marked(results, key, model.label)
            stubs[key] = [model.group, label] if results.grouped else [label]
    if of_means:
        caption = averaged(results, caption)
    if results.distrusted & set(stubs):
        caption += DAGGER_NOTE
    return Table.of(name, caption, corner, stubs, columns)


def plot(results: Report, name: str, caption: str, figure: Figure, *, of_means: bool = True) -> Plot:
    """A figure whose models are `marked`."""
    if of_means:
        caption = averaged(results, caption)
    return Plot(name, f"{caption} † A check failed." if results.distrusted else caption, figure)


def style(results: Report, key: str, **changes: Any) -> dict[str, Any]:
    """The arguments of `Axes.plot` for a model, with any `changes`."""
    model = results.models[key]
    marker = MARKERS[list(results.models).index(key) % len(MARKERS)]
    return {
        "label": marked(results, key, model.name),
        "color": model.color,
        "marker": GROUP_MARKERS.get(model.group, marker) if results.grouped else marker,
        "markersize": 2.6,
        "markeredgecolor": "black",
        "markeredgewidth": 0.3,
        "linewidth": 0.8,
        "linestyle": "--" if model.adversarial else "-",
        "clip_on": False,
        **changes,
    }


def lines(results: Report, axes: Axes, rows: pd.DataFrame, x: str, y: str, **changes: Any) -> None:
    """A line for each model through its mean of the column `y` at each `x`. `changes` are to its `style`."""
    for key in results.models:
        axes.plot(rows[rows.model == key].groupby(x)[y].mean(), **style(results, key, **changes))
    axes.grid()


def dots(results: Report, rows: pd.DataFrame, measure: str, conditions: Mapping[str, str]) -> tuple[Figure, Axes]:
    """A dot plot with a band for each of the labelled `conditions`. In it, up to 12 models stay apart.

    A model's mark is its mean of `measure` over the repeats, and its line is the range.
    """
    count, bands = len(results.models), np.arange(len(conditions))
    figure = canvas(0.6 + np.clip(0.06 * count, 0.3, 0.72) * len(bands), entries=count)
    axes = figure.subplots()
    for band in bands[::2]:
        axes.axhspan(band - 0.5, band + 0.5, color="0.95", linewidth=0, zorder=0)
    axes.set_yticks(bands, conditions.values())
    axes.set_ylim(len(bands) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    for (key, model), shift in zip(results.models.items(), np.linspace(-0.5, 0.5, count + 2)[1:-1], strict=True):
        values = rows[rows.model == key].groupby("condition")[measure].agg(["min", "mean", "max"]).reindex(conditions)
        axes.hlines(bands + shift, values["min"], values["max"], color=model.color, linewidth=0.8)
        axes.plot(values["mean"], bands + shift, **style(results, key, linestyle="", markersize=3.4))
    legend(figure)
    return figure, axes
