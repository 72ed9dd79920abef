"""The figures on segmentation."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps

from tfp_robust import catalog
from tfp_robust.files import read_sheet
from tfp_robust.report.plot import Plot, label_axes, legend, panel_grid, picture_grid
from tfp_robust.report.text import budget
from tfp_robust.studies.segmentation.results import Segmentation

MARKERS = "sPv^Dox"
MEASURES = {"miou": "Mean IoU (%)", "miou_ratio": "Mean IoU over the clean one"}
EXPERIMENTS = {
    "architectures": "Transfer between architectures",
    "scales": "Transfer between DeepLab's input scales",
    "transformations": "Input transformations",
}


def curves(results: Segmentation, measure: str) -> Plot:
    conditions, levels = results.conditions, 255 * np.array(results.settings["epsilons"])
    figure, grid = panel_grid(len(conditions), 2, row=1.15, margins=0.5, entries=len(results.models))
    for axes, (condition, title) in zip(grid, conditions.items(), strict=True):
        for (name, model), marker in zip(results.models.items(), MARKERS, strict=False):
            values = results.direct(name, condition).groupby("epsilon")[measure].mean()
            style: dict[str, Any] = {"color": model.color, "marker": marker, "markersize": 2.2, "linewidth": 0.7}
            axes.plot(levels, values, label=model.label, clip_on=False, **style)
        axes.set(title=title, xscale="log")
        axes.set_xticks(ticks := levels[:: -(-len(levels) // 4)], [f"{level:.3g}" for level in ticks])
        axes.minorticks_off()
        axes.grid()
    grid[0].set_ylim(bottom=0)
    label_axes(figure, "L∞ budget ε, in levels of 255", MEASURES[measure])
    legend(figure)
    caption = (
        f"{MEASURES[measure]} on {results.subject()}. The attacks marked ll aim at each pixel's least likely class."
        + results.averaged
    )
    return Plot(measure.replace("_", "-"), caption, figure)


def side_label(name: str) -> str:
    kind, plus, defense = name.partition("+")
    kind, at, scale = kind.partition("@")
    return (
        catalog.DEFENSES[defense].label
        if plus
        else f"Scale {scale.replace('%', ' %')}"
        if at
        else catalog.SEGMENTERS[kind].label
    )


def matrix(results: Segmentation, experiment: str, attack: str) -> pd.DataFrame:
    """What is attacked down the side, and what is judged along the top."""
    rows = results.rows[(results.rows.experiment == experiment) & (results.rows.condition == attack)]
    names = rows.model.unique()
    return rows.pivot_table("miou", "source", "model").reindex(index=names, columns=names)


def transfer(results: Segmentation, experiment: str) -> Plot:
    rows = results.rows[results.rows.experiment == experiment].dropna(subset="epsilon")
    attacks, labels = list(rows.condition.unique()), list(map(side_label, rows.model.unique()))
    clean = (
        results.rows.query("experiment == @experiment and condition == 'clean'")
        .groupby("model", sort=False)
        .miou.mean()
    )
    margins = 0.95 + 0.6 * (len(attacks) > 2) * (len(attacks) % 2)  # an odd panel out has labels in two rows
    figure, grid = panel_grid(len(attacks), min(len(attacks), 2), row=0.35 + 0.135 * len(labels), margins=margins)
    for axes, attack in zip(grid, attacks, strict=True):
        values = np.vstack([clean, matrix(results, experiment, attack)])
        axes.imshow(values, cmap="Blues", vmin=0, vmax=1.3 * clean.max(), aspect="auto")
        for (y, x), value in np.ndenumerate(values):
            color = "white" if value > 0.75 * clean.max() else "black"
            axes.text(x, y, f"{value:.0f}", ha="center", va="center", fontsize=6, color=color)
        axes.set_title(catalog.PIXEL_ATTACKS[attack].label)
        axes.set_xticks(range(len(labels)), labels)
        axes.set_yticks(range(len(labels) + 1), ["No attack", *labels], fontsize=6)
        axes.tick_params(length=0)
        axes.tick_params(axis="x", labelrotation=90, labelsize=6)
        axes.spines[:].set_visible(False)
    caption = (
        f"{EXPERIMENTS[experiment]}: mean IoU (%) on {results.subject()} at ε = "
        f"{budget(rows.epsilon.iloc[0])}. A row is what the attack was made on, and a column what was scored."
    )
    if experiment == "transformations":
        caption += " The second row's attacker knows of none, and the others average over their own transformation."
    return Plot(f"transfer-{experiment}", caption + results.averaged, figure)


def panels(results: Segmentation) -> Plot:
    """Of the Bayesian model if there is one."""
    first = [(name, r) for name, r in zip(results.manifest["records"], results.records, strict=True) if "panel" in r]
    name, record = max(first, key=lambda pair: results.models[pair[1]["model"]].random)
    panel = record["panel"]
    images, labels, entropies = read_sheet(results.folder / name, 3, panel["frames"])
    colors = colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]
    painted = np.where(labels[..., None] == 0, 0, colors[(labels.astype(int) - 1) % len(colors)])
    heat = colormaps["magma"](entropies / 255)[..., :3]
    strips = {
        "Image": images,
        "Truth": painted[..., 0, :],
        "Prediction": painted[..., 1, :],
        "Uncertainty": heat[..., 0, :],
        "Attacked\nprediction": painted[..., 2, :],
        "Attacked\nuncertainty": heat[..., 1, :],
    }
    caption = (
        f"{results.models[record['model']].label} on random test frames of {results.title}, clean and under "
        f"{catalog.PIXEL_ATTACKS[panel['attack']].label} at ε = {budget(panel['epsilon'])}. Void is black. "
        "Uncertainty is the entropy, from none (black) to the most possible (pale)."
    )
    return Plot("panels", caption, picture_grid([(label, strip, None) for label, strip in strips.items()], left=0.62))
