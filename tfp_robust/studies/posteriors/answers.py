"""The study's three questions, each answered from its results. Only the posteriors that count enter an answer."""

import math
from collections.abc import Iterator, Mapping

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.text import listed, signed, with_interval
from tfp_robust.studies.posteriors.compared import references
from tfp_robust.studies.posteriors.results import Posteriors

QUESTIONS = (
    "Does any posterior beat the point estimate or an ensemble?",
    "Does the expected gradient shrink, and does that protect the model?",
    "Does any alarm hold, and is any posterior better calibrated?",
)
NOTHING_COUNTS = "These results cannot say, since no posterior counts."
HOLDS, HOLDS_IN_PART = 95, 50
"""The per cent of errors that an alarm must catch, at the low end of its interval."""

COSTLY = 1.0
"""Points of clean accuracy whose loss counts even if it is not clear, or few repeats would hide any loss."""

Estimates = Mapping[str, Estimate]


def _each(results: Posteriors, estimates: Estimates, form: str = "+.1f") -> str:
    return listed([f"{results.models[kind].name} ({with_interval(value, form)})" for kind, value in estimates.items()])


def _names(results: Posteriors, kinds: list[str]) -> str:
    return listed([results.models[kind].name for kind in kinds])


def _above(estimates: Estimates) -> dict[str, Estimate]:
    return {kind: estimate for kind, estimate in estimates.items() if estimate.low > 0}


def _cost(results: Posteriors, kind: str) -> str:
    """Empty, unless the model is worse than its point estimate on clean images: clearly, or by much."""
    clean = results.over_point(kind, "clean-test")
    return f", but {signed(clean.value)} when clean" if clean.high < 0 or clean.value < -COSTLY else ""


def _gains(results: Posteriors, gains: Estimates) -> str:
    """Each gain with its cost, so that a model which is only worse does not look robust."""
    return listed(
        [f"{results.models[k].name} ({with_interval(gain, '+.1f')}{_cost(results, k)})" for k, gain in gains.items()]
    )


def _beaten(results: Posteriors, gains: Estimates, rival: str) -> str:
    """Which posteriors have a clear gain over the `rival`, or else which comes nearest."""
    if clear := _above(gains):
        return f"{rival} is beaten by {_gains(results, clear)}"
    best = max(gains, key=lambda kind: gains[kind].value)
    return f"none clearly beats {rival}, and the largest gain is that of {_gains(results, {best: gains[best]})}"


def left_out(results: Posteriors) -> Iterator[str]:
    """Which posteriors support no claim, and why."""
    if results.unconverged:
        yield f"Not converged, and so left out of the answers: {_names(results, results.unconverged)}."
    if others := [kind for kind in results.posteriors if kind not in (*results.counted, *results.unconverged)]:
        yield f"Left out since they or their references failed a check on the evaluation: {_names(results, others)}."


def robustness(results: Posteriors) -> Iterator[str]:
    """The first answer, at each of the two budgets. It is yes if one posterior beats both, at no cost."""
    for epsilon in results.budgets(catalog.SMALL, catalog.HEADLINE):
        point = {kind: results.over_point(kind, "worst-case", epsilon) for kind in results.counted}
        ensemble = {kind: results.over_ensemble(kind, epsilon) for kind in results.counted}
        winners = [*_above(point), *_above(ensemble)]
        most = max((winners.count(kind) for kind in winners if not _cost(results, kind)), default=0)
        verdict = ("Only at a cost in clean accuracy" if winners else "No clear gain", "Over one of the two", "Yes")
        yield (
            f"{verdict[most]} at ε = {budget(epsilon)}: in points of worst-case accuracy, "
            f"{_beaten(results, point, 'the point estimate')}; {_beaten(results, ensemble, 'the ensemble')}."
            + "".join(_unequal(results, kind) for kind in _above(ensemble))
        )
        yield from _exact(results, epsilon, point)


def _unequal(results: Posteriors, kind: str) -> str:
    """A sentence, if the posterior predicts with more draws than the ensemble that it beats."""
    draws = {record["model"]: record["draws"] for record in results.records}
    own, members = draws[kind], draws[references(kind).ensemble]
    return f" {results.models[kind].name} has {own} draws against {members} members." if own > members else ""


