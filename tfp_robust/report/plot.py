"""What all figures share: one column's width, a style for print, and each model's mark."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tfp_robust.catalog import Model

COLUMN_INCHES = 3.3
STYLE = {
    "font.size": 7,
    "axes.titlesize": 7,
    "figure.labelsize": 7,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "0.88",
    "grid.linewidth": 0.4,
    "xtick.major.width": 0.5,
    "ytick.major.width": 0.5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType: publishers refuse matplotlib's default, Type 3
    "text.parse_math": False,  # a class may be called "$5"
    "savefig.dpi": 300,
}
MARKERS = {"CNN": "s", "F-BNN": "D", "BNN": "o", "Other": "^", "Adv. trained": "v"}


def marks(model: Model) -> dict[str, Any]:
    edge = {"markersize": 3.4, "markeredgecolor": "black", "markeredgewidth": 0.3}
    return {"marker": MARKERS[model.group], "color": model.color, **edge}


def canvas(height: float, *, entries: int = 0) -> Figure:
    """`height` inches high, and higher by the room for a `legend` of `entries`."""
    return Figure((COLUMN_INCHES, height + 0.14 * -(-entries // 3)), layout="constrained")


def panel_grid(count: int, across: int, *, row: float, margins: float, entries: int = 0) -> tuple[Figure, list[Axes]]:
    """`count` panels on the same scales, with tick labels on the outer ones. `row` and `margins` are heights."""
    down = -(-count // across)
    figure = canvas(margins + row * down, entries=entries)
    grid = list(figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel())
    for spare in grid[count:]:
        spare.set_visible(False)
    for lowest in grid[:count][-across:]:
        lowest.tick_params(labelbottom=True)
    return figure, grid[:count]


def label_axes(figure: Figure, x: str, y: str) -> None:
    """Once for all panels."""
    figure.supxlabel(x)
    figure.supylabel(y)


def legend(figure: Figure) -> None:
    """That of the first panel, above all."""
    spacing: dict[str, Any] = {"handletextpad": 0.3, "columnspacing": 0.7, "handlelength": 1.6, "labelspacing": 0.3}
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper center", ncols=3, fontsize=6.5, borderpad=0, **spacing)


def banded(labels: Sequence[str], models: int) -> tuple[Figure, Axes, np.ndarray]:
    """A dot plot with a band for each label, and each model's place in each band. Up to 12 marks stay apart."""
    figure = canvas(0.6 + np.clip(0.06 * models, 0.3, 0.72) * len(labels), entries=models)
    axes, bands = figure.subplots(), np.arange(len(labels))
    for band in bands[::2]:
        axes.axhspan(band - 0.5, band + 0.5, color="0.95", linewidth=0, zorder=0)
    axes.set_yticks(bands, labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure, axes, bands + np.linspace(-0.5, 0.5, models + 2)[1:-1, None]


def picture_grid(strips: Sequence[tuple[str, np.ndarray, Any]], *, left: float, headings: Sequence[str] = ()) -> Figure:
    """A row for each of the `strips`: its label, its images, and which of them to mark with a cross, if any.

    `left` is the labels' room in inches.
    """
    count, height, width = strips[0][1].shape[:3]
    across, top = (COLUMN_INCHES - left) / max(count, 3), 0.26 * bool(headings)
    down = across * height / width
    figure = Figure((COLUMN_INCHES, top + down * len(strips)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-left / across, max(count, 3)), ylim=(len(strips), -top / down))
    axes.set_axis_off()
    outline = [patheffects.withStroke(linewidth=1.8, foreground="black")]
    for y, (label, images, crossed) in enumerate(strips):
        axes.text(-0.03 / across, y + 0.5, label, ha="right", va="center")
        for x, image in enumerate(images):
            axes.imshow(image, extent=(x + 0.03, x + 0.97, y + 0.97, y + 0.03), interpolation="nearest", aspect="auto")
            if crossed is not None and crossed[x]:
                axes.plot(x + 0.82, y + 0.18, "wx", markersize=3, markeredgewidth=0.8, path_effects=outline)
    for x, heading in enumerate(headings):
        axes.text(x + 0.5, -0.05, heading, ha="center", va="bottom", linespacing=1)
    return figure


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    def save(self, folder: Path) -> None:
        self.figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})
        self.figure.savefig(folder / f"{self.name}.png")
