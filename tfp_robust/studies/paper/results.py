"""A study's stored results: its manifest, and the record of each repeat that the manifest lists."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from tfp_robust.files import read_sheet
from tfp_robust.report.results import Report, select
from tfp_robust.report.stored import FIRST_COLUMNS, SAMPLES, Label
from tfp_robust.report.text import listed

COLUMNS = (
    *FIRST_COLUMNS,
    *("balanced_accuracy", "clean_accuracy", "clean_balanced_accuracy", "linf_mean", "l2_mean", "mean_change"),
    *("zero_gradient", "no_gradient", "success_rate", "minimal_l2", "minimal_linf"),
)
UNEVEN = 1.5
"""Classes are uneven if the largest has this many times the test images of the smallest."""


class Results(Report):
    """Each model's accuracy under each perturbation and transferred attack, and how it was trained."""

    columns: ClassVar[tuple[str, ...]] = COLUMNS

    @classmethod
    def read(cls, folder: Path | str, manifest: dict[str, Any] | None = None) -> Self:
        """The results in `folder`. Their manifest gains each repeat's seeds and machine, for those who read it."""
        results = super().read(folder, manifest)
        repeats = [
            {"seeds": {model["model"]: model["seed"] for model in record["models"]}, **record["environment"]}
            for record in results.records
        ]
        return replace(results, manifest=results.manifest | {"repeats": repeats})

    @cached_property
    def models(self) -> dict[str, Label]:
        """How each model is named and drawn."""
        return {name: self.label(name) for name in self.settings["models"]}

    @property
    def attacked(self) -> int:
        """The number of images that one repeat attacks."""
        return self.at(self.settings["epsilons"][0]).n.iloc[0]

    @property
    def uneven(self) -> bool:
        """Whether the classes differ enough in size to call for balanced accuracy."""
        counts = [count for count in self.manifest["data"]["test_images_by_class"] if count]
        return max(counts) >= UNEVEN * min(counts)

    @property
    def sharing(self) -> str:
        """A warning for training times, if there is cause."""
        machines = [record["environment"] for record in self.records]
        shared = sum(machine.get("on_workers", False) for machine in machines)
        threads = sorted({machine.get("threads", machine["cpus"]) for machine in machines})
        warning = ""
        if shared:
            warning += f"{shared} of {len(machines)} repeats ran on workers beside other jobs, so go by CPU seconds. "
        if len(threads) > 1:
            warning += f"Repeats had {listed(list(map(str, threads)))} threads, which adds to the spread. "
        return warning

    def at(self, epsilon: float | None) -> pd.DataFrame:
        """The rows of the attacks at one budget, or for None those of the clean and the perturbed images."""
        return self.where(epsilon=epsilon)

    def paper(self, epsilon: float | None) -> pd.DataFrame:
        """The same rows of Pang et al.'s tables; empty for a data set or budget that they lack."""
        return select(self._papers_rows, dataset=self.settings["dataset"], epsilon=epsilon)

    @cached_property
    def _papers_rows(self) -> pd.DataFrame:
        return pd.read_csv(Path(__file__).with_name("pang2021.csv"))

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
