"""An audit's results: one record for each model and repeat, as DataFrames."""

from functools import cached_property

import pandas as pd

from tfp_robust import catalog
from tfp_robust.report.examined import Examined


class Audit(Examined):
    @cached_property
    def alarm(self) -> pd.DataFrame:
        return self.frame("alarm", "model").astype(dict.fromkeys(["epsilon", "auroc", "detection", "silent"], float))

    @cached_property
    def calibration(self) -> pd.DataFrame:
        return self.frame("calibration", "model")

    @cached_property
    def reliability(self) -> pd.DataFrame:
        return self.frame("reliability", "model")

    @cached_property
    def risk_coverage(self) -> pd.DataFrame:
        return self.frame("risk_coverage", "model")

    @cached_property
    def models(self) -> dict[str, catalog.Model]:
        return {
            record["model"]: catalog.MODELS[record["model"]]
            if record["catalogued"]
            else catalog.users_model(record["model"])
            for record in self.records
        }

    @property
    def has_control(self) -> bool:
        return self.records[0]["catalogued"]

    @property
    def grouped(self) -> bool:
        return self.has_control

    @property
    def has_transfer(self) -> bool:
        return "transfer" in set(self.rows.condition)

    @property
    def transfer_source(self) -> str:
        """What the transferred attacks were made on, in words."""
        sources = set(self.rows.source[self.rows.condition == "transfer"])
        other = "the model without its defense" if sources == {"undefended"} else "the surrogate"
        return "the baseline CNN" if self.has_control else other
