"""The base of every study's results."""

import shutil
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from tfp_robust import catalog
from tfp_robust.errors import InputError
from tfp_robust.files import read_json, write_json
from tfp_robust.report.document import Document
from tfp_robust.report.stored import FIRST_COLUMNS, FORMAT, Label, labels_of, read_manifest
from tfp_robust.report.writing import publish

RECORD_KEYS = ("model", "detector", "repeat")


def select(rows: pd.DataFrame, **wanted: Any) -> pd.DataFrame:
    """The `rows` that have the `wanted` value in each named column. None stands for an empty cell."""
    for column, value in wanted.items():
        rows = rows[rows[column].isna() if value is None else rows[column] == value]
    return rows


@dataclass(frozen=True)
class Report:
    """A study's manifest and records, as DataFrames and as a document. A study's subclass adds `document`."""

    folder: Path
    manifest: dict[str, Any] = field(repr=False)
    records: list[dict[str, Any]] = field(repr=False)

    noun: ClassVar[str] = "images"
    columns: ClassVar[tuple[str, ...]] = FIRST_COLUMNS
    key: ClassVar[Any] = "model"  # the column, or the list of columns, whose values are the keys of `models`

    @classmethod
    def read(cls, folder: Path | str, manifest: dict[str, Any] | None = None) -> Self:
        """The results in `folder`, by the manifest that is there unless one is given."""
        manifest = to_jsonable_python(manifest) or read_manifest(Path(folder))
        records = [read_json(Path(folder, name), version=FORMAT) for name in manifest["records"]]
        return cls(Path(folder), manifest, records)

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        raise NotImplementedError

    def write(self, folder: Path | str) -> Path:
        """Write the records and the report into `folder`, and return its README.md.

        A folder that holds anything but a report is refused.
        """
        folder = Path(folder).resolve()
        if not (folder / "manifest.json").exists() and {path.name for path in folder.glob("[!.]*")} - {"records"}:
            raise InputError(f"{folder} holds other files, which the report might replace: name a new folder")
        for name, record in zip(self.manifest["records"], self.records, strict=True):
            write_json(folder / name, record)
            if (sheet := (self.folder / name).with_suffix(".png")).exists() and self.folder.resolve() != folder:
                shutil.copy(sheet, (folder / name).parent)
        return publish(replace(self, folder=folder)).folder / "README.md"

    @property
    def settings(self) -> dict[str, Any]:
        """Those of the run, with every default filled in."""
        return self.manifest["settings"]

    @property
    def title(self) -> str:
        """The data set's name."""
        return catalog.DATASETS.get(self.settings["dataset"], self.settings["dataset"])

    @property
    def from_study(self) -> bool:
        """Whether a pipeline read the data. Otherwise a user gave them as arrays."""
        return "data" in self.manifest

    @property
    def repeats(self) -> int:
        """How often the study was run, each time from other seeds."""
        return len({record["repeat"] for record in self.records})

    @property
    def attacked(self) -> int:
        """The number of images that one repeat attacks."""
        return self.records[0]["rows"][0]["n"]

    @property
    def overlap(self) -> float:
        """The share of one repeat's attacked images that another is expected to attack too."""
        return self.attacked / self.manifest["data"]["images"]["test"] if self.from_study else 1.0

    def subject(self, count: int | None = None) -> str:
        """What was measured on, in words: by default the attacked images."""
        count = count or self.attacked
        return f"{count:,} test {self.noun} of {self.title}" if self.from_study else f"{count:,} {self.noun}"

    def budgets(self, *wanted: float) -> list[float]:
        """The run's own L-infinity budgets that lie nearest to these."""
        return sorted({catalog.nearest(self.settings["epsilons"], epsilon) for epsilon in wanted})

    @cached_property
    def _labels(self) -> dict[str, Label]:
        return labels_of(self.manifest)

    def label(self, name: str) -> Label:
        """How the model or the method `name` is shown."""
        return self._labels.get(name, Label("Own", name.rpartition(":")[2]))

    @property
    def catalogued(self) -> bool:
        """Whether a study trained the models. Otherwise they are a user's files or objects, with any names."""
        return self.records[0].get("catalogued", self.from_study)

    @property
    def grouped(self) -> bool:
        """Whether a table's rows need their groups."""
        return self.catalogued

    @cached_property
    def models(self) -> dict[Any, Label]:
        """What tables have a row for and figures a mark, in order."""
        names = [record["model"] for record in self.records if "model" in record]
        if self.catalogued:
            return {name: self.label(name) for name in names}
        colors = cycle([Label.color, *catalog.OWN_COLORS])
        return {name: Label("Other", name + " (black-box)" * (name in self.black_box), next(colors)) for name in names}

    @cached_property
    def black_box(self) -> set[str]:
        """The models that gave no gradients, so that they met only queries and transferred attacks."""
        return {record["model"] for record in self.records if record.get("black_box")}

    def frame(self, table: str) -> pd.DataFrame:
        """The rows of `table` in all records, each with the data set and with its record's model and repeat."""
        rows = []
        for record in self.records:
            about = {"dataset": self.settings["dataset"]} | {key: record[key] for key in RECORD_KEYS if key in record}
            for row in record.get(table, ()):
                rows.append(about | {key: np.nan if value is None else value for key, value in row.items()})
        return pd.DataFrame(rows)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The contents of results.csv. Where there are checks, `trusted` says whether the row's model passed them."""
        rows = self.frame("rows").reindex(columns=self.columns)
        if self.checks.empty:
            return rows
        keys = [key for key in RECORD_KEYS if key in self.checks]
        passed = self.checks.assign(passed=self.checks.status != "fail").groupby(keys).passed.all()
        return rows.assign(trusted=rows[keys].join(passed, on=keys).passed.astype("boolean"))

    def where(self, **wanted: Any) -> pd.DataFrame:
        """The `rows` that have the `wanted` value in each named column."""
        return select(self.rows, **wanted)

    @cached_property
    def checks(self) -> pd.DataFrame:
        """The contents of checks.csv: each check's `status` and `evidence`, for each model and repeat."""
        checks = self.frame("checks")
        if checks.empty:
            checks = pd.DataFrame(columns=["dataset", *RECORD_KEYS, "check", "status", "images", "evidence"])
        return checks.astype({"images": "Int64"})

    @property
    def checked(self) -> bool:
        """Whether every model's evaluation was checked. Earlier releases checked only audits and defenses."""
        return not self.checks.empty and all("checks" in record for record in self.records if "model" in record)

    @property
    def failures(self) -> pd.DataFrame:
        """The `checks` that failed."""
        return select(self.checks, status="fail")

    @cached_property
    def distrusted(self) -> set[Any]:
        """The keys of the `models` that failed a check."""
        return {key for key, _ in self.failures.groupby(self.key)}

    @property
    def trusted_models(self) -> list[Any]:
        """The keys of the other `models`. Only they enter a range, a comparison or a verdict in the findings."""
        return [key for key in self.models if key not in self.distrusted]

    @property
    def trusted(self) -> bool:
        """The checks ran and none failed. Otherwise the true figures under attack may be lower than those found."""
        return self.checked and self.failures.empty
