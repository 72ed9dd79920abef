"""The results of certifying, and the outline of their report."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust.core.accuracy import balanced_accuracy
from tfp_robust.core.smoothing import ABSTAIN, CHOOSING
from tfp_robust.report import checks
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.examined import Examined
from tfp_robust.report.outline import assemble, audited, for_terminal, opening, set_up
from tfp_robust.report.plot import Plot, canvas, legend
from tfp_robust.report.table import Table
from tfp_robust.report.text import listed, with_interval

BOUNDS = {"certified": "Certified (at least)", "attacked": "Attacked (at most)"}


class CertifyReport(Examined):
    """A smoothed classifier's accuracy against the L2 radius. `print` gives a summary, and `write` the whole report."""

    @property
    def name(self) -> str:
        """The model's."""
        return self.records[0]["model"]

    @property
    def smoothing(self) -> dict[str, Any]:
        """The `sigma`, `alpha`, `samples`, `radii` and `looks` that were used."""
        return self.records[0]["smoothing"]

    @property
    def export(self) -> Path | None:
        """The SavedModel of the smoothed classifier, if one was written."""
        if (path := self.records[0].get("export")) is None:
            return None
        return self.folder.parents[2] / path if self.from_study else Path(path)

    @cached_property
    def images(self) -> pd.DataFrame:
        """A row for each image: its `truth`, the `label` or -1, the certified `radius`, and the `samples` it took.

        `broken_at` is the smallest of the radii at which an attack succeeded, and `contradicted` says whether that
        was within the certified one.
        """
        return (
            pd.DataFrame(self.records[0]["images"]).astype({"broken_at": float}).sort_values("image", ignore_index=True)
        )

    @property
    def bounds(self) -> pd.DataFrame:
        """Accuracy in per cent, with a row for each radius and the columns `certified` and `attacked`."""
        return self.rows.pivot_table("accuracy", "epsilon", "condition")[list(BOUNDS)].rename_axis(
            "radius", columns=None
        )

    @property
    def abstentions(self) -> float:
        """The share of the clean images, in per cent, that get no answer."""
        return 100 * float((self.images.label == ABSTAIN).mean())

    def document(self) -> Document:
        sections: Outline = {
            "Findings": [*_findings(self), _table(self), _figure(self)],
            "Checks": [
                f"{checks.TITLES.get(check['check'], check['check'])} ({check['status']}): {check['evidence']}."
                for check in self.records[0]["checks"]
            ],
            "What was certified": audited(self),
            "Set-up": set_up(self, _method(self)),
        }
        return assemble(self, f"Certified robustness: {self.name}", sections, images=self.images)

    def __str__(self) -> str:
        table = self.bounds.rename(index="{:g}".format, columns=BOUNDS).T.rename_axis(columns="Radius")
        found = for_terminal({"Accuracy (%) of the smoothed classifier within an L2 radius": table}, _findings(self))
        return "\n\n".join([opening(self), found, *([f"SavedModel: {self.export}"] if self.export else [])])


def _findings(report: CertifyReport) -> Iterator[str]:
    yield from checks.distrust(report)
    sigma, alpha, right = report.smoothing["sigma"], report.smoothing["alpha"], report.bounds.certified.iloc[0]
    yield (
        f"Smoothed with noise of standard deviation {sigma:g}, the model is right on {right:.1f} % of "
        f"{report.subject()}, and abstains on {report.abstentions:.1f} %. Each certificate holds with a confidence of "
        f"{100 * (1 - alpha):.12g} %."
    )
    yield "The guarantee is for the smoothed classifier. It says nothing of the model without the noise and the vote."
    images = report.images
    balanced, commonest = (
        balanced_accuracy(images.label == images.truth, images.truth),
        images.truth.value_counts().max(),
    )
    yield (
        f"With every class weighing the same, it is right on {balanced:.1f} %. Always naming the "
        f"commonest class would be right on {100 * commonest / len(images):.1f} % of the images, at every radius."
    )
    if balanced < 50 or (images.label[images.label != ABSTAIN].nunique() == 1 < images.truth.nunique()):
        yield (
            "Under this noise the model loses most images of most classes, or names only one class. Lower --sigma, or "
            f"train it for the noise with harden --against noise:{sigma:g}."
        )
    if not report.records[0]["gradients"]:
        yield "The model has no gradients, so the attack is weak and the upper bound is loose."
    if report.from_study and report.trusted and "export" not in report.records[0]:
        yield "The model does not run as a TensorFlow graph, so the smoothed classifier was not exported."


def _table(report: CertifyReport) -> Table:
    body = [
        [f"{radius:g}", *(with_interval(report.accuracy(report.name, bound, radius)) for bound in BOUNDS)]
        for radius in report.bounds.index
    ]
    caption = (
        f"Accuracy (%) of the smoothed classifier on {report.subject()}, within each L₂ radius. An abstention on a "
        "clean image counts as an error. The 95 % intervals cover the sampling of the images."
    )
    return Table("bounds", caption, [["Radius", *BOUNDS.values()]], body, stubs=1)


def _figure(report: CertifyReport) -> Plot:
    bounds, images = report.bounds, report.images
    # Sampling stops at the last radius, so past it the curve would fall for want of samples.
    radii = np.linspace(0, bounds.index[-1] or report.smoothing["sigma"], 400)
    reached = images.radius.where(images.label == images.truth, -1).to_numpy()
    below = 100 * (reached >= radii[:, None]).mean(axis=1)
    above = bounds.attacked.to_numpy()[np.searchsorted(bounds.index, radii, side="right") - 1]
    figure = canvas(2.0, entries=2)
    axes = figure.subplots()
    axes.fill_between(radii, below, above, color="0.92", linewidth=0)
    for bound, curve, color, line, marker in [
        ("attacked", above, "#D55E00", "--", "v"),
        ("certified", below, "#0072B2", "-", "^"),
    ]:
        axes.plot(radii, curve, line, color=color, linewidth=1, label=BOUNDS[bound])
        axes.plot(bounds.index, bounds[bound], marker, color=color, markersize=3.5, clip_on=False)
    axes.set(xlim=(0, radii[-1]), ylim=(0, 100), xlabel="L₂ radius", ylabel="Accuracy (%)")
    legend(figure)
    caption = (
        f"The smoothed classifier's robust accuracy on {report.subject()} lies in the grey band. Both curves are "
        "tightest at the marks, where the attacks ran and for which the sampling went on."
    )
    return Plot("bounds", caption, figure)


def _method(report: CertifyReport) -> Iterator[str]:
    looks, settings = report.smoothing["looks"], report.settings
    yield (
        f"Each noisy copy of an image is clipped to [0, 1]. {CHOOSING} copies choose a class, and others count it. The "
        f"count is looked at after {listed([f'{copies:,}' for copies in looks])} copies, and an image took "
        f"{report.images.samples.mean():,.0f} on average. Each look has a Clopper-Pearson bound at the level "
        f"{report.smoothing['alpha']:g} / {len(looks)}, so all hold together wherever the sampling stops."
    )
    yield (
        f"The attack takes {settings['steps']} steps on the mean probability of {settings['gradient_draws']} noisy "
        "copies, at each radius in turn. The smoothed classifier judges its result on fresh noise. Another class "
        "counts as a success, and so does an abstention outside the certified radius."
    )
