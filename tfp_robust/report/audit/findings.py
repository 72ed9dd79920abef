"""An audit in plain sentences, each computed from its results."""

import textwrap
from collections.abc import Iterable, Iterator

from tfp_robust import catalog
from tfp_robust.report.audit.results import Audit
from tfp_robust.report.text import budget, listed, with_interval

SMALL, PAPER = 2 / 255, 0.1
"""Budgets that the report singles out beside `catalog.HEADLINE`: where plain models still differ, and the paper's."""


def _span(values: Iterable[float]) -> str:
    ends = dict.fromkeys(f"{end(found):.1f}" for found in [list(values)] for end in (min, max))
    return " to ".join(ends) + " %"


def _trust(audit: Audit) -> Iterator[str]:
    for kind, failures in audit.failures.groupby("model", sort=False):
        failed = listed([f'"{catalog.CHECKS[name]}"' for name in failures.check.unique()])
        yield (
            f"The figures for {audit.models[str(kind)].name} are not to be trusted: it fails {failed}. "
            "Its true accuracy under attack may be lower."
        )


def _clear_gains(audit: Audit, kinds: list[str], condition: str, epsilon: float) -> str:
    gains = {kind: audit.gain(kind, condition, epsilon) for kind in kinds}
    ahead = [f"{audit.models[k].name} ({with_interval(gain, '+.1f')})" for k, gain in gains.items() if gain.low > 0]
    return f"{listed(ahead)} {'are' if len(ahead) > 1 else 'is'}" if ahead else "no model is"


def _transfer(audit: Audit) -> str:
    (epsilon,) = audit.budgets(PAPER)
    if not audit.has_control:
        (kind,) = audit.models
        kept = with_interval(audit.accuracy(kind, "transfer", epsilon))
        return f"Under attacks transferred from the surrogate at ε = {budget(epsilon)}, its accuracy is {kept} %."
    others = [kind for kind in audit.models if kind not in (catalog.SOURCE, catalog.CONTROL)]
    gains = [f"{audit.models[k].name} {with_interval(audit.gain(k, 'transfer', epsilon), '+.1f')}" for k in others]
    baseline, control = (audit.accuracy(k, "transfer", epsilon).value for k in (catalog.SOURCE, catalog.CONTROL))
    return (
        f"Attacks made on the baseline CNN at ε = {budget(epsilon)} leave it {baseline:.1f} % of the images, and leave "
        f"the control CNN {control:.1f} %."
        + (f" Gains over the control, in points: {'; '.join(gains)}." if gains else "")
    )


def _direct(audit: Audit) -> Iterator[str]:
    epsilons = audit.budgets(SMALL, catalog.HEADLINE)
    plain = [kind for kind, model in audit.models.items() if audit.has_control and not model.adversarial]
    if plain:
        left = [
            f"{_span(audit.accuracy(k, 'worst-case', e).value for k in plain)} at ε = {budget(e)}" for e in epsilons
        ]
        ahead = _clear_gains(audit, [kind for kind in plain if kind != catalog.CONTROL], "worst-case", epsilons[0])
        yield (
            f"Attacked directly, the models without adversarial training keep {listed(left)}. "
            f"At ε = {budget(epsilons[0])}, {ahead} ahead of the control by more than the interval."
        )
    for kind in (kind for kind in audit.models if kind not in plain):
        left = [f"{with_interval(audit.accuracy(kind, 'worst-case', e))} % at ε = {budget(e)}" for e in epsilons]
        clean = audit.accuracy(kind, "clean").value
        yield f"Attacked directly, {audit.models[kind].name} falls from {clean:.1f} % to {listed(left)}."


def _alarm(audit: Audit) -> Iterator[str]:
    (epsilon,) = audit.budgets(catalog.HEADLINE)
    bayesian = [kind for kind, model in audit.models.items() if model.bayesian and not model.adversarial]
    kinds = bayesian or list(audit.models)
    rows = audit.alarm[audit.alarm.model.isin(kinds) & (audit.alarm.epsilon == epsilon)]
    means = rows.groupby(["condition", "score", "model"])[["detection", "silent"]].mean()
    caught = [
        f"{_span(found)} of the errors from {name} attacks"
        for condition, name in (("transfer", "transferred"), ("direct", "direct"))
        if condition in means.index and len(found := means.detection[condition]["entropy"].dropna())
    ]
    silent = means.silent["adaptive"].dropna().groupby("model").min()
    if not caught or silent.empty:
        yield f"No attack succeeded at ε = {budget(epsilon)}, so the alarm was not put to the test."
        return
    whose = "the Bayesian models' entropy" if bayesian else "entropy"
    best = ", whichever score is used" if rows.score.nunique() > 1 else ""
    verdict = "does not hold" if silent.min() > 5 else "holds" if silent.max() <= 5 else "holds only for some models"
    yield (
        f"Set to 5 % false alarms, {whose} catches {listed(caught)} at ε = {budget(epsilon)}. An attacker who knows "
        f"the alarm fools the model in silence on {_span(silent)} of the images that it had right{best}. "
        f"Against that attacker the alarm {verdict}, if holding means at most 5 %."
    )


def findings(audit: Audit) -> list[str]:
    """Distrust comes first, since it qualifies all the rest."""
    sentences = [*_trust(audit), *([_transfer(audit)] if audit.has_transfer else []), *_direct(audit), *_alarm(audit)]
    return sentences + ["No check found a sign of a wrong evaluation."] * audit.trusted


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
