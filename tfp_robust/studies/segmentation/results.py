"""The results of the study of segmentation, or of one user's segmenter."""

from typing import ClassVar

import pandas as pd

from tfp_robust.report.results import Report, select
from tfp_robust.report.stored import FIRST_COLUMNS
from tfp_robust.studies.segmentation.datasets import FRAME_SETS

COLUMNS = (
    *FIRST_COLUMNS,
    *("experiment", "miou", "miou_ratio", "ratio_low", "ratio_high"),
    *("entropy", "auroc_entropy", "mutual_information", "auroc_mutual_information"),
)


class Segmentation(Report):
    """Each segmenter's mean IoU under each attack and budget."""

    noun: ClassVar[str] = "frames"
    columns: ClassVar[tuple[str, ...]] = COLUMNS

    @property
    def title(self) -> str:
        """The data set's name."""
        return FRAME_SETS.get(self.settings["dataset"], "the given frames")

    @property
    def grouped(self) -> bool:
        """Segmenters stand in one group."""
        return False

    @property
    def class_iou(self) -> pd.DataFrame:
        """On the clean test frames."""
        return pd.DataFrame(
            {"model": record["model"], "repeat": record["repeat"], "class": label, "iou": iou}
            for record in self.records
            if "class_iou" in record
            for label, iou in enumerate(record["class_iou"])
        ).astype({"iou": float})

    @property
    def conditions(self) -> dict[str, str]:
        """The label of each attack, and of the worst case."""
        return {name: self.label(name).label for name in self.settings["attacks"]} | {"worst-case": "Worst case"}

    def attacking(self, condition: str, epsilon: float | None = None) -> pd.DataFrame:
        """The rows of attacks on each model itself: one for each repeat, and for each budget unless one is given."""
        rows = self.where(experiment="direct", condition=condition)
        rows = rows[rows.source.isna() | (rows.source == rows.model)]
        return rows if epsilon is None else select(rows, epsilon=epsilon)

    def direct(self, model: str, condition: str, epsilon: float | None = None) -> pd.DataFrame:
        """The same for one model."""
        return select(self.attacking(condition, epsilon), model=model)
