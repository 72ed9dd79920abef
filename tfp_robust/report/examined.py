"""Results with one record for each model and repeat, each of accuracies and of the audit's checks."""

import abc
import base64
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.report import intervals
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.stored import FIRST_COLUMNS, Stored

COLUMNS = (
    *FIRST_COLUMNS,
    *("norm", "l2_max", "accuracy_low", "accuracy_high", "strength", "trusted"),
)


def pack(correct: np.ndarray) -> str:
    """One bit for each image, so that a record can give paired intervals."""
    return base64.b64encode(np.packbits(correct).tobytes()).decode()


def unpack(text: str, count: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=count).astype(bool)


class Examined(Stored):
    columns: ClassVar[tuple[str, ...]] = COLUMNS

    @property
    @abc.abstractmethod
    def models(self) -> dict[str, catalog.Model]:
        """How each model is named and drawn."""

    @property
    def grouped(self) -> bool:
        """Whether a table's rows need their groups."""
        return True

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The contents of results.csv: an accuracy for each model, condition and budget."""
        rows = self.frame("rows", "model")
        rows[["accuracy_low", "accuracy_high"]] = list(map(intervals.wilson, rows.accuracy, rows.n))
        failed = set(self.failures[["model", "repeat"]].itertuples(index=False, name=None))
        rows["trusted"] = [key not in failed for key in zip(rows.model, rows["repeat"], strict=True)]
        return rows.reindex(columns=self.columns)

    @property
    def worst_case(self) -> pd.DataFrame:
        """The headline: the rows of the worst case in L-infinity."""
        columns = ["model", "repeat", "epsilon", "accuracy", "accuracy_low", "accuracy_high", "trusted"]
        return self.rows.loc[self.rows.condition == "worst-case", columns].reset_index(drop=True)

    @cached_property
    def checks(self) -> pd.DataFrame:
        return self.frame("checks", "model").astype({"images": "Int64"})

    @property
    def failures(self) -> pd.DataFrame:
        return self.checks[self.checks.status == "fail"]

    @property
    def trusted(self) -> bool:
        """No check failed. If one did, the true accuracy under attack may be lower than the one found."""
        return self.failures.empty

    def budgets(self, *wanted: float) -> list[float]:
        """The audit's own L-infinity budgets that lie nearest to these."""
        return sorted({catalog.nearest(self.settings["epsilons"], epsilon) for epsilon in wanted})

    def _correct(self, model: str, condition: str, epsilon: float | None, **more: str) -> list[np.ndarray]:
        wanted = {"condition": condition, "epsilon": epsilon, **more}
        rows = (row for record in self.records if record["model"] == model for row in record["rows"])
        return [unpack(r["correct"], r["n"]) for r in rows if all(r.get(k) == v for k, v in wanted.items())]

    def _overlap(self, condition: str) -> float:
        return 1.0 if condition == "clean-test" else self.overlap

    def accuracy(self, model: str, condition: str, epsilon: float | None = None, **more: str) -> Estimate:
        return intervals.accuracy(self._correct(model, condition, epsilon, **more), self._overlap(condition))

    def gain(
        self, model: str, condition: str, epsilon: float | None = None, over: str = catalog.CONTROL, **more: str
    ) -> Estimate:
        own, other = (self._correct(name, condition, epsilon, **more) for name in (model, over))
        return intervals.gain(own, other, self._overlap(condition))
