"""The results of hardening, and the outline of their report."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tfp_robust.core.units import Named, parse_threat
from tfp_robust.report import checks
from tfp_robust.report.by_model import DAGGER_NOTE, marked
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.examined import Examined
from tfp_robust.report.outline import assemble, audited, for_terminal, set_up, stated_method
from tfp_robust.report.plot import Plot, canvas, legend
from tfp_robust.report.results import select
from tfp_robust.report.table import Table
from tfp_robust.report.text import listed, with_interval

Figure = tuple[str, float | None]
"""A condition and its budget."""


class HardenReport(Examined):
    """The model `after` hardening, and `before` it if there was one. `print` gives a summary."""

    @property
    def after(self) -> dict[str, Any]:
        """The hardened model's record."""
        return self.records[-1]

    @property
    def model(self) -> Path:
        """The hardened model's file or folder."""
        return self.folder.parents[2] / self.after["saved"]

    @property
    def export(self) -> Path | None:
        """Its SavedModel. There is none if its audit failed a check."""
        return self.folder.parents[2] / self.after["export"] if "export" in self.after else None

    @property
    def passed(self) -> bool:
        """Whether the hardened model's audit passed its checks."""
        return "after" not in self.distrusted

    @property
    def threats(self) -> list[Named]:
        """Those that it was trained against, apart from noise."""
        return [parse_threat(text) for text in self.settings["against"] if not text.startswith(("noise", "none"))]

    @property
    def figures(self) -> dict[str, Figure]:
        """What the report shows of each model, by its name."""
        noise = {text: ("noise-test", None) for text in self.settings["against"] if text.startswith("noise")}
        threats = {str(named): (named.condition, named.epsilon) for named in self.threats}
        return {"clean": ("clean-test", None), **noise, **threats}

    @property
    def summary(self) -> pd.DataFrame:
        """Accuracy in per cent, with a row for each model and a column for each of the `figures`."""
        values = {name: [self.accuracy(key, *of).value for key in self.models] for name, of in self.figures.items()}
        return pd.DataFrame(values, list(self.models))

    @property
    def history(self) -> pd.DataFrame:
        """A row for each epoch. Some have balanced accuracies on the validation images."""
        epochs = [{"epoch": number, **epoch} for number, epoch in enumerate(self.after["training"]["history"], 1)]
        return pd.json_normalize(epochs).drop(columns="fault")

    def document(self) -> Document:
        sections: Outline = {
            "Findings": [*_findings(self), _table(self)],
            "Training": [*_training(self), _curves(self)],
            "Checks": checks.section(self),
            "What was audited": audited(self),
            "Set-up": set_up(self, [stated_method(self, ""), "An attack can only overstate robustness."]),
        }
        document = assemble(self, f"Hardening: {self.title}", sections, history=self.history)
        original = " --model FILE" if "before" in self.models else ""  # a run takes one model at most, and shows two
        footer = [re.sub("( --model FILE)+$", original, part) for part in document.footer]
        return replace(document, footer=[f"The [whole audit]({self.after['audit']}/README.md) has more.", *footer])

    def __str__(self) -> str:
        files = [f"Model: {self.model}", *([f"SavedModel: {self.export}"] if self.export else [])]
        return "\n".join([for_terminal({"Accuracy (%) on test images": self.summary}, _findings(self)), "", *files])


def _findings(report: HardenReport) -> Iterator[str]:
    yield from checks.distrust(report)
    if not report.passed:
        yield "The model is therefore not exported. Do not take it for hardened."
    for name, figure in report.figures.items():
        where = "On clean images" if name == "clean" else f"Under {name}"
        found = f"{where}, the model is {with_interval(report.accuracy('after', *figure))} % right"
        if "before" in report.models and not report.distrusted:
            gain = report.gain("after", *figure, over="before")
            found += f", a change of {with_interval(gain, '+.1f')} points"
            if name != "clean" and gain.low <= 0:
                found += ". These test images show no clear gain"
        row = select(report.frame("rows"), model="after", condition=figure[0], epsilon=figure[1]).iloc[0]
        yield (
            f"{found}. With every class weighing the same, it is {row.balanced:.1f} % right. "
            f'The weakest class is "{row.weakest_class}", at {row.weakest:.1f} %.'
        )
    if any(name.startswith("noise") for name in report.figures):
        yield "Training under noise prepares a model for smoothing. The command certify gives the guarantee."
    if "before" in report.models and not report.after["own_test"]:
        yield "The data has no test split of its own, so the original model may have trained on these test images."


def _table(report: HardenReport) -> Table:
    figures = report.figures.values()
    body = [
        [marked(report, key, key), *(with_interval(report.accuracy(key, *of)) for of in figures)]
        for key in report.models
    ]
    if "before" in report.models:
        body.append(["change", *(with_interval(report.gain("after", *of, over="before"), "+.1f") for of in figures)])
    total = report.manifest["data"]["images"]["test"]
    caption = f"Accuracy (%) with 95 % intervals. Clean and noisy images are all {total:,} of the test split."
    if report.threats:
        caption += f" Under a threat it is the worst case on {report.attacked:,} of them."
    if report.distrusted:
        caption += DAGGER_NOTE
    return Table("hardened", caption, [["Model", *report.figures]], body, stubs=1)


def _training(report: HardenReport) -> Iterator[str]:
    log = report.after["training"]
    effort = log["effort"]
    attack = f" The attack in training took {effort['attack_steps']} steps." if report.threats else ""
    yield (
        f"The model trained against {listed(list(report.figures)[1:]) or 'no threat'} for {effort['epochs']} epochs on "
        f"{log['train_images']:,} images, in batches of {effort['batch_size']} at a peak rate of "
        f"{effort['learning_rate']:.2g}.{attack} Epoch {log['epoch']} was chosen on validation images."
    )
    yield from (f"A first attempt was dropped, since {fault}." for fault in log["faults"])


def _curves(report: HardenReport) -> Plot:
    log = report.after["training"]
    scores = {0: log["before"]} if log["before"] else {}
    scores |= {number: epoch["validation"] for number, epoch in enumerate(log["history"], 1) if "validation" in epoch}
    figure = canvas(1.9, entries=len(report.figures))
    axes = figure.subplots()
    axes.plot(list(scores), [found["clean"] for found in scores.values()], "o-", color="0.55", ms=3, label="clean")
    for name, marker in zip(scores[max(scores)]["worst"], "s^vDP<>X*", strict=False):
        axes.plot(list(scores), [found["worst"][name] for found in scores.values()], f"{marker}-", ms=3, label=name)
    axes.axvline(log["epoch"], color="0.3", linestyle=":", linewidth=0.8)
    axes.set(xlabel="Epoch", ylabel="Balanced accuracy (%)", ylim=(0, 102))
    axes.locator_params(axis="x", integer=True)
    axes.grid()
    legend(figure)
    return Plot("validation", "Validation accuracy during training. The dotted line marks the chosen epoch.", figure)
