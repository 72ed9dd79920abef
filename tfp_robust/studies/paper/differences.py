"""The paper's claims as differences between groups of models, each taken within a repeat."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report import intervals
from tfp_robust.report.table import Table
from tfp_robust.report.text import MINUS, NONE, signed, with_interval
from tfp_robust.studies.paper.results import Results

Group = tuple[str, list[str]]
"""A name, and the models whose mean it is."""

CNN: Group = "baseline CNN", [catalog.SOURCE]
CONTROL: Group = "control CNN", [catalog.CONTROL]
BAYESIAN: Group = "Bayesian models", [kind for kind, model in catalog.PAPER_MODELS.items() if model.bayesian]
FULL: Group = "F-BNNs", ["fbnn-flipout", "fbnn-bbb"]
HEADS: Group = "Flipout and BBB BNNs", ["bnn-flipout", "bnn-bbb"]
OTHER_HEADS: Group = "other BNNs", ["bnn-flipout", "bnn-lrt", "bnn-vi"]
TIMED: list[tuple[Group, Group]] = [
    (("BNN BBB", ["bnn-bbb"]), OTHER_HEADS),
    (("F-BNN BBB", ["fbnn-bbb"]), ("F-BNN Flipout", ["fbnn-flipout"])),
    (HEADS, FULL),
]
COLUMNS = ("first", "second", "measure", "epsilon", "value", "low", "high", "paper")


def _difference(values: pd.DataFrame, first: Group, second: Group) -> pd.Series:
    """For each row of `values`, which has a column for each model. It is empty if a model is missing."""
    if not {*first[1], *second[1]} <= set(values):
        return pd.Series(dtype=float)
    return values[first[1]].mean(axis=1) - values[second[1]].mean(axis=1)


def _accuracies(results: Results) -> Iterator[dict[str, Any]]:
    pairs = [(BAYESIAN, CNN), (CONTROL, CNN), (BAYESIAN, CONTROL), (FULL, HEADS)]
    pairs += [((m.name, [kind]), CONTROL) for kind, m in results.models.items() if kind not in CNN[1] + CONTROL[1]]
    measures = [("clean", None, ["clean"]), ("perturbations", None, results.settings["perturbations"])]
    measures += [("attacks", epsilon, results.settings["attacks"]) for epsilon in results.settings["epsilons"]]
    for first, second in pairs:
        for measure, epsilon, conditions in measures:
            ours, theirs = (
                rows[rows.condition.isin(conditions)] for rows in (results.at(epsilon), results.paper(epsilon))
            )
            found = _difference(ours.pivot_table("accuracy", "repeat", "model"), first, second)
            same = set(theirs.condition) == set(conditions)
            paper = _difference(theirs.pivot_table("accuracy_mean", "dataset", "model"), first, second)
            if len(found):
                about = {"first": first[0], "second": second[0], "measure": measure, "epsilon": epsilon}
                yield about | intervals.student(found.tolist())._asdict() | {"paper": paper.mean() if same else None}


def _times(results: Results) -> Iterator[dict[str, Any]]:
    """In per cent. Ratios within a repeat cancel the speed of the machine that it ran on."""
    logs = results.epochs.pivot_table("cpu_seconds", "repeat", "model", "sum").map(np.log)
    for first, second in TIMED:
        if len(found := _difference(logs, first, second)):
            estimate = {k: 100 * np.expm1(v) for k, v in intervals.student(found.tolist())._asdict().items()}
            yield {"first": first[0], "second": second[0], "measure": "cpu_seconds", **estimate}


def differences(results: Results) -> pd.DataFrame:
    """The contents of differences.csv."""
    frame = pd.DataFrame([*_accuracies(results), *_times(results)], columns=COLUMNS)
    return frame.astype(dict.fromkeys(COLUMNS[3:], float))


def _cell(row: Any) -> str:
    return signed(row.value) if np.isnan(row.low) else with_interval((row.value, row.low, row.high), "+.1f")


def tables(results: Results, found: pd.DataFrame) -> Iterator[Table]:
    """The `found` differences in accuracy, and those in time if there are any."""
    method = "One repeat, so there is no interval."
    if results.repeats > 1:
        method = (
            f"Means of {results.repeats} repeats, paired within each, with Student's 95 % intervals. They are not "
            "corrected for the number of comparisons."
        )
    rows, times = found[found.measure != "cpu_seconds"], found[found.measure == "cpu_seconds"]
    body = []
    for (first, second), pair in rows.groupby(["first", "second"], sort=False):
        body.append([f"{first} {MINUS} {second}", *map(_cell, pair.itertuples())])
        if pair.paper.notna().any():
            body.append(
                ["the same in Pang et al.", *(NONE if np.isnan(value) else signed(value) for value in pair.paper)]
            )
    heads = rows.drop_duplicates(["measure", "epsilon"])
    labels = [
        m.title() if np.isnan(e) else f"Attacks at ε = {budget(e)}"
        for m, e in zip(heads.measure, heads.epsilon, strict=True)
    ]
    caption = (
        f"Differences in accuracy on {results.title}, in points. A group is the mean of its models, and a column the "
        f"mean of its conditions. {method} Clean and perturbed scores use the same test images in every repeat."
    )
    yield Table("differences", caption, [["Difference", *labels]], body, stubs=1)
    if len(times):
        caption = f"Differences in CPU time for training on {results.title}, from the ratios' logarithms. {method}"
        body = [[f"{row.first} against {row.second}", _cell(row)] for row in times.itertuples()]
        yield Table("time-differences", caption, [["Training time of", "Difference (%)"]], body, stubs=1)
