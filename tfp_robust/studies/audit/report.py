"""The outline of an audit's report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import NORMS, budget
from tfp_robust.report import checks
from tfp_robust.report.by_model import marked, named
from tfp_robust.report.document import Document, Outline
from tfp_robust.report.outline import assemble, audited, for_terminal, opening, set_up, stated_method
from tfp_robust.report.plot import Plot
from tfp_robust.report.table import Table
from tfp_robust.report.text import listed
from tfp_robust.studies.audit import (
    breakdown,
    comparison,
    figures,
    gate,
    image_rows,
    tables,
    threat_report,
    threat_results,
)
from tfp_robust.studies.audit.findings import findings
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.audit.summary import summary, to_json


class AuditReport(Audit):
    """An audit's results. `print` gives a summary, and `write` the whole report."""

    @property
    def summary(self) -> dict[str, Any]:
        """The contents of summary.json: the verdict, and each model's figures, checks and fingerprints."""
        return summary(self)

    def document(self) -> Document:
        """The report's paragraphs, tables and figures."""
        norms = ["linf", "l2"] if self.settings["l2_epsilons"] else ["linf"]
        attacks = [*(tables.worst_case(self, norm) for norm in norms), tables.attacks(self)]
        if len(self.retried):
            attacks.append(tables.tries(self))
        sections: Outline = {
            "What was audited": [*audited(self), *threat_report.tried(self)],
            "Gate": gate.section(self),
            "Findings": [*findings(self), tables.headline(self), *(figures.accuracy(self, norm) for norm in norms)],
            "Comparison": comparison.section(self),
            "Classes and images": breakdown.section(self),
            "Patches, targets, shadows and corruptions": threat_report.section(self),
            "Attacks": attacks,
            "Checks": checks.section(self),
            "Uncertainty as an alarm": _alarm(self),
            "Calibration": [tables.calibration(self), figures.reliability(self), figures.risk_coverage(self)],
            "Set-up": set_up(self, _method(self), ran=set(self.rows.condition)),
        }
        about = [] if self.catalogued else [listed(list(self.models))]
        if self.from_study:
            about.append(self.title)
        frames = {name: getattr(self, name) for name in ("alarm", "calibration", "reliability", "risk_coverage")}
        optional = "images", "classes", "differences", "targets", "stickers"
        frames |= {name: frame for name in optional if len(frame := getattr(self, name))}
        document = assemble(self, f"Robustness audit: {', '.join(about)}", sections, **frames)
        files = {path: content for record in self.records for path, content in image_rows.png_files(record)}
        files |= dict(threat_results.sticker_files(self.records))
        files["summary.json"], footer = to_json(self.summary), document.footer
        if "require" in self.settings:  # the pages of earlier releases stay as they were
            footer = ["[summary.json](summary.json) has the verdict and the figures for a program.", *footer]
        return replace(document, files=files, footer=footer)

    def __str__(self) -> str:
        found = for_terminal(dict(self._worst_cases()), [*findings(self), *breakdown.saved(self)])
        return "\n\n".join(
            filter(None, [opening(self, *threat_report.tried(self)), found, "\n".join(gate.lines(self))])
        )

    def _worst_cases(self) -> Iterator[tuple[str, pd.DataFrame]]:
        """For each norm that was tried, a title and the accuracy of each model at each budget."""
        labels = {key: named(self, key) if key in self.black_box else marked(self, key, key) for key in self.models}
        for norm, name in NORMS.items():
            if len(rows := self.where(condition=catalog.in_norm("worst-case", norm))):
                worst = rows.pivot_table("accuracy", "model", "epsilon", sort=False).rename(
                    index=labels, columns=budget
                )
                yield f"Worst-case accuracy (%) in {name}", worst.rename_axis(columns="ε")


def _alarm(audit: Audit) -> Iterator[Table | Plot]:
    for score in audit.alarm.score.unique():
        yield tables.alarm(audit, score)
    yield figures.alarm(audit)
    if audit.settings["perturbations"]:
        yield figures.strengths(audit)


def _method(audit: Audit) -> Iterator[str]:
    settings, rows = audit.settings, audit.rows.dropna(subset="source")
    direct = (
        f"Each model meets APGD with two losses ({settings['steps']} steps), the Square Attack "
        f"({settings['queries']:,} queries) and random noise. An image is attacked at the largest budget first, and "
        "then at each smaller one until the attack fails."
    )
    transfer = "No attack was transferred from another model."
    if names := [name for name in rows.condition[rows.source != rows.model].unique() if name != "transfer"]:
        transfer = f"The transferred attacks are {listed([audit.label(name).name for name in names])}."
    yield (
        f"{stated_method(audit, direct)} Budgets are in [0, 1] pixel units. {transfer} "
        "An attack can only overstate robustness: a stronger one may find more."
    )
    if defenses := settings.get("defenses"):
        yield f"Images reach the model through {listed(defenses)}. The direct attacks know this."
    if attack := settings.get("adversarial"):
        yield f"Adversarial training is on {attack['steps']} steps of PGD at ε = {budget(attack['epsilon'])}."
    if audit.repeats > 1:
        yield (
            f"Intervals are Student's over {audit.repeats} repeats, so they cover training as well as the images. "
            "None is narrower than the sampling of the images allows."
        )
    if any(record["draws"] == 1 for record in audit.records):
        yield "For a model that gives no separate draws, entropy is the only score of uncertainty."
