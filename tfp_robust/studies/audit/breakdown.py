"""What lies behind a user's model's figures: its weakest classes, some of its broken images, and the saved files."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfp_robust.core.units import NORMS, budget
from tfp_robust.report.by_model import named
from tfp_robust.report.pictures import decoded
from tfp_robust.report.plot import Plot, picture_grid
from tfp_robust.report.results import select
from tfp_robust.report.table import Table
from tfp_robust.report.text import NONE, with_interval
from tfp_robust.studies.audit.results import Audit

MOST_CLASSES = 10
Record = dict[str, Any]


def _records(audit: Audit) -> list[Record]:
    return [record for record in audit.records if "images" in record and not audit.catalogued]


def _accuracy(row: Any) -> str:
    return with_interval((row["accuracy"], row["accuracy_low"], row["accuracy_high"]))


def weakest(audit: Audit) -> Iterator[str]:
    """A sentence for each model that names its weakest class."""
    for record in _records(audit):
        if len(ranked := audit.ranked_classes(record["model"])) > 1:
            row = ranked.iloc[0]
            equal = int(np.sum(ranked.accuracy == row.accuracy)) - 1
            yield (
                f'The weakest class of {named(audit, record["model"])} is "{row["class"]}", which keeps '
                f"{_accuracy(row)} % of its {row.n:,} image{'s' * int(row.n > 1)} at ε = {budget(row.epsilon)}."
                + (f" Of the {len(ranked):,} classes, {equal + 1:,} have this accuracy." if equal else "")
            )


def _classes(audit: Audit, record: Record, number: int) -> Table:
    ranked = audit.ranked_classes(record["model"])
    clean = select(audit.classes, model=record["model"], condition="clean").set_index("label").accuracy
    images, epsilon = select(audit.images, model=record["model"]), ranked.epsilon.iloc[0]
    broken = images[images.linf_epsilon.between(0, epsilon, inclusive="right")]
    body = []
    for _, row in ranked.head(MOST_CLASSES).iterrows():
        taken = broken.linf_wrong_class[broken.label == row.label].mode()
        body.append([row["class"], f"{row.n:,}", f"{clean[row.label]:.1f}", _accuracy(row), "".join(taken[:1]) or NONE])
    which = f"The {MOST_CLASSES} weakest of {len(ranked):,} classes" if len(ranked) > MOST_CLASSES else "Each class"
    caption = (
        f"{which} of {named(audit, record['model'])}, by worst-case accuracy (%) with its 95 % interval. "
        "A class with few images may be at the top by chance."
    )
    header = ["Class", "Images", "Clean", f"L∞ ε = {budget(epsilon)}", "Most often turned into"]
    return Table(f"classes-{number}", caption, [header], body, stubs=1)


def short_name(name: str) -> str:
    """Matplotlib's font lacks many scripts, whose letters it would draw as boxes."""
    name = re.sub(r"[^\x20-\u024f\u0370-\u04ff]", "?", name)
    return name if len(name) <= 22 else f"{name[:20]}..."


def _sheet(audit: Audit, record: Record, number: int) -> Plot:
    names, strips = audit.class_names(record), []
    for pair in record["pairs"]:
        true, wrong = record["images"]["label"][pair["row"]], pair["wrong_label"]
        pictures = np.stack([decoded(pair[key]) for key in ("clean", "adversarial", "change")])
        strips.append((f"{short_name(names[true])}\ntaken for\n{short_name(names[wrong])}", pictures, None))
    norm, epsilon = record["pairs"][0]["norm"], record["pairs"][0]["epsilon"]
    caption = (
        f"Images that {named(audit, record['model'])} gets right when clean and wrong within {NORMS[norm]} ε = "
        f"{budget(epsilon, norm)}. The change is stretched so that the budget spans black to white."
    )
    return Plot(f"pairs-{number}", caption, picture_grid(strips, left=1.3, headings=["Clean", "Adversarial", "Change"]))


def saved(audit: Audit) -> Iterator[str]:
    """For each model whose images were saved: how many have a file, and how many 8 bits could not hold."""
    for record in (record for record in audit.records if "files" in record):
        rows, counts = select(audit.images, model=record["model"]), []
        for norm in (key.removesuffix("_png") for key in rows if key.endswith("_png")):
            smallest, of_file = rows[f"{norm}_epsilon"], rows[f"{norm}_png_epsilon"]
            larger, lost = np.sum(of_file > smallest), np.sum((smallest > 0) & of_file.isna())
            how = f"in {NORMS[norm]}" if norm in NORMS else f"by a {norm}"
            counts.append(
                f"Of the {np.sum(smallest > 0):,} images that were broken {how}, "
                f"{np.sum(of_file <= smallest):,} have a file at their smallest breaking budget, "
                f"{larger:,} only at a larger one, and {lost:,} have none."
            )
        yield (
            f"The 8-bit PNG files that fool {audit.models[record['model']].name} are in adversarial/{record['model']}. "
            f"{' '.join(counts)} Rounding can undo an error, and an 8-bit image cannot change by less than 1/255."
        )


def section(audit: Audit) -> Iterator[str | Table | Plot]:
    """For each of a user's models, its weakest classes and its sheet of pairs."""
    for number, record in enumerate(_records(audit), 1):
        yield _classes(audit, record, number)
        if record.get("pairs"):
            yield _sheet(audit, record, number)
    yield from saved(audit)
