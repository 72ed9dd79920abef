"""An audit's tables."""

from tfp_robust import catalog
from tfp_robust.report.by_model import by_model
from tfp_robust.report.table import Table
from tfp_robust.report.text import NONE, NORMS, budget, mean_and_spread, mean_of, with_interval
from tfp_robust.studies.audit.findings import PAPER
from tfp_robust.studies.audit.results import Audit

ALARM_CASES = {"perturbations": "Perturbed", "transfer": "Transferred", "direct": "Direct", "adaptive": "Adaptive"}


def headline(audit: Audit) -> Table:
    cases = [("transfer", epsilon) for epsilon in audit.budgets(PAPER) if audit.has_transfer]
    cases += [("worst-case", epsilon) for epsilon in audit.budgets(catalog.SMALL, catalog.HEADLINE)]
    measures = ["Accuracy", "Gain"][: 1 + audit.has_control]

    def cells(kind: str) -> list[str]:
        found = [f"{audit.accuracy(kind, 'clean').value:.1f}"]
        for case in cases:
            found.append(with_interval(audit.accuracy(kind, *case)))
            if audit.has_control:
                found.append(NONE if kind == catalog.CONTROL else with_interval(audit.gain(kind, *case), "+.1f"))
        return found

    names = {"transfer": "Transferred", "worst-case": "Worst case"}
    columns = [("", "Clean"), *((f"{names[c]}, ε = {budget(e)}", measure) for c, e in cases for measure in measures)]
    caption = f"Accuracy (%) on {audit.subject()} under L∞ attacks, with 95 % intervals."
    caption += " A gain is the paired difference from the control CNN, in points." * audit.has_control
    return by_model(audit, "headline", caption, columns, cells)


def worst_case(audit: Audit, norm: str) -> Table:
    condition = catalog.in_norm("worst-case", norm)
    rows = audit.rows[audit.rows.condition == condition]
    epsilons = rows.epsilon.unique().tolist()
    columns = [(f"{NORMS[norm]} ε", budget(epsilon, norm)) for epsilon in epsilons]
    caption = (
        f"Worst-case accuracy (%) on {audit.subject()}: each image meets the most harmful candidate that any attack "
        f"found within ε in {NORMS[norm]}."
    )
    return by_model(
        audit, condition, caption, columns, lambda k: [f"{audit.accuracy(k, condition, e).value:.1f}" for e in epsilons]
    )


def attacks(audit: Audit) -> Table:
    names = {"transfer": "Transfer"} if audit.has_transfer else {}
    names |= catalog.DIRECT_ATTACKS | {"worst-case": "All"}
    cases = [(name, epsilon) for epsilon in audit.budgets(catalog.SMALL, catalog.HEADLINE) for name in names]
    columns = [
        (f"L∞ ε = {budget(epsilon)}", names[name].replace("APGD-margin", "Margin").replace("APGD-", ""))
        for name, epsilon in cases
    ]
    caption = (
        f"Accuracy (%) on {audit.subject()} under each attack alone. CE and Margin are APGD's two losses. On a random "
        "model a candidate is chosen on some draws and judged on others, so All can lie a little above the least."
    )
    return by_model(audit, "attacks", caption, columns, lambda k: [f"{audit.accuracy(k, *c).value:.1f}" for c in cases])


def alarm(audit: Audit, score: str) -> Table:
    (epsilon,) = audit.budgets(catalog.HEADLINE)
    rows = audit.alarm[(audit.alarm.score == score) & (audit.alarm.epsilon.fillna(epsilon) == epsilon)]
    cases = [case for case in ALARM_CASES if case in set(rows.condition)]
    measures = {"positives": ("Errors", ".0f"), "auroc": ("AUROC", ".2f"), "detection": ("Caught", ".1f")}

    def cells(kind: str) -> list[str]:
        own = rows[rows.model == kind]
        found = [mean_of(own[name][own.condition == c], form) for c in cases for name, (_, form) in measures.items()]
        return [mean_of(own.false_alarms, ".1f"), *found, mean_of(own.silent[own.condition == "adaptive"], ".1f")]

    columns = [("False", "alarms"), *((ALARM_CASES[c], label) for c in cases for label, _ in measures.values())]
    origin = "other clean images" if audit.records[0]["held_out"] else "the same clean images"
    caption = (
        f"{catalog.SCORES[score]} as an alarm on {audit.subject()}, at L∞ ε = {budget(epsilon)}. Errors are changed "
        "images that are wrong where the clean one was right; perturbations are pooled over kinds and strengths. "
        f"The threshold is set to 5 % false alarms on {origin}. Caught is the share of errors above it (%), and an "
        "AUROC below 0.5 means that errors look more certain than clean images. The adaptive attacker knows the "
        "threshold; Silent is the share of all rightly classified images that it turns wrong with no alarm (%)."
    )
    name, scored = f"alarm-{score.replace('_', '-')}", set(rows.model)  # a single draw has only an entropy
    return by_model(audit, name, caption, [*columns, ("Adaptive", "Silent")], cells, only=scored)


def calibration(audit: Audit) -> Table:
    rows = audit.calibration
    measures = {
        "accuracy": ("Accuracy (%)", ".2f"),
        "nll": ("NLL", ".4f"),
        "brier": ("Brier score", ".4f"),
        "ece": ("Calibration error (%)", ".2f"),
        "aurc": ("Mean risk (%)", ".3f"),
    }
    caption = (
        f"Calibration on {audit.subject(rows.n.iloc[0])}, clean. The NLL is in nats, and the calibration error is "
        "over 15 equal bins. Mean risk is the area under the risk-coverage curve."
    ) + " After ± stands the standard deviation over repeats." * (audit.repeats > 1)
    return by_model(
        audit,
        "calibration",
        caption,
        [("", label) for label, _ in measures.values()],
        lambda kind: [mean_and_spread(rows[name][rows.model == kind], form) for name, (_, form) in measures.items()],
    )
