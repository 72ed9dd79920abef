"""What a pipeline stores: a manifest, and the records that it lists."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
from pydantic_core import to_jsonable_python

from tfp_robust import catalog
from tfp_robust.files import read_json

FORMAT = 1
FIRST_COLUMNS = ("dataset", "model", "repeat", "condition", "source", "epsilon", "n", "accuracy", "linf_max")
"""Of every study's results.csv."""

SAMPLES = 8
"""Images in a row of a grid."""


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_json(folder / "manifest.json", version=FORMAT)


@dataclass(frozen=True)
class Stored:
    folder: Path
    manifest: dict[str, Any] = field(repr=False)
    records: list[dict[str, Any]] = field(repr=False)

    noun: ClassVar[str] = "images"

    @classmethod
    def read(cls, folder: Path | str, manifest: dict[str, Any] | None = None) -> Self:
        """The results in `folder`, by the manifest that is there unless one is given."""
        manifest = to_jsonable_python(manifest) or read_manifest(Path(folder))
        return cls(
            Path(folder), manifest, [read_json(Path(folder, name), version=FORMAT) for name in manifest["records"]]
        )

    @property
    def settings(self) -> dict[str, Any]:
        return self.manifest["settings"]

    @property
    def title(self) -> str:
        return catalog.DATASETS.get(self.settings["dataset"], self.settings["dataset"])

    @property
    def from_study(self) -> bool:
        """Whether a pipeline read the data. Otherwise a user gave them as arrays."""
        return "data" in self.manifest

    @property
    def repeats(self) -> int:
        return len({record["repeat"] for record in self.records})

    @property
    def averaged(self) -> str:
        """Ends a caption."""
        return f" Means of {self.repeats} repeats." * (self.repeats > 1)

    def subject(self, count: int | None = None) -> str:
        """What was measured on: by default the attacked images."""
        count = count or self.attacked
        return f"{count:,} test {self.noun} of {self.title}" if self.from_study else f"{count:,} {self.noun}"

    @property
    def attacked(self) -> int:
        return self.records[0]["rows"][0]["n"]

    @property
    def overlap(self) -> float:
        """The share of one repeat's attacked images that another is expected to attack too."""
        return self.attacked / self.manifest["data"]["images"]["test"] if self.from_study else 1.0

    def frame(self, table: str, *keys: str) -> pd.DataFrame:
        """The rows of `table` in all records, each with the data set, the repeat and its record's `keys`."""
        about = {"dataset": self.settings["dataset"]}
        return pd.DataFrame(
            about | {key: record[key] for key in (*keys, "repeat")} | row
            for record in self.records
            for row in record[table]
        )

    def provenance(self) -> dict[str, Any]:
        """What the manifest repeats from the records, for its readers."""
        return {}
