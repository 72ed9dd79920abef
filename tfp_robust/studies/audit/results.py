"""An audit's results: one record for each model and repeat, as DataFrames."""

from functools import cached_property

import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.examined import Examined

PAPER_BUDGET = 0.1
"""The first budget of Pang et al., at which the report shows transfer."""

ALARM_CASES = {"perturbations": "Perturbed", "transfer": "Transferred", "direct": "Direct", "adaptive": "Adaptive"}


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

    @property
    def retried(self) -> pd.DataFrame:
        """The rows of attackers who may submit each image several times, with that number as `tries`."""
        tries = self.rows.condition.str.extract(r"^worst-case-(\d+)-tries$", expand=False)
        return self.rows.assign(tries=tries.astype(float)).dropna(subset="tries")

    @property
    def has_transfer(self) -> bool:
        """Whether attacks that were made on another model were tried."""
        return "transfer" in set(self.rows.condition)

    @property
    def transfer_source(self) -> str:
        """What the transferred attacks were made on, in words."""
        if self.catalogued:
            return "the baseline CNN"
        undefended = set(self.where(condition="transfer").source) == {"undefended"}
        return "the model without its defense" if undefended else "the surrogate"

    def headline_alarm(self, score: str) -> tuple[pd.DataFrame, dict[str, str], str]:
        """The rows of `alarm` for `score` at the customary budget, their `ALARM_CASES`, and that budget in words."""
        (epsilon,) = self.budgets(catalog.HEADLINE)
        rows = self.alarm[(self.alarm.score == score) & (self.alarm.epsilon.fillna(epsilon) == epsilon)]
        cases = {case: label for case, label in ALARM_CASES.items() if case in set(rows.condition)}
        return rows, cases, f"at L∞ ε = {budget(epsilon)}"
