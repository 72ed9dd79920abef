"""An audit in plain sentences, each computed from its results."""

from collections.abc import Iterable, Iterator

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.by_model import marked, named
from tfp_robust.report.checks import distrust
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.results import select
from tfp_robust.report.text import listed, span, with_interval
from tfp_robust.studies.audit import breakdown, comparison, threat_report
from tfp_robust.studies.audit.results import PAPER_BUDGET, Audit

FEW_ERRORS = 10
ONE_TRAINING = (
    "They cover the choice of images alone: each model was trained once, and two trainings of one model differ."
)


def _over_control(audit: Audit, kinds: Iterable[str], condition: str, epsilon: float) -> dict[str, Estimate]:
    """By name, the gains of those of the `kinds` that can be compared with the control."""
    compared = [kind for kind in kinds if kind != catalog.CONTROL and not audit.distrusted & {kind, catalog.CONTROL}]
    return {named(audit, kind): audit.gain(kind, condition, epsilon) for kind in compared}


def _clear_gains(audit: Audit, kinds: list[str], epsilon: float) -> str:
    if catalog.CONTROL in audit.distrusted:
        return "The control failed a check, so no gain over it counts."
    gains = _over_control(audit, kinds, "worst-case", epsilon)
    clear = [f"{name} {with_interval(gain, '+.1f')}" for name, gain in gains.items() if gain.low > 0 or gain.high < 0]
    none = "no trusted model" if audit.distrusted else "no model"
    found = f"the interval of the gain over the control leaves out zero for {listed(clear or [none])}"
    return f"At ε = {budget(epsilon)}, {found}."


def _transfer(audit: Audit) -> str:
    (epsilon,) = audit.budgets(PAPER_BUDGET)
    if not audit.catalogued:
        kept = [
            f"{named(audit, kind)} keeps {with_interval(audit.accuracy(kind, 'transfer', epsilon))} %"
            for kind in audit.transferred_to
        ]
        return f"Under attacks made on {audit.transfer_source} at ε = {budget(epsilon)}, {listed(kept)}."
    others = _over_control(audit, (kind for kind in audit.models if kind != catalog.SOURCE), "transfer", epsilon)
    gains = [f"{name} {with_interval(gain, '+.1f')}" for name, gain in others.items()]
    baseline, control = (audit.accuracy(k, "transfer", epsilon).value for k in (catalog.SOURCE, catalog.CONTROL))
    return (
        f"Attacks made on the {marked(audit, catalog.SOURCE, 'baseline CNN')} at ε = {budget(epsilon)} leave it "
        f"{baseline:.1f} % of the images, and leave the {marked(audit, catalog.CONTROL, 'control CNN')} "
        f"{control:.1f} %." + (f" Gains over the control, in points: {'; '.join(gains)}." if gains else "")
    )


def _direct(audit: Audit) -> Iterator[str]:
    epsilons = audit.budgets(catalog.SMALL, catalog.HEADLINE)
    plain = [kind for kind in audit.trusted_models if audit.catalogued and not audit.models[kind].adversarial]
    if plain:
        left = [f"{span(audit.accuracy(k, 'worst-case', e).value for k in plain)} at ε = {budget(e)}" for e in epsilons]
        gains = _clear_gains(audit, plain, epsilons[0])
        yield f"Attacked directly, the models without adversarial training keep {listed(left)}. {gains}"
    for kind in (kind for kind in audit.models if kind not in plain):
        left = [f"{with_interval(audit.accuracy(kind, 'worst-case', e))} % at ε = {budget(e)}" for e in epsilons]
        clean = audit.accuracy(kind, "clean").value
        yield f"Attacked directly, {named(audit, kind)} falls from {clean:.1f} % to {listed(left)}."


def _black_box(audit: Audit) -> Iterator[str]:
    for kind in (kind for kind in audit.models if kind in audit.black_box):
        transfer = (
            " and transferred attacks" if kind in audit.transferred_to else ", with no --surrogate to transfer from"
        )
        yield (
            f"{kind} gave no gradients, so its figures are black-box figures: it met only queries{transfer}. "
            "An attacker who has its weights may do much more harm."
        )


def _tries(audit: Audit) -> Iterator[str]:
    for kind, rows in audit.retried.groupby("model", sort=False):
        epsilon = catalog.nearest(rows.epsilon, catalog.HEADLINE)
        left = select(rows, epsilon=epsilon).groupby("tries").accuracy.mean()
        kept = listed([f"{accuracy:.1f} % after {tries:.0f} tries" for tries, accuracy in left.items()])
        yield (
            f"{named(audit, kind)} is random, so an attacker gains by submitting an image again: "
            f"at ε = {budget(epsilon)} it keeps {kept}."
        )


def _alarm(audit: Audit) -> Iterator[str]:
    (epsilon,) = audit.budgets(catalog.HEADLINE)
    if not audit.trusted_models:
        return
    bayesian = [k for k in audit.trusted_models if audit.models[k].bayesian and not audit.models[k].adversarial]
    kinds = bayesian or audit.trusted_models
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


def findings(audit: Audit) -> Iterator[str]:
    """The paragraphs of the findings. Distrust comes first, since it qualifies all the rest."""
    yield from (*distrust(audit), *_black_box(audit))
    if audit.has_transfer:
        yield _transfer(audit)
    yield from (*_direct(audit), *comparison.findings(audit), *breakdown.weakest(audit), *_tries(audit), *_alarm(audit))
    yield from threat_report.findings(audit)
    closing = "Brackets hold 95 % intervals."
    if audit.catalogued:
        closing += " They are not corrected for the many comparisons."
    if audit.catalogued and audit.repeats == 1:
        closing += f" {ONE_TRAINING}"
    yield f"No check found a sign of a wrong evaluation. {closing}" if audit.trusted else closing
