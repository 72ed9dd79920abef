"""What a pipeline stores: a manifest, and the records that it lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfp_robust import catalog
from tfp_robust.files import read_json

FORMAT = 1
FIRST_COLUMNS = ("dataset", "model", "repeat", "condition", "source", "epsilon", "n", "accuracy", "linf_max")
"""Of every study's results.csv."""

CODE_KEY = "code_key"
"""Holds hashes of users' code in written settings. Reading them back ignores it, since the code may have changed."""

SAMPLES = 8
"""Images in a row of a grid."""


@dataclass(frozen=True)
class Label:
    """How a report names and draws a model or a method."""

    group: str
    label: str
    color: str = "#0072B2"
    bayesian: bool = False
    adversarial: bool = False
    random: bool = False

    @property
    def name(self) -> str:
        """For a legend or a sentence, where no group heading stands over the label."""
        if self.adversarial:
            return f"{self.label} (adv.)"
        if self.group == "Random erasing":
            return f"Erase, {self.label.lower()}"
        if self.group == "CNN":
            return f"CNN {self.label.lower()}"
        return f"{self.group} {self.label}" if self.group in ("BNN", "F-BNN") else self.label


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest.json of the report in `folder`."""
    return read_json(folder / "manifest.json", version=FORMAT)


def labels_of(manifest: dict[str, Any]) -> dict[str, Label]:
    """The labels in `manifest`, by name. Earlier releases stored none, so the built-in ones fill the gaps."""
    entries = catalog.labels([*catalog.NETWORKS, *catalog.METHODS]) | manifest.get("labels", {})
    return {"clean": Label("", "Clean")} | {name: Label(**entry) for name, entry in entries.items()}
