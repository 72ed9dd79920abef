"""An audit's results: one record for each model and repeat, as DataFrames."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report import intervals
from tfp_robust.report.examined import Examined, unpack
from tfp_robust.report.results import select
from tfp_robust.studies.audit import image_rows, threat_results
from tfp_robust.studies.audit.requirements import Requirement

PAPER_BUDGET = 0.1
"""The first budget of Pang et al., at which the report shows transfer."""

ALARM_CASES = {"perturbations": "Perturbed", "transfer": "Transferred", "direct": "Direct", "adaptive": "Adaptive"}

DIFFERENCES = [
    *("model", "over", "condition", "norm", "epsilon", "n", "gained", "lost"),
    *("difference", "difference_low", "difference_high", "trusted", "black_box"),
]
REQUIREMENTS = ["model", "figure", "required", "accuracy", "accuracy_low", "accuracy_high", "holds", "black_box"]


class Audit(Examined):
    """Accuracy under attack, the checks, uncertainty as an alarm, and calibration."""

    @cached_property
    def alarm(self) -> pd.DataFrame:
        """A row for each model, repeat, score of uncertainty and condition."""
        return self.frame("alarm")

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """A row for each model and repeat."""
        return self.frame("calibration")

    @cached_property
    def reliability(self) -> pd.DataFrame:
        """A row for each model, repeat and bin of confidence."""
        return self.frame("reliability")

    @cached_property
    def risk_coverage(self) -> pd.DataFrame:
        """A row for each model, repeat and coverage."""
        return self.frame("risk_coverage")

    @cached_property
    def targets(self) -> pd.DataFrame:
        """A row for each model, repeat, source, target and budget: of `n` images, so many `reached` the target."""
        return self.frame("targets")

    @cached_property
    def stickers(self) -> pd.DataFrame:
        """A row for each model, repeat and class sticker, with the unseen images that it fooled."""
        return threat_results.with_paths(self.frame("stickers"), self.records)

    def class_names(self, record: dict[str, Any]) -> list[str]:
        """The name of each label in one of the records."""
        return record.get("classes") or self.manifest["data"]["classes"]

    def _by_image(self, table: Any) -> pd.DataFrame:
        """The `table` of each record that has its images' labels. Those of earlier releases have none."""
        tables = [table(record, self.class_names(record)) for record in self.records if "images" in record]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @cached_property
    def images(self) -> pd.DataFrame:
        """A row for each model, repeat and image, with its smallest breaking budget and wrong label."""
        return self._by_image(image_rows.by_image)

    @cached_property
    def classes(self) -> pd.DataFrame:
        """A row for each model, repeat, class and budget, with the accuracy and its interval."""
        return self._by_image(image_rows.by_class)

    def ranked_classes(self, model: str) -> pd.DataFrame:
        """The rows of `classes` for one model at the budget nearest to 2/255, the weakest first.

        Of equal accuracies, the one with more images comes first, and then the one that is lower over all budgets.
        """
        rows, (epsilon,) = select(self.classes, model=model, repeat=0), self.budgets(catalog.SMALL)
        rows = rows.assign(overall=rows.groupby("label").accuracy.transform("mean"))
        rows = select(rows, condition="worst-case", epsilon=epsilon)
        return rows.sort_values(["accuracy", "accuracy_high", "overall"], kind="stable").drop(columns="overall")

    @cached_property
    def differences(self) -> pd.DataFrame:
        """For each two of a user's models, clean and at each budget: the `model`'s accuracy less that of `over`."""
        found = []
        outcomes = {
            record["model"]: {
                (row["condition"], row.get("norm"), row.get("epsilon")): unpack(row["correct"], row["n"])
                for row in image_rows.main_rows(record)
            }
            for record in ([] if self.catalogued else self.records)
        }
        for over, model in combinations(outcomes, 2):
            for case, right in outcomes[model].items():
                other, black_box = outcomes[over][case], bool({model, over} & self.black_box)
                counts = len(right), np.sum(right & ~other), np.sum(other & ~right)
                trusted = not {model, over} & self.distrusted
                found.append((model, over, *case, *counts, *intervals.gain([right], [other]), trusted, black_box))
        return pd.DataFrame(found, columns=DIFFERENCES)

    @cached_property
    def requirements(self) -> pd.DataFrame:
        """A row for each model and required figure, which says whether it `holds`."""
        found = []
        for model in self.models:
            for required in map(Requirement.parse, self.settings.get("require", ())):
                measured = len(self.where(model=model, condition=required.row[0]))  # a sticker needs enough images
                figure = self.accuracy(model, *required.row) if measured else intervals.Estimate(*[np.nan] * 3)
                compared = figure.low if self.settings["lower_bound"] else figure.value
                holds = bool(round(compared, 9) >= required.least)  # 57 of 100 images give 56.99999999999999
                found.append((model, required.name, required.least, *figure, holds, model in self.black_box))
        return pd.DataFrame(found, columns=REQUIREMENTS).astype({"holds": bool})

    @property
    def passed(self) -> bool:
        """The verdict of the gate: every requirement holds for every model, and the audit trusts itself."""
        return self.trusted and bool(self.requirements.holds.all())

    @property
    def gated(self) -> bool:
        """Whether `passed` decides the command's exit status: for a user's models, or if anything is required."""
        return not self.catalogued or not self.requirements.empty

    @property
    def retried(self) -> pd.DataFrame:
        """The rows of attackers who may submit each image several times, with that number as `tries`."""
        tries = self.rows.condition.str.extract(r"^worst-case-(\d+)-tries$", expand=False)
        return self.rows.assign(tries=tries.astype(float)).dropna(subset="tries")

    @property
    def has_transfer(self) -> bool:
        """Whether attacks that were made on another model were tried."""
        return bool(self.transferred_to)

    @property
    def transferred_to(self) -> list[str]:
        """The models that met them."""
        return list(self.where(condition="transfer").model.unique())

    @property
    def transfer_source(self) -> str:
        """What the transferred attacks were made on, in words."""
        if self.catalogued:
            return "the baseline CNN"
        words = {"undefended": "the model without its defense", "surrogate": "the surrogate"}
        return " or ".join(words.get(source, source) for source in self.where(condition="transfer").source.unique())

    def headline_alarm(self, score: str) -> tuple[pd.DataFrame, dict[str, str], str]:
        """The rows of `alarm` for `score` at the customary budget, their `ALARM_CASES`, and that budget in words."""
        (epsilon,) = self.budgets(catalog.HEADLINE)
        rows = self.alarm[(self.alarm.score == score) & (self.alarm.epsilon.fillna(epsilon) == epsilon)]
        cases = {case: label for case, label in ALARM_CASES.items() if case in set(rows.condition)}
        return rows, cases, f"at L∞ ε = {budget(epsilon)}"
