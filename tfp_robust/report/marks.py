"""Figures with a line or a mark for each model. No two differ in colour alone, so they can be read in grey."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_robust.report.by_model import named
from tfp_robust.report.plot import canvas, legend
from tfp_robust.report.results import Report

MARKERS = "soD^vPX<>p*h"
DASHES = (
    "-",
    (0, (4, 1.5)),
    (0, (1, 1)),
    (0, (5, 1.2, 1, 1.2)),
    (0, (2.2, 2.2)),
    (0, (7, 1.2)),
    (0, (3, 1, 1, 1, 1, 1)),
)

MOST_SERIES = 8
"""With more of a study's models than this, those of one family share a line."""

FAMILY_COLORS = {"Bayesian": "#0072B2", "hardened": "#D55E00"}


@dataclass(frozen=True)
class Series:
    """The models behind one line or mark, and the arguments of `Axes.plot` for it."""

    models: list[Any]
    style: dict[str, Any]

    def styled(self, **changes: Any) -> dict[str, Any]:
        """Its `style`, with these `changes`."""
        return self.style | changes


def style(label: str, color: str, place: int) -> dict[str, Any]:
    """Each `place` has a marker and dashes of its own, and every other marker is hollow."""
    return {
        "label": label,
        "color": color,
        "marker": MARKERS[place % len(MARKERS)],
        "markersize": 2.8,
        "markerfacecolor": "white" if place % 2 else color,
        "markeredgewidth": 0.6,
        "linewidth": 0.9,
        "linestyle": DASHES[place % len(DASHES)],
        "clip_on": False,
        "in_layout": False,  # or a line without points would claim the figure's corner
    }


def series(results: Report) -> list[Series]:
    """One for each model, or for each family if there are many. A distrusted model stays on its own."""
    found: dict[tuple[str, Any], list[Any]] = {}
    for key, model in results.models.items():
        family = "hardened" if model.adversarial else "Bayesian" if model.bayesian else ""
        joins = family and len(results.models) > MOST_SERIES and key not in results.distrusted
        found.setdefault((family, None) if joins else ("", key), []).append(key)
    made = []
    for place, ((family, _), keys) in enumerate(found.items()):
        label, color = named(results, keys[0]), results.models[keys[0]].color
        if len(keys) > 1:
            label, color = f"{len(keys)} {family} models", FAMILY_COLORS[family]
        made.append(Series(keys, style(label, color, place)))
    return made


def family_note(results: Report) -> str:
    """The sentence that a caption needs if a line stands for several models."""
    joined = [each.models for each in series(results) if len(each.models) > 1]
    hardened = any(results.models[models[0]].adversarial for models in joined)
    note = " A line for several models is their mean, and its band is their range."
    return note * bool(joined) + " The hardened ones were trained on attacked images." * hardened


def lines(results: Report, axes: Axes, rows: pd.DataFrame, x: str, y: str, **changes: Any) -> None:
    """A line for each of the `series` through its mean of the column `y` at each `x`. `changes` are to its style."""
    for each in series(results):
        values = rows[rows.model.isin(each.models)].groupby([x, "model"])[y].mean().groupby(x)
        if len(each.models) > 1:
            axes.fill_between(
                values.min().index, values.min(), values.max(), color=each.style["color"], alpha=0.2, lw=0
            )
        axes.plot(values.mean(), **each.styled(**changes))
    axes.grid()


def dots(results: Report, rows: pd.DataFrame, measure: str, conditions: Mapping[str, str]) -> tuple[Figure, Axes]:
    """A dot plot with a band for each of the labelled `conditions`.

    The mark of each of the `series` is its mean of `measure` over its models and repeats, and its line is the range.
    """
    count, bands = len(every := series(results)), np.arange(len(conditions))
    figure = canvas(0.6 + np.clip(0.06 * count, 0.3, 0.72) * len(bands), entries=count)
    axes = figure.subplots()
    for band in bands[::2]:
        axes.axhspan(band - 0.5, band + 0.5, color="0.95", linewidth=0, zorder=0)
    axes.set_yticks(bands, conditions.values())
    axes.set_ylim(len(bands) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    for each, shift in zip(every, np.linspace(-0.5, 0.5, count + 2)[1:-1], strict=True):
        own = rows[rows.model.isin(each.models)].groupby("condition")[measure]
        values = own.agg(["min", "mean", "max"]).reindex(conditions)
        axes.hlines(bands + shift, values["min"], values["max"], color=each.style["color"], linewidth=0.8)
        axes.plot(values["mean"], bands + shift, **each.styled(linestyle="", markersize=3.4))
    legend(figure)
    return figure, axes
