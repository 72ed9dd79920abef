"""The outline of an audit's report."""

from collections.abc import Iterator

from tfp_robust import catalog
from tfp_robust.report.by_model import checks
from tfp_robust.report.document import Document, Outline, files, rerun, set_up
from tfp_robust.report.text import budget, condition_label, listed
from tfp_robust.report.writing import Report
from tfp_robust.studies.audit import figures, tables
from tfp_robust.studies.audit.findings import findings, summary
from tfp_robust.studies.audit.results import Audit


def document(audit: Audit) -> Document:
    norms = ["linf"] + ["l2"] * bool(audit.settings["l2_epsilons"])
    ran = {key: value for key, value in audit.settings.items() if key != "attack" or audit.has_transfer}
    sections: Outline = {
        "Findings": [*findings(audit), tables.headline(audit), *(figures.accuracy(audit, norm) for norm in norms)],
        "Attacks": [*(tables.worst_case(audit, norm) for norm in norms), tables.attacks(audit)],
        "Checks": [*checks(audit)],
        "Uncertainty as an alarm": [
            *(tables.alarm(audit, score) for score in audit.alarm.score.unique()),
            figures.alarm(audit),
            *([figures.strengths(audit)] if audit.settings["perturbations"] else []),
        ],
        "Calibration": [tables.calibration(audit), figures.reliability(audit), figures.risk_coverage(audit)],
        "Set-up": set_up(ran, *_method(audit)),
    }
    frames = {name: getattr(audit, name) for name in ("checks", "alarm", "calibration", "reliability", "risk_coverage")}
    frames = {"results": audit.rows} | frames
    footer = [files(frames)]
    from_study = audit.from_study
    if from_study:
        footer += rerun("audit", audit.settings, "" if audit.has_control else " --model FILE")
    what = listed([model.name for model in audit.models.values()]) if not audit.has_control else ""
    title = "Robustness audit: " + ", ".join(filter(None, [what, audit.title * from_study]))
    return Document(title, sections, frames, footer, audit.settings if from_study else None)


def _method(audit: Audit) -> Iterator[str]:
    settings = audit.settings
    transferred = [name for name in catalog.ATTACKS if name in set(audit.rows.condition)]
    yield (
        f"Each model meets APGD with two losses ({settings['steps']} steps), the Square Attack "
        f"({settings['queries']:,} queries) and random noise. An image is attacked at the largest budget first, and "
        "then at each smaller one until the attack fails. Budgets are in [0, 1] pixel units. "
        + (
            f"The transferred attacks are {listed(list(map(condition_label, transferred)))}."
            if transferred
            else "No attack was transferred from another model."
        )
        + " An attack can only overstate robustness: a stronger one may find more."
    )
    if defenses := settings.get("defenses"):
        yield f"Images reach the model through {listed(defenses)}. The direct attacks know this."
    by_draws: dict[tuple[int, int], dict[str, None]] = {}
    for record in (record for record in audit.records if record["draws"] > 1):
        by_draws.setdefault((record["draws"], record["gradient_draws"]), {})[audit.models[record["model"]].name] = None
    if by_draws:
        draws = "; ".join(f"{a} and {b} for {listed(list(names))}" for (a, b), names in by_draws.items())
        yield f"Draws behind a prediction, and behind a gradient or query: {draws}."
    if attack := settings.get("adversarial"):
        yield f"Adversarial training is on {attack['steps']} steps of PGD at ε = {budget(attack['epsilon'])}."
    if audit.repeats > 1:
        yield (
            f"Intervals are Student's over {audit.repeats} repeats, so they cover training as well as the images. "
            "None is narrower than the sampling of the images allows."
        )
    if any(record["draws"] == 1 for record in audit.records):
        yield "For a model that gives no separate draws, entropy is the only score of uncertainty."


class AuditReport(Audit, Report):
    def document(self) -> Document:
        return document(self)

    def __str__(self) -> str:
        return summary(self)
