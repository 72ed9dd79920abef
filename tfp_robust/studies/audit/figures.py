"""An audit's figures, each one column wide."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_robust import catalog
from tfp_robust.report.intervals import wilson
from tfp_robust.report.plot import Plot, banded, canvas, label_axes, legend, marks, panel_grid
from tfp_robust.report.text import NORMS, budget, condition_label
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.audit.tables import ALARM_CASES

FEW = 10
"""A bin of the reliability diagram with fewer images is left out."""


def _style(audit: Audit, kind: str, **changes: Any) -> dict[str, Any]:
    model, dagger = audit.models[kind], "†" * (kind in set(audit.failures.model))
    line = {"linewidth": 0.8, "linestyle": "--" if model.adversarial else "-", "markersize": 2.6}
    return marks(model) | line | {"label": model.name + dagger, "clip_on": False} | changes


def _captioned(audit: Audit, name: str, caption: str, figure: Figure) -> Plot:
    return Plot(name, caption + audit.averaged + " † A check failed." * (not audit.trusted), figure)


def _plot(audit: Audit, name: str, caption: str, figure: Figure) -> Plot:
    legend(figure)
    for axes in figure.axes:
        axes.grid()
    return _captioned(audit, name, caption, figure)


def _curves(audit: Audit, axes: Axes, condition: str, norm: str) -> None:
    epsilons = audit.settings["epsilons" if norm == "linf" else "l2_epsilons"]
    for kind in audit.models:
        points = [audit.accuracy(kind, "clean"), *(audit.accuracy(kind, condition, e) for e in epsilons)]
        (values, low, high), style, places = np.transpose(points), _style(audit, kind), np.sqrt([0, *epsilons])
        axes.fill_between(places, low, high, color=style["color"], alpha=0.25 / len(audit.models) ** 0.5, linewidth=0)
        axes.plot(places, values, **style)
    ticks: list[float] = []
    for epsilon in reversed([0.0, *epsilons]):  # as many labels as have room
        if not ticks or ticks[-1] ** 0.5 - epsilon**0.5 > 0.125 * epsilons[-1] ** 0.5:
            ticks.append(epsilon)
    axes.set_xticks(np.sqrt(ticks), [budget(epsilon, norm) for epsilon in ticks])
    axes.set(xlim=(0, epsilons[-1] ** 0.5), ylim=(0, 100), ylabel="Accuracy (%)")


def accuracy(audit: Audit, norm: str) -> Plot:
    panels = {"transfer": f"Attacks made on {audit.transfer_source}"} if audit.has_transfer and norm == "linf" else {}
    panels[catalog.in_norm("worst-case", norm)] = "Each model attacked itself (worst case)"
    figure, grid = panel_grid(len(panels), 1, row=1.6, margins=0.4, entries=len(audit.models))
    for axes, (condition, title) in zip(grid, panels.items(), strict=True):
        _curves(audit, axes, condition, norm)
        axes.set_title(title)
    grid[-1].set_xlabel(f"{NORMS[norm]} budget ε, on a square-root scale")
    caption = f"Accuracy on {audit.subject()} against the {NORMS[norm]} budget. Bands are 95 % intervals."
    return _plot(audit, f"accuracy-{norm}", caption, figure)


def alarm(audit: Audit) -> Plot:
    (epsilon,) = audit.budgets(catalog.HEADLINE)
    rows = audit.alarm[(audit.alarm.score == "entropy") & (audit.alarm.epsilon.fillna(epsilon) == epsilon)]
    cases = [case for case in ALARM_CASES if case in set(rows.condition)]
    figure, axes, places = banded([ALARM_CASES[case] for case in cases], len(audit.models))
    for kind, positions in zip(audit.models, places, strict=True):
        values = rows[rows.model == kind].groupby("condition").auroc.mean()[cases]
        axes.plot(values, positions, **_style(audit, kind, linestyle="", markersize=3.4))
    axes.axvline(0.5, color="0.4", linewidth=0.6)
    axes.set(xlim=(-0.02, 1.02), xlabel="AUROC of entropy")
    legend(figure)
    caption = (
        f"How well entropy tells errors from clean images, on {audit.subject()} at L∞ ε = {budget(epsilon)}. "
        "Left of 0.5, the errors look more certain than clean images do."
    )
    return _captioned(audit, "alarm", caption, figure)


def strengths(audit: Audit) -> Plot:
    rows = audit.rows.dropna(subset="strength")
    kinds, levels = rows.condition.unique(), rows.strength.unique()
    figure, grid = panel_grid(len(kinds), min(len(kinds), 3), row=1.15, margins=0.5, entries=len(audit.models))
    for axes, name in zip(grid, kinds, strict=True):
        axes.set(title=condition_label(name), ylim=(0, 100))
        for kind in audit.models:
            values = rows[(rows.model == kind) & (rows.condition == name)].groupby("strength").accuracy.mean()
            axes.plot(range(len(levels)), values, **_style(audit, kind, markersize=2))
        axes.set_xticks(range(len(levels)), [f"{level:g}".removeprefix("0") for level in levels])
    label_axes(figure, "Strength, as a multiple of the default", "Accuracy (%)")
    caption = (
        f"Accuracy on {audit.subject()} against the strength of each perturbation: the noise's standard deviation, "
        "or the share of the image that is hit."
    )
    return _plot(audit, "perturbations", caption, figure)


def reliability(audit: Audit) -> Plot:
    across = min(len(audit.models), 3)
    figure, grid = panel_grid(len(audit.models), across, row=2.7 / across, margins=0.4)
    for axes, kind in zip(grid, audit.models, strict=True):
        bins = audit.reliability[audit.reliability.model == kind].set_index(["dataset", "model", "repeat", "bin"])
        counts = bins.n.groupby("bin").sum()
        pooled = bins.mul(bins.n, axis=0).groupby("bin").sum().div(counts, axis=0).assign(n=counts / audit.repeats)
        pooled, style = pooled[pooled.n >= FEW], _style(audit, kind, linestyle="-")
        axes.set(xlim=(0, 100), ylim=(0, 100))
        axes.plot([0, 100], [0, 100], color="0.4", linewidth=0.6)
        low, high = np.reshape(list(map(wilson, pooled.accuracy, pooled.n.round().astype(int))), (-1, 2)).T
        axes.fill_between(pooled.confidence, low, high, color=style["color"], alpha=0.25, linewidth=0)
        axes.plot(pooled.confidence, pooled.accuracy, **style)
        axes.set(title=textwrap.fill(style["label"], 45 // across), xticks=(0, 50, 100), yticks=(0, 50, 100))
        axes.grid()
    label_axes(figure, "Confidence (%)", "Accuracy (%)")
    caption = (
        f"Reliability on {audit.subject(audit.calibration.n.iloc[0])}, clean. Below the diagonal a model is too "
        f"confident. Bins of fewer than {FEW} images are left out. Bands are Wilson's 95 % intervals for the images "
        "that one repeat has in a bin."
    )
    return _captioned(audit, "reliability", caption, figure)


def risk_coverage(audit: Audit) -> Plot:
    figure = canvas(2.4, entries=len(audit.models))
    axes = figure.subplots()
    for kind in audit.models:
        risks = audit.risk_coverage[audit.risk_coverage.model == kind].groupby("coverage").risk.mean()
        axes.plot(risks, **_style(audit, kind, markevery=[-1]))
    axes.set_yscale("symlog", linthresh=0.1, linscale=0.5)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlim=(0, 100), ylim=(0, None), xlabel="Coverage (%)", ylabel="Errors among the images kept (%)")
    caption = (
        f"Risk against coverage on {audit.subject(audit.calibration.n.iloc[0])}, clean, when the images of highest "
        "entropy are set aside first. The scale is logarithmic above 0.1."
    )
    return _plot(audit, "risk-coverage", caption, figure)
