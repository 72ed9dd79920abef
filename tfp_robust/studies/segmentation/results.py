"""The results of the study of segmentation, or of one user's segmenter."""

from functools import cached_property
from typing import ClassVar

import pandas as pd

from tfp_robust import catalog
from tfp_robust.report.stored import FIRST_COLUMNS, Stored
from tfp_robust.report.text import budget

COLUMNS = (
    *FIRST_COLUMNS,
    "experiment",
    "miou",
    "miou_ratio",
    "ratio_low",
    "ratio_high",
    "entropy",
    "auroc_entropy",
    "mutual_information",
    "auroc_mutual_information",
)


class Segmentation(Stored):
    noun: ClassVar[str] = "frames"

    @property
    def title(self) -> str:
        return catalog.FRAME_SETS.get(self.settings["dataset"], "the given frames")

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The contents of results.csv."""
        return self.frame("rows").reindex(columns=COLUMNS).astype(dict.fromkeys(["epsilon", *COLUMNS[10:]], float))

    @cached_property
    def models(self) -> dict[str, catalog.Model]:
        """How each model is named and drawn."""
        names = [record["model"] for record in self.records if "model" in record]
        if self.from_study:
            return {name: catalog.SEGMENTERS[name] for name in names}
        return {name: catalog.users_model(name) for name in names}

    @property
    def class_iou(self) -> pd.DataFrame:
        """On the clean test frames."""
        classes = self.manifest["data"]["classes"]
        return pd.DataFrame(
            {"model": record["model"], "repeat": record["repeat"], "class": label, "iou": iou}
            for record in self.records
            if "class_iou" in record
            for label, iou in zip(range(len(classes)), record["class_iou"], strict=True)
        ).astype({"iou": float})

    @property
    def conditions(self) -> dict[str, str]:
        return {name: catalog.PIXEL_ATTACKS[name].label for name in self.settings["attacks"]} | {
            "worst-case": "Worst case"
        }

    def direct(self, model: str, condition: str, epsilon: float | None = None) -> pd.DataFrame:
        """The rows of attacks on the model itself: one for each repeat, and for each budget unless one is given."""
        rows = self.rows[(self.rows.experiment == "direct") & (self.rows.model == model)]
        rows = rows[(rows.condition == condition) & (rows.source.fillna(model) == model)]
        return rows if epsilon is None else rows[rows.epsilon == epsilon]

    def __str__(self) -> str:
        width, epsilons = max(map(len, [*self.models, "Worst-case mean IoU (%)"])) + 2, self.settings["epsilons"]
        lines = [f"{'Worst-case mean IoU (%)':{width}}{'clean':>6}" + "".join(f"{budget(e):>9}" for e in epsilons)]
        for name in self.models:
            cells = (f"{self.direct(name, 'worst-case', epsilon).miou.mean():9.1f}" for epsilon in epsilons)
            lines.append(f"{name:{width}}{self.direct(name, 'clean').miou.mean():6.1f}{''.join(cells)}")
        return "\n".join([*lines, f"On {self.rows.n.iloc[0]:,} frames of {self.title}."])
