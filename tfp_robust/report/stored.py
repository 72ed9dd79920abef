"""What a pipeline stores: a manifest, and the records that it lists."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from tfp_robust import catalog
from tfp_robust.files import read_json

FORMAT = 1


def read_manifest(folder: Path) -> dict[str, Any]:
    return read_json(folder / "manifest.json", version=FORMAT)


@dataclass(frozen=True)
class Stored:
    folder: Path
    manifest: dict[str, Any] = field(repr=False)
    records: list[dict[str, Any]] = field(repr=False)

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

    def provenance(self) -> dict[str, Any]:
        """What the manifest repeats from the records, for its readers."""
        return {}
