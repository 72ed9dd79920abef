"""Tables with a row for each model, and the captions of figures about models.

A dagger follows a distrusted model into whatever paper the table or the figure goes to.
"""

from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tfp_robust.report.plot import Plot
from tfp_robust.report.results import Report
from tfp_robust.report.table import Column, Table
from tfp_robust.report.text import mean_and_spread, mean_of

DAGGER_NOTE = " † A check failed, so this row is not to be trusted."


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


def named(results: Report, key: Any) -> str:
    """The model's whole name, `marked`."""
    return marked(results, key, results.models[key].name)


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
