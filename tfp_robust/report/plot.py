"""What all figures share: one column's width, a style for print, and each model's mark."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tfp_robust.catalog import Model

COLUMN_INCHES = 3.3
STYLE = {
    "font.size": 7,
    "axes.titlesize": 7,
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


@dataclass(frozen=True)
class Plot:
    name: str
    caption: str
    figure: Figure

    def save(self, folder: Path) -> None:
        self.figure.savefig(folder / f"{self.name}.pdf", metadata={"CreationDate": None})
        self.figure.savefig(folder / f"{self.name}.png")
