"""An audit's tables."""

from tfp_robust import catalog
from tfp_robust.core.units import NORMS, budget
from tfp_robust.report.by_model import by_model, means, spreads
from tfp_robust.report.results import select
from tfp_robust.report.table import Column, Table
from tfp_robust.report.text import with_interval
from tfp_robust.studies.audit.results import PAPER_BUDGET, Audit

DIRECT = {"noise": "Noise", "square-direct": "Square", "apgd-ce": "CE", "apgd-margin": "Margin"}


def headline(audit: Audit) -> Table:
    """Accuracy under transfer and in the worst case, with intervals and gains."""
    cases = [("Transferred", "transfer", epsilon) for epsilon in audit.budgets(PAPER_BUDGET) if audit.has_transfer]
    cases += [("Worst case", "worst-case", epsilon) for epsilon in audit.budgets(catalog.SMALL, catalog.HEADLINE)]
    columns = [("", "Clean", means(audit.where(condition="clean")))]
    for label, condition, epsilon in cases:
        group = f"{label}, ε = {budget(epsilon)}"
        met = audit.where(condition=condition).model.unique()
        accuracies = {key: with_interval(audit.accuracy(key, condition, epsilon)) for key in met}
        columns.append((group, "Accuracy", accuracies))
        if audit.catalogued:
            others = set(audit.models) - {catalog.CONTROL}
            gains = {key: with_interval(audit.gain(key, condition, epsilon), "+.1f") for key in others}
            columns.append((group, "Gain", gains))
    caption = f"Accuracy (%) on {audit.subject()} under L∞ attacks, with 95 % intervals."
    if audit.catalogued:
        caption += " A gain is the paired difference from the control CNN, in points."
    return by_model(audit, "headline", caption, columns)


def worst_case(audit: Audit, norm: str) -> Table:
    """The worst case at every budget of `norm`."""
    condition = catalog.in_norm("worst-case", norm)
    budgets = audit.where(condition=condition).groupby("epsilon")
    columns = [(f"{NORMS[norm]} ε", budget(rows.epsilon.iloc[0], norm), means(rows)) for _, rows in budgets]
    caption = (
        f"Worst-case accuracy (%) on {audit.subject()}: each image meets the most harmful candidate that any attack "
        f"found within ε in {NORMS[norm]}."
    )
    return by_model(audit, condition, caption, columns)


def attacks(audit: Audit) -> Table:
    """Each direct attack alone, a user's own among them."""
    rows = audit.rows[(audit.rows.source == audit.rows.model) | (audit.rows.condition == "transfer")]
    # On the model that transferred attacks are made on, those look like direct ones.
    direct = rows[~rows.model.isin(select(rows, condition="transfer").source) & (rows.norm == "linf")].condition
    names = {"transfer": "Transfer"} if audit.has_transfer else {}
    names |= {name: label for name, label in DIRECT.items() if name in set(rows.condition)}
    names |= {name: audit.label(name).label for name in direct if name not in names and "worst-case" not in name}
    columns = [
        (f"L∞ ε = {budget(epsilon)}", label, means(select(rows, condition=name, epsilon=epsilon)))
        for epsilon in audit.budgets(catalog.SMALL, catalog.HEADLINE)
        for name, label in (names | {"worst-case": "All"}).items()
    ]
    caption = (
        f"Accuracy (%) on {audit.subject()} under each attack alone. CE and Margin are APGD's two losses. On a random "
        "model a candidate is chosen on some draws and judged on others, so All can lie a little above the least."
    )
    if "method" in audit.records[0]:
        caption += " These attacks keep their long runs for unbroken images, so alone they would reach further."
    return by_model(audit, "attacks", caption, columns)


def tries(audit: Audit) -> Table:
    """The worst case of the random models, by how often the attacker may submit an image."""
    columns: list[Column] = []
    for epsilon in sorted(set(audit.retried.epsilon)):
        group = f"Tries at L∞ ε = {budget(epsilon)}"
        columns.append((group, "1", means(audit.where(condition="worst-case", epsilon=epsilon))))
        for count, rows in select(audit.retried, epsilon=epsilon).groupby("tries"):
            columns.append((group, format(count, ".0f"), means(rows)))
    caption = (
        f"Worst-case accuracy (%) of the random models on {audit.subject()}, when the attacker may submit each image "
        "several times and needs only one wrong answer."
    )
    return by_model(audit, "tries", caption, columns, only=set(audit.retried.model))


def alarm(audit: Audit, score: str) -> Table:
    """One score of uncertainty as an alarm, for the models that have it: a single draw has only an entropy."""
    rows, cases, at_budget = audit.headline_alarm(score)
    measures = {"Errors": ("positives", ".0f"), "AUROC": ("auroc", ".2f"), "Caught": ("detection", ".1f")}
    columns = [("False", "alarms", means(rows, "false_alarms"))]
    for case, group in cases.items():
        columns += [(group, label, means(select(rows, condition=case), *form)) for label, form in measures.items()]
    columns.append(("Adaptive", "Silent", means(select(rows, condition="adaptive"), "silent")))
    origin = "other clean images" if audit.records[0]["held_out"] else "the same clean images"
    caption = (
        f"{catalog.SCORES[score]} as an alarm on {audit.subject()}, {at_budget}. Errors are changed "
        "images that are wrong where the clean one was right; perturbations are pooled over kinds and strengths. "
        f"The threshold is set to 5 % false alarms on {origin}. Caught is the share of errors above it (%), and an "
        "AUROC below 0.5 means that errors look more certain than clean images. The adaptive attacker knows the "
        "threshold; Silent is the share of all rightly classified images that it turns wrong with no alarm (%)."
    )
    return by_model(audit, f"alarm-{score.replace('_', '-')}", caption, columns, only=set(rows.model))


def calibration(audit: Audit) -> Table:
    """Proper scores and calibration on clean images."""
    columns = [
        ("", "Accuracy (%)", spreads(audit.calibration, "accuracy")),
        ("", "NLL", spreads(audit.calibration, "nll", ".4f")),
        ("", "Brier score", spreads(audit.calibration, "brier", ".4f")),
        ("", "Calibration error (%)", spreads(audit.calibration, "ece")),
        ("", "Mean risk (%)", spreads(audit.calibration, "aurc", ".3f")),
    ]
    caption = (
        f"Calibration on {audit.subject(audit.calibration.n.iloc[0])}, clean. The NLL is in nats, and the calibration "
        "error is over 15 equal bins. Mean risk is the area under the risk-coverage curve."
    )
    if audit.repeats > 1:
        caption += " After ± stands the standard deviation over repeats."
    return by_model(audit, "calibration", caption, columns)
