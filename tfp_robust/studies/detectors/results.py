"""The results of the comparison of detectors."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from tfp_robust.files import read_sheet
from tfp_robust.report.intervals import Estimate, share
from tfp_robust.report.results import Report, select
from tfp_robust.report.stored import FIRST_COLUMNS, Label

COLUMNS = (
    *FIRST_COLUMNS,
    *("detector", "knowledge", "confidence", "attempts", "positives", "evaded", "auroc", "auroc_clean", "detection"),
    *("evasion", "median_l2", "extra_l2", "source_evasion", "false_alarms_clean", "false_alarms_noisy"),
)
CASES = {
    "fgsm": "FGSM",
    "jsma": "JSMA",
    "zero": "C&W, zero",
    "confident": "C&W, zero, confident",
    "perfect": "C&W, perfect",
    "limited": "C&W, limited",
}


class Subject(NamedTuple):
    """A detector, and the model that it watches."""

    detector: str
    model: str


class Detectors(Report):
    """How often each detector catches each attack, and how often an attacker evades it."""

    columns: ClassVar[tuple[str, ...]] = COLUMNS
    key: ClassVar[Any] = ["detector", "model"]

    @cached_property
    def models(self) -> dict[Subject, Label]:
        """Each detector's label, with its model's name if it may watch any of several."""
        found, uses = {}, Counter(record["detector"] for record in self.records)
        for record in self.records:
            shown = self.label(record["detector"])
            if record["detector"] == "posterior" or uses[record["detector"]] > self.repeats:
                shown = replace(shown, label=f"{shown.label}, {self.label(record['model']).name}")
            found[Subject(record["detector"], record["model"])] = shown
        return found

    @cached_property
    def _all(self) -> pd.DataFrame:
        rows = self.rows
        confident = (rows.knowledge == "zero") & (rows.confidence == self.settings["confidence"])
        case = rows.knowledge.mask(confident, "confident").where(rows.condition == "cw", rows.condition)
        return rows.assign(case=case, roc=self.frame("rows").get("roc"))

    @property
    def roc(self) -> pd.DataFrame:
        """Detection against false alarms, in per cent."""
        curves = self._all.dropna(subset="roc")[["detector", "model", "repeat", "case", "roc"]]
        points = curves.assign(detection=[text.split() for text in curves.pop("roc")]).explode("detection")
        return points.assign(false_alarms=points.groupby(level=0).cumcount()).astype({"detection": float})

    @property
    def subjects(self) -> list[Subject]:
        """In the order of the tables."""
        return list(self.models)

    def at(self, subject: Subject, case: str) -> pd.DataFrame:
        """A row for each repeat; `case` is a key of `CASES`, or `clean`.

        There are none unless all repeats ran the attack, since those that did are the ones where the detector held.
        """
        rows = select(self._all, detector=subject.detector, model=subject.model, case=case)
        return rows if len(rows) == self.repeats else rows[:0]

    @property
    def attacked(self) -> int:
        """The number of images that one repeat attacks."""
        return self.at(self.subjects[0], "zero").n.iloc[0]

    def evasion(self, subject: Subject, case: str) -> Estimate | None:
        """The per cent of rightly classified images that are turned wrong with no alarm, if the attack ran."""
        rows = self.at(subject, case).dropna(subset="evasion")
        return share(rows.evasion.to_numpy(), rows.attempts.to_numpy(int), self.overlap) if len(rows) else None

    def sheets(self) -> list[tuple[Subject, np.ndarray, list[bool]]]:
        """Of the first repeat: each subject's clean and evading images, and which of them did evade."""
        first = zip(self.manifest["records"], self.records, strict=True)
        return [
            (Subject(r["detector"], r["model"]), read_sheet(self.folder / name, 2, len(r["evaded"])), r["evaded"])
            for name, r in first
            if r["repeat"] == 0
        ]
