"""A study's stored results: its manifest, and the record of each repeat that the manifest lists."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from tfp_robust.files import read_sheet
from tfp_robust.report.stored import FIRST_COLUMNS, SAMPLES, Stored
from tfp_robust.report.text import listed

COLUMNS = (
    *FIRST_COLUMNS,
    *("balanced_accuracy", "clean_accuracy", "clean_balanced_accuracy", "linf_mean", "l2_mean", "mean_change"),
    *("zero_gradient", "no_gradient", "success_rate", "minimal_l2", "minimal_linf"),
)
UNEVEN = 1.5
"""Classes are uneven if the largest has this many times the test images of the smallest."""


class Results(Stored):
    def provenance(self) -> dict[str, Any]:
        seeds = [{model["model"]: model["seed"] for model in record["models"]} for record in self.records]
        return {
            "repeats": [{"seeds": s, **record["environment"]} for s, record in zip(seeds, self.records, strict=True)]
        }

    @property
    def attacked(self) -> int:
        return self.at(self.settings["epsilons"][0]).n.iloc[0]

    @property
    def uneven(self) -> bool:
        counts = [count for count in self.manifest["data"]["test_images_by_class"] if count]
        return max(counts) >= UNEVEN * min(counts)

    @property
    def sharing(self) -> str:
        """A warning for training times, if there is cause."""
        machines = [record["environment"] for record in self.records]
        shared = sum(machine.get("on_workers", False) for machine in machines)
        threads = sorted({machine.get("threads", machine["cpus"]) for machine in machines})
        warning = f"{shared} of {len(machines)} repeats ran on workers beside other jobs, so go by CPU seconds. "
        mixed = f"Repeats had {listed(list(map(str, threads)))} threads, which adds to the spread. "
        return warning * bool(shared) + mixed * (len(threads) > 1)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The contents of results.csv."""
        frame = pd.DataFrame([row for record in self.records for row in record["rows"]], columns=COLUMNS)
        return frame.astype(dict.fromkeys(COLUMNS[7:], float) | {"epsilon": float}).astype(
            {"zero_gradient": "Int64", "no_gradient": "Int64"}
        )

    def at(self, epsilon: float | None) -> pd.DataFrame:
        """The rows of the attacks at one budget, or for None those of the clean and the perturbed images."""
        return select(self.rows, epsilon)

    def paper(self, epsilon: float | None) -> pd.DataFrame:
        """The same rows of Pang et al.'s tables; empty for a data set or budget that they lack."""
        return select(self._papers_rows, epsilon)

    @cached_property
    def _papers_rows(self) -> pd.DataFrame:
        figures = pd.read_csv(Path(__file__).with_name("pang2021.csv"))
        return figures[figures.dataset == self.settings["dataset"]]

    @cached_property
    def epochs(self) -> pd.DataFrame:
        """The contents of training.csv: one row for each model, repeat and epoch."""
        return pd.DataFrame(
            {"model": model["model"], "repeat": record["repeat"], "epoch": epoch, **entry}
            for record in self.records
            for model in record["models"]
            for epoch, entry in enumerate(model["history"], 1)
        )

    def samples(self) -> list[dict[str, Any]]:
        """The first repeat's sample rows, each with its uint8 `images`."""
        strips = read_sheet(self.folder / self.manifest["records"][0], len(self.records[0]["samples"]), SAMPLES)
        return [row | {"images": strip} for row, strip in zip(self.records[0]["samples"], strips, strict=True)]


def select(rows: pd.DataFrame, epsilon: float | None) -> pd.DataFrame:
    return rows[rows.epsilon.isna() if epsilon is None else rows.epsilon == epsilon]