def _exact(results: Posteriors, epsilon: float, gains: Estimates) -> Iterator[str]:
    """An attack on saved samples also exploits their sampling error, so they may understate the exact posterior."""
    for kind in (kind for kind in gains if len(results.where(model=kind, condition="held-out"))):
        most, name = results.held_out_gain(kind, epsilon), results.models[kind].name
        verdict = "is clear" if gains[kind].low > 0 else "is left open" if most.low > 0 else "is not shown"
        yield (
            f"For the exact posterior behind {name}, a gain over the point estimate {verdict}: it is "
            f"{with_interval(gains[kind], '+.1f')} on the samples that the attacker has, and at most "
            f"{with_interval(most, '+.1f')} on others."
        )


def gradients(results: Posteriors) -> Iterator[str]:
    """The second answer: whether the gradient vanishes, and what that is worth."""
    limits = {kind: results.shrunk(kind, "loss", math.inf) for kind in results.counted}
    verdict = "It levels off above zero for every posterior"
    if vanishing := [kind for kind, limit in limits.items() if limit.low == 0]:
        verdict = f"It shrinks as if it would vanish for {_names(results, vanishing)}"
    most = min(limits, key=lambda kind: limits[kind].value)
    yield (
        f"{verdict}. It shrinks most for {results.models[most].name}, where the mean loss gradient of "
        f"{results.agreement(most, 'loss')[1]} draws has {results.shrunk(most, 'loss').value:.2f} of the length of "
        f"one, and tends to {with_interval(limits[most], '.2f')}. The gradient of its margin tends to "
        f"{with_interval(results.shrunk(most, 'margin', math.inf), '.2f')}."
    )
    worst = {kind: results.over_point(kind, "worst-case", results.headline) for kind in results.counted}
    protected = any(not _cost(results, kind) for kind in _above(worst))
    weak = {kind: max(results.attack_gain(kind, name) for name in ("fgsm", "pgd")) for kind in results.counted}
    apparent = {kind: gain for kind, gain in _above(weak).items() if kind not in _above(worst)}
    yield (
        f"{'Some protection outlasts' if protected else 'No protection is shown under'} the full attacks on the "
        f"deployed models: at ε = {budget(results.headline)}, {_beaten(results, worst, 'the point estimate')}. "
        + (
            f"FGSM or PGD with the fewest draws shows a gain for {_each(results, apparent)}, which is no longer clear "
            "under the full attacks."
            if apparent
            else "No posterior has a clear gain under FGSM or PGD with few draws alone."
        )
    )


def alarms(results: Posteriors) -> Iterator[str]:
    """The third answer: the alarms, and calibration under the perturbations."""
    found = {kind: results.caught(kind, results.best_alarm(kind)) for kind in results.counted}
    caught, at = {kind: share for kind, share in found.items() if share}, f"at ε = {budget(results.headline)}"
    if caught:
        best = max(
            caught, key=lambda kind: (caught[kind].low >= HOLDS, caught[kind].low >= HOLDS_IN_PART, caught[kind])
        )
        low, gains = caught[best].low, {kind: results.alarm_gain(kind) for kind in results.counted}
        verdict = "An alarm holds" if low >= HOLDS else "An alarm holds in part" if low >= HOLDS_IN_PART else None
        yield (
            f"{verdict or 'No alarm is shown to hold'}: {at} the best one, the "
            f"{catalog.SCORES[results.best_alarm(best)].lower()} of {results.models[best].name}, catches "
            f"{with_interval(caught[best])} % of the errors from an attacker who knows it. In images that are never "
            f"wrong without an alarm, {_beaten(results, gains, 'the point estimate')}."
        )
    if unjudged := [kind for kind in found if kind not in caught]:
        yield f"The attacks {at} cause too few errors to judge the alarms of {_names(results, unjudged)}."
    if len(results.perturbed):
        yield f"Under the perturbations, {_calibrated(results, 'point')}; {_calibrated(results, 'ensemble')}."


def _calibrated(results: Posteriors, reference: str) -> str:
    """Better calibrated means a clearly lower calibration error, without a higher NLL."""
    rival, better = "the point estimate" if reference == "point" else "the ensemble", {}
    for kind in results.counted:
        other = getattr(references(kind), reference)
        error, nll = (results.perturbed_change(kind, measure, other) for measure in ("ece", "nll"))
        if error.high < 0 and nll.value <= 0:
            better[kind] = error
    if not better:
        return f"no posterior is clearly better calibrated than {rival}"
    return f"the calibration error in points is lower than that of {rival} for {_each(results, better)}"


def answers(results: Posteriors) -> dict[str, list[str]]:
    """The paragraphs that answer each of the `QUESTIONS`."""
    parts = zip(QUESTIONS, (robustness, gradients, alarms), strict=True)
    return {question: list(answer(results)) if results.counted else [NOTHING_COUNTS] for question, answer in parts}
