"""An audit's results: one record for each model and repeat, as DataFrames."""

import base64
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.report import intervals
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.stored import Stored

COLUMNS = (
    *("dataset", "model", "repeat", "condition", "source", "epsilon", "n", "accuracy", "linf_max"),
    *("norm", "l2_max", "accuracy_low", "accuracy_high", "strength", "trusted"),
)


def pack(correct: np.ndarray) -> str:
    """One bit for each image, so that a record can give paired intervals."""
    return base64.b64encode(np.packbits(correct).tobytes()).decode()


def unpack(text: str, count: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8), count=count).astype(bool)


class Audit(Stored):
    def _frame(self, table: str) -> pd.DataFrame:
        about = {"dataset": self.settings["dataset"]}
        return pd.DataFrame(
            about | {"model": record["model"], "repeat": record["repeat"]} | row
            for record in self.records
            for row in record[table]
        )

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The contents of results.csv: an accuracy for each model, condition and budget."""
        rows = self._frame("rows")
        rows[["accuracy_low", "accuracy_high"]] = list(map(intervals.wilson, rows.accuracy, rows.n))
        failed = set(self.failures[["model", "repeat"]].itertuples(index=False, name=None))
        rows["trusted"] = [key not in failed for key in zip(rows.model, rows["repeat"], strict=True)]
        return rows.reindex(columns=COLUMNS)

    @property
    def worst_case(self) -> pd.DataFrame:
        """The headline: the rows of the worst case in L-infinity."""
        columns = ["model", "repeat", "epsilon", "accuracy", "accuracy_low", "accuracy_high", "trusted"]
        return self.rows.loc[self.rows.condition == "worst-case", columns].reset_index(drop=True)

    @cached_property
    def checks(self) -> pd.DataFrame:
        return self._frame("checks").astype({"images": "Int64"})

    @property
    def failures(self) -> pd.DataFrame:
        return self.checks[self.checks.status == "fail"]

    @property
    def trusted(self) -> bool:
        """No check failed. If one did, the true accuracy under attack may be lower than the one found."""
        return self.failures.empty

    @cached_property
    def alarm(self) -> pd.DataFrame:
        return self._frame("alarm").astype(dict.fromkeys(["epsilon", "auroc", "detection", "silent"], float))

    @cached_property
    def calibration(self) -> pd.DataFrame:
        return self._frame("calibration")

    @cached_property
    def reliability(self) -> pd.DataFrame:
        return self._frame("reliability")

    @cached_property
    def risk_coverage(self) -> pd.DataFrame:
        return self._frame("risk_coverage")

    @cached_property
    def models(self) -> dict[str, catalog.Model]:
        """How each model is named and drawn."""
        own = {"group": "Other", "color": "#0072B2", "convolutions": "point", "head": "point"}
        return {
            record["model"]: catalog.MODELS[record["model"]]
            if record["catalogued"]
            else catalog.Model(label=record["model"], **own)  # type: ignore[arg-type]
            for record in self.records
        }

    @property
    def repeats(self) -> int:
        return len(self.records) // len(self.models)

    @property
    def has_control(self) -> bool:
        return self.records[0]["catalogued"]

    @property
    def has_transfer(self) -> bool:
        return "transfer" in set(self.rows.condition)

    @property
    def transfer_source(self) -> str:
        """What the transferred attacks were made on, in words."""
        sources = set(self.rows.source[self.rows.condition == "transfer"])
        other = "the model without its defense" if sources == {"undefended"} else "the surrogate"
        return "the baseline CNN" if self.has_control else other

    def budgets(self, *wanted: float) -> list[float]:
        """The audit's own L-infinity budgets that lie nearest to these."""
        return sorted({catalog.nearest(self.settings["epsilons"], epsilon) for epsilon in wanted})

    def _correct(self, model: str, condition: str, epsilon: float | None) -> list[np.ndarray]:
        rows = (row for record in self.records if record["model"] == model for row in record["rows"])
        return [
            unpack(r["correct"], r["n"]) for r in rows if (r["condition"], r.get("epsilon")) == (condition, epsilon)
        ]

    def accuracy(self, model: str, condition: str, epsilon: float | None = None) -> Estimate:
        return intervals.accuracy(self._correct(model, condition, epsilon))

    def gain(self, model: str, condition: str, epsilon: float | None = None, over: str = catalog.CONTROL) -> Estimate:
        return intervals.gain(self._correct(model, condition, epsilon), self._correct(over, condition, epsilon))

    def write(self, folder: Path | str) -> Path:
        """Write the records and the report into `folder`, and return its README.md."""
        return resolve_name("tfp_robust.report.writing:export")(self, Path(folder)).folder / "README.md"

    def __str__(self) -> str:
        return resolve_name("tfp_robust.report.audit.findings:summary")(self)
