"""The figures and pictures about patches, targets, shadows and corruptions."""

import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from tfp_robust import catalog
from tfp_robust.core.units import CORRUPTIONS, SEVERITIES, Named
from tfp_robust.report.by_model import named, plot
from tfp_robust.report.marks import family_note, lines, series
from tfp_robust.report.pictures import decoded
from tfp_robust.report.plot import COLUMN_INCHES, Plot, canvas, legend, panel_grid, picture_grid
from tfp_robust.report.results import select
from tfp_robust.studies.audit.breakdown import short_name
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.audit.threat_results import PAIRS, size, title


def customary(audit: Audit) -> pd.DataFrame:
    """The rows of `targets` at the customary budget in L-infinity, and at the largest patch."""
    rows, (epsilon,) = audit.targets, audit.budgets(catalog.HEADLINE)
    largest = max(audit.settings["patch_sizes"], default=0)
    return rows[rows.epsilon == rows.norm.map({"linf": epsilon, "patch": largest})]


def maps(audit: Audit) -> Iterator[Plot]:
    """For each model and customary budget: which class can be turned into which."""
    if audit.targets.empty:
        return
    for (key, norm, epsilon), rows in select(customary(audit), map=True).groupby(
        ["model", "norm", "epsilon"], sort=False
    ):
        names = dict(zip([*rows.source, *rows.target], [*rows.source_class, *rows.target_class], strict=True))
        classes, counts = sorted(names), rows.groupby(["source", "target"])[["reached", "n"]].sum()
        shares = (100 * counts.reached / counts.n).unstack().reindex(index=classes, columns=classes)
        figure = canvas(3.7)
        axes, labels = figure.subplots(), [short_name(names[each]) for each in classes]
        axes.patch.set(hatch="//////", edgecolor="0.6", hatch_linewidth=0.3)
        image = axes.imshow(shares, cmap=colormaps["Greys"], vmin=0, vmax=100, interpolation="nearest")
        letters = min(150 / len(classes), 7)
        axes.set_xticks(range(len(classes)), labels, rotation=90, fontsize=letters)
        axes.set_yticks(range(len(classes)), labels, fontsize=letters)
        axes.set(xlabel="Target", ylabel="Source")
        axes.tick_params(length=0, pad=1)
        figure.colorbar(image, location="top", label="Images turned into the target (%)", aspect=40)
        each = " to ".join(dict.fromkeys(f"{count:,}" for count in (counts.n.min(), counts.n.max())))
        caption = (
            f"Which class can be turned into which against {named(audit, key)}: "
            f"{size(norm, epsilon)}, {len(classes)} classes, images in a cell: {each}. Hatched cells were not tried."
        )
        yield plot(audit, f"targets-{norm}-{list(audit.models).index(key) + 1}", caption, figure, of_means=False)


def corruptions(audit: Audit) -> Plot:
    """Accuracy against the severity of each corruption."""
    figure, grid = panel_grid(
        len(CORRUPTIONS), 4, row=0.95, margins=0.5, entries=len(series(audit)), x="Severity", y="Accuracy (%)"
    )
    clean = audit.where(condition="clean").assign(epsilon=0)
    for axes, kind in zip(grid, CORRUPTIONS, strict=True):
        rows = pd.concat([clean, audit.where(condition=Named(kind, 1).condition)])
        lines(audit, axes, rows, "epsilon", "accuracy", markersize=2)
        axes.set(title=_kind(kind), ylim=(0, 100), xticks=[0, *SEVERITIES])
    legend(figure)
    caption = f"Accuracy on {audit.subject()} under each corruption. Severity 0 is clean.{family_note(audit)}"
    return plot(audit, "corruptions", caption, figure)


def _kind(kind: str) -> str:
    return kind.replace("-", " ").capitalize()


def sheets(audit: Audit) -> Iterator[Plot]:
    """Each model's broken images under each threat, and for the first model what the corruptions look like."""
    records = [record for record in audit.records if record["repeat"] == 0]
    for number, record in enumerate(records, 1):
        if record.get("strips"):
            name = named(audit, record["model"])
            caption = (
                f"Images that each threat breaks against {name}. Each follows its clean image. Under every picture "
                "stands the model's answer, right or wrong. Those with the most contrast were chosen."
            )
            yield Plot(f"threats-{number}", caption, _strips(record["strips"], record["shown_classes"]))
    if samples := records[0].get("severities"):
        rows = [
            (_kind(each["kind"]), np.stack(list(map(decoded, each["pictures"]))), each["wrong"]) for each in samples
        ]
        caption = f"Each corruption by severity. A cross marks an error of {audit.models[records[0]['model']].name}."
        yield Plot("severities", caption, picture_grid(rows, left=0.7, headings=["Clean", *map(str, SEVERITIES)]))


def _strips(strips: list[dict[str, Any]], names: list[str]) -> Figure:
    """A row of pairs for each threat, with the model's answer under each picture. Lengths are in pictures."""
    pair, row = 2.25, 1.8
    across, down = PAIRS * pair, row * len(strips)
    figure = Figure((COLUMN_INCHES, COLUMN_INCHES * down / across))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.1, across - 0.1), ylim=(down, 0))
    axes.set_axis_off()
    for number, strip in enumerate(strips):
        top = number * row + 0.33
        axes.text(0, top - 0.06, title(Named(strip["kind"], strip["epsilon"])), va="bottom")
        for shift, pictures, labels in ((0, "clean", "clean_labels"), (1.04, "changed", "wrong_labels")):
            for place, (picture, label) in enumerate(zip(strip[pictures], strip[labels], strict=True)):
                left = place * pair + shift
                shown = {"extent": (left, left + 1, top + 1, top), "interpolation": "nearest", "aspect": "auto"}
                axes.imshow(decoded(picture), **shown)  # type: ignore[arg-type]
                axes.text(left + 0.5, top + 1.05, _wrapped(names[label]), ha="center", va="top", fontsize=5.5)
    return figure


def _wrapped(name: str) -> str:
    """A class's name in up to two lines of a picture's width."""
    return textwrap.fill(short_name(name).replace("_", " "), 11, max_lines=2, placeholder="…")
