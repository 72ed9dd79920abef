"""From one record to its rows for each image and class, and to its PNG files. Nothing here loads TensorFlow."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust.core.units import budget
from tfp_robust.report.examined import unpack
from tfp_robust.report.intervals import wilson
from tfp_robust.report.pictures import png_file

Record = dict[str, Any]


def main_rows(record: Record) -> list[dict[str, Any]]:
    """The rows for clean images and for the worst case at each budget. Classes and models are compared on these."""
    return [
        row
        for row in record["rows"]
        if row["condition"] == "clean"
        or (re.fullmatch(r"worst-case(?!-targeted|.*-tries).*", row["condition"]) and row["epsilon"])
    ]


def _labelled(rows: pd.DataFrame, record: Record) -> pd.DataFrame:
    about = pd.DataFrame({key: record[key] for key in ("model", "repeat")}, rows.index)
    trusted = all(check["status"] != "fail" for check in record["checks"])
    return about.join(rows).assign(trusted=trusted, black_box=record["black_box"])


def by_image(record: Record, names: Sequence[str]) -> pd.DataFrame:
    """A row for each image, in the order of their names. Each label is followed by its class, from `names`."""
    columns: dict[str, Any] = {}
    for key, values in record["images"].items():
        if key.endswith("label"):
            columns[key] = pd.array(values, "Int64")
            columns[key.replace("label", "class")] = [None if label is None else names[label] for label in values]
        else:
            columns[key] = np.array(values, float) if key.endswith("epsilon") else values
    rows = pd.DataFrame(columns)
    for key in (key for key in columns if key.endswith("_epsilon") and "files" in record):
        norm = key.removesuffix("_epsilon")
        files = {file["row"]: file for file in record["files"] if file["norm"] == norm}
        rows[f"{norm}_png"] = pd.Series({row: _path(record, file) for row, file in files.items()}, dtype=object)
        rows[f"{norm}_png_epsilon"] = pd.Series({row: file["epsilon"] for row, file in files.items()}, dtype=float)
        rows[f"{norm}_png_label"] = pd.Series({row: file["wrong_label"] for row, file in files.items()}, dtype="Int64")
        rows[f"{norm}_png_class"] = pd.Series(
            {row: names[file["wrong_label"]] for row, file in files.items()}, dtype=object
        )
    return _labelled(rows.sort_values("image"), record)


def by_class(record: Record, names: Sequence[str]) -> pd.DataFrame:
    """Each of the `main_rows` for each class that has images, with Wilson's 95 % interval."""
    labels, places, counts = np.unique(record["images"]["label"], return_inverse=True, return_counts=True)
    classes, tables = {"label": labels, "class": [names[label] for label in labels]}, []
    for row in main_rows(record):
        accuracy = 100 * np.bincount(places, unpack(row["correct"], row["n"])) / counts
        low, high = np.transpose(list(map(wilson, accuracy, counts)))
        case = {"condition": row["condition"], "norm": row.get("norm", ""), "epsilon": row.get("epsilon", np.nan)}
        figures = {"n": counts, "accuracy": accuracy, "accuracy_low": low, "accuracy_high": high}
        tables.append(pd.DataFrame(classes | case | figures))
    return _labelled(pd.concat(tables, ignore_index=True), record)


def safe_name(text: str) -> str:
    """As one part of a path, whatever a record holds."""
    return re.sub(r"[^\w.+-]+", "-", text, flags=re.ASCII)[-100:].lstrip(".-") or "image"


def _path(record: Record, file: dict[str, Any], *, clean: bool = False) -> str:
    """A file is named after its image. A number comes first, since two names may differ only in their suffixes."""
    image = record["images"]["image"][file["row"]]
    name = str(image) if isinstance(image, int) else f"{file['row']}-{PurePosixPath(image).with_suffix('')}"
    folder = "clean" if clean else f"{file['norm']}-{budget(file['epsilon'], file['norm'])}"
    return f"adversarial/{safe_name(record['model'])}/{safe_name(folder)}/{safe_name(name[:100])}.png"


def png_files(record: Record) -> Iterator[tuple[str, bytes]]:
    """The path and the bytes of each adversarial image that was saved, and of its clean one."""
    for file in record.get("files", ()):
        yield _path(record, file), png_file(file["adversarial"])
        yield _path(record, file, clean=True), png_file(file["clean"])
