"""The results of the comparison of detectors."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.files import read_sheet
from tfp_robust.report.intervals import Estimate, share
from tfp_robust.report.stored import FIRST_COLUMNS, Stored
from tfp_robust.report.text import mean_of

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
    detector: str
    model: str

    @property
    def label(self) -> str:
        own = catalog.DETECTORS[self.detector].label
        return f"{own}, {catalog.MODELS[self.model].name}" if self.detector == "posterior" else own


class Detectors(Stored):
    @cached_property
    def _all(self) -> pd.DataFrame:
        frame = self.frame("rows", "model", "detector").reindex(columns=[*COLUMNS, "roc"])
        frame = frame.astype(dict.fromkeys(["epsilon", *COLUMNS[11:]], float))
        confident = (frame.knowledge == "zero") & (frame.confidence == self.settings["confidence"])
        return frame.assign(
            case=frame.knowledge.mask(confident, "confident").where(frame.condition == "cw", frame.condition)
        )

    @property
    def rows(self) -> pd.DataFrame:
        """The contents of results.csv."""
        return self._all[list(COLUMNS)].astype(dict.fromkeys(["attempts", "positives", "evaded"], "Int64"))

    @property
    def roc(self) -> pd.DataFrame:
        """Detection against false alarms, in per cent."""
        curves = self._all.dropna(subset="roc")[["detector", "model", "repeat", "case", "roc"]]
        points = curves.assign(detection=[text.split() for text in curves.pop("roc")]).explode("detection")
        return points.assign(false_alarms=points.groupby(level=0).cumcount()).astype({"detection": float})

    @property
    def subjects(self) -> list[Subject]:
        return list(dict.fromkeys(Subject(record["detector"], record["model"]) for record in self.records))

    def at(self, subject: Subject, case: str) -> pd.DataFrame:
        """A row for each repeat; `case` is a key of `CASES`, or `clean`.

        There are none unless all repeats ran the attack, since those that did are the ones where the detector held.
        """
        rows = self._all
        rows = rows[(rows.detector == subject.detector) & (rows.model == subject.model) & (rows.case == case)]
        return rows if len(rows) == self.repeats else rows[:0]

    @property
    def attacked(self) -> int:
        return self.at(self.subjects[0], "zero").n.iloc[0]

    def evasion(self, subject: Subject, case: str) -> Estimate | None:
        rows = self.at(subject, case).dropna(subset="evasion")
        return share(rows.evasion.to_numpy(), rows.attempts.to_numpy(int), self.overlap) if len(rows) else None

    def __str__(self) -> str:
        width = max(len(subject.label) for subject in self.subjects) + 2
        lines = [f"{'Fooled with no alarm (%)':{width}}" + "".join(f"{case:>11}" for case in CASES)]
        for subject in self.subjects:
            cells = (f"{mean_of(self.at(subject, case).evasion, '.1f'):>11}" for case in CASES)
            lines.append(f"{subject.label:{width}}{''.join(cells)}")
        return "\n".join(lines)

    def sheets(self) -> list[tuple[Subject, np.ndarray, list[bool]]]:
        """Of the first repeat: each subject's clean and evading images, and which of them did evade."""
        first = zip(self.manifest["records"], self.records, strict=True)
        return [
            (Subject(r["detector"], r["model"]), read_sheet(self.folder / name, 2, len(r["evaded"])), r["evaded"])
            for name, r in first
            if r["repeat"] == 0
        ]
