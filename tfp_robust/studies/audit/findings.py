"""An audit in plain sentences, each computed from its results."""

import textwrap
from collections.abc import Iterator

from tfp_robust import catalog
from tfp_robust.report.text import budget, listed, span, with_interval
from tfp_robust.studies.audit.results import Audit

PAPER = 0.1
"""The first budget of Pang et al., at which the report shows transfer."""

FEW_ERRORS = 10


def _trust(audit: Audit) -> Iterator[str]:
    for kind, failures in audit.failures.groupby("model", sort=False):
        failed = listed([f'"{catalog.CHECKS[name]}"' for name in failures.check.unique()])
        yield f"The figures for {audit.models[str(kind)].name} are not to be trusted: it fails {failed}."


def _clear_gains(audit: Audit, kinds: list[str], epsilon: float) -> str:
    gains = {audit.models[kind].name: audit.gain(kind, "worst-case", epsilon) for kind in kinds}
    clear = [f"{name} {with_interval(gain, '+.1f')}" for name, gain in gains.items() if gain.low > 0 or gain.high < 0]
    found = f"the interval of the gain over the control leaves out zero for {listed(clear or ['no model'])}"
    return f"At ε = {budget(epsilon)}, {found}."


def _transfer(audit: Audit) -> str:
    (epsilon,) = audit.budgets(PAPER)
    if not audit.has_control:
        (kind,) = audit.models
        kept = with_interval(audit.accuracy(kind, "transfer", epsilon))
        return f"Under attacks made on {audit.transfer_source} at ε = {budget(epsilon)}, its accuracy is {kept} %."
    others = [kind for kind in audit.models if kind not in (catalog.SOURCE, catalog.CONTROL)]
    gains = [f"{audit.models[k].name} {with_interval(audit.gain(k, 'transfer', epsilon), '+.1f')}" for k in others]
    baseline, control = (audit.accuracy(k, "transfer", epsilon).value for k in (catalog.SOURCE, catalog.CONTROL))
    return (
        f"Attacks made on the baseline CNN at ε = {budget(epsilon)} leave it {baseline:.1f} % of the images, and leave "
        f"the control CNN {control:.1f} %."
        + (f" Gains over the control, in points: {'; '.join(gains)}." if gains else "")
    )


def _direct(audit: Audit) -> Iterator[str]:
    epsilons = audit.budgets(catalog.SMALL, catalog.HEADLINE)
    plain = [kind for kind, model in audit.models.items() if audit.has_control and not model.adversarial]
    if plain:
        left = [f"{span(audit.accuracy(k, 'worst-case', e).value for k in plain)} at ε = {budget(e)}" for e in epsilons]
        gains = _clear_gains(audit, [kind for kind in plain if kind != catalog.CONTROL], epsilons[0])
        yield f"Attacked directly, the models without adversarial training keep {listed(left)}. {gains}"
    for kind in (kind for kind in audit.models if kind not in plain):
        left = [f"{with_interval(audit.accuracy(kind, 'worst-case', e))} % at ε = {budget(e)}" for e in epsilons]
        clean = audit.accuracy(kind, "clean").value
        yield f"Attacked directly, {audit.models[kind].name} falls from {clean:.1f} % to {listed(left)}."


def _alarm(audit: Audit) -> Iterator[str]:
    (epsilon,) = audit.budgets(catalog.HEADLINE)
    bayesian = [kind for kind, model in audit.models.items() if model.bayesian and not model.adversarial]
    kinds = bayesian or list(audit.models)
    rows = audit.alarm[audit.alarm.model.isin(kinds) & (audit.alarm.epsilon == epsilon)]
    means = rows.groupby(["condition", "score", "model"])[["positives", "detection", "silent", "false_alarms"]].mean()
    knowing = means.loc["adaptive"]
    if knowing.positives.min() < FEW_ERRORS:
        yield f"The attacks at ε = {budget(epsilon)} cause too few errors to judge the alarm."
        return
    caught = [
        f"{span(found)} of the errors from {name} attacks"
        for condition, name in (("transfer", "transferred"), ("direct", "direct"))
        if condition in means.index and len(found := means.detection[condition]["entropy"].dropna())
    ]
    whose = "The Bayesian models' entropy" if bayesian else "Entropy"
    best, several = knowing.detection.groupby("model").max(), rows.score.nunique() > 1
    verdict = "does not hold" if best.max() < 50 else "holds" if best.min() >= 95 else "holds only in part"
    yield (
        f"The alarm {verdict}. {whose} rings on {span(knowing.false_alarms['entropy'])} of clean images"
        + (f", and catches {listed(caught)}" if caught else "")
        + f" at ε = {budget(epsilon)}. Of the errors from an attacker who knows the alarm, "
        f"{'the best of three scores' if several else 'it'} catches {span(best)}."
    )


def findings(audit: Audit) -> list[str]:
    """Distrust comes first, since it qualifies all the rest."""
    sentences = [*_trust(audit), *([_transfer(audit)] if audit.has_transfer else []), *_direct(audit), *_alarm(audit)]
    closing = ["No check found a sign of a wrong evaluation."] * audit.trusted + ["Brackets hold 95 % intervals."]
    closing += ["They are not corrected for the many comparisons."] * audit.has_control
    if audit.has_control and audit.repeats == 1:
        closing.append(
            "They cover the choice of images alone: each model was trained once, and two trainings of one model differ."
        )
    return [*sentences, " ".join(closing)]


def summary(audit: Audit) -> str:
    """For a terminal: every check with its evidence, the worst case, and the findings."""
    lines = []
    for (kind, repeat), checks in audit.checks.groupby(["model", "repeat"], sort=False):
        lines += [f"Checks on {kind}" + f", repeat {repeat}" * (audit.repeats > 1)]
        for check in checks.itertuples():
            status = "FAIL" if check.status == "fail" else check.status
            lines.append(f"  {status:8}{catalog.CHECKS[str(check.check)]}: {check.evidence}")
    worst = audit.worst_case.pivot_table("accuracy", "model", "epsilon", sort=False).rename(columns=budget)
    table = worst.rename_axis(index=None, columns="ε").to_string(float_format="{:.1f}".format)
    paragraphs = [textwrap.fill(text, 100) for text in findings(audit)]
    return "\n\n".join(["\n".join(lines), f"Worst-case accuracy (%) in L∞\n{table}", *paragraphs])
