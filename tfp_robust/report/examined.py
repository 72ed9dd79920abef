"""Results whose rows keep each image's outcome, so that differences between models can be paired."""

import base64
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.report import intervals
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.results import Report, select
from tfp_robust.report.stored import FIRST_COLUMNS

COLUMNS = (*FIRST_COLUMNS, "norm", "l2_max", "accuracy_low", "accuracy_high", "strength", "trusted")


def pack(correct: np.ndarray) -> str:
    """Booleans `[images]` as text, with one bit for each."""
    return base64.b64encode(np.packbits(correct).tobytes()).decode()


def unpack(text: str, count: int) -> np.ndarray:
    """The booleans `[count]` that `pack` was given."""
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=count).astype(bool)


class Examined(Report):
    """An accuracy for each model, condition and budget, with its 95 % interval."""

    columns: ClassVar[tuple[str, ...]] = COLUMNS

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The contents of results.csv."""
        rows = super().rows
        rows[["accuracy_low", "accuracy_high"]] = list(map(intervals.wilson, rows.accuracy, rows.n))
        stated = any("black_box" in record for record in self.records)
        return rows.assign(black_box=rows.model.isin(self.black_box)) if stated else rows

    @property
    def worst_case(self) -> pd.DataFrame:
        """The headline: the rows of the worst case in L-infinity."""
        columns = ["model", "repeat", "epsilon", "accuracy", "accuracy_low", "accuracy_high", "trusted"]
        return self.where(condition="worst-case").filter([*columns, "black_box"]).reset_index(drop=True)

    @cached_property
    def _outcomes(self) -> pd.DataFrame:
        return self.frame("rows")

    def _correct(self, model: str, condition: str, epsilon: float | None, **more: str) -> list[np.ndarray]:
        rows = select(self._outcomes, model=model, condition=condition, epsilon=epsilon, **more)
        return list(map(unpack, rows.correct, rows.n))

    def _overlap(self, condition: str) -> float:
        return 1.0 if condition == "clean-test" else self.overlap

    def accuracy(self, model: str, condition: str, epsilon: float | None = None, **more: str) -> Estimate:
        """In per cent, over all repeats. `more` selects rows by further columns."""
        return intervals.accuracy(self._correct(model, condition, epsilon, **more), self._overlap(condition))

    def gain(
        self, model: str, condition: str, epsilon: float | None = None, over: str = catalog.CONTROL, **more: str
    ) -> Estimate:
        """The accuracy of `model` less that of `over` on the same images, in points."""
        own, other = (self._correct(name, condition, epsilon, **more) for name in (model, over))
        return intervals.gain(own, other, self._overlap(condition))
