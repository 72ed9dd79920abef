"""The study's three questions, each answered from its results. Only the posteriors that count enter an answer."""

from collections.abc import Iterator, Mapping

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.text import listed, span, with_interval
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

Estimates = Mapping[str, Estimate]


def _each(results: Posteriors, estimates: Estimates, form: str = "+.1f") -> str:
    return listed([f"{results.models[kind].name} ({with_interval(value, form)})" for kind, value in estimates.items()])


def _names(results: Posteriors, kinds: list[str]) -> str:
    return listed([results.models[kind].name for kind in kinds])


def _above(estimates: Estimates) -> dict[str, Estimate]:
    return {kind: estimate for kind, estimate in estimates.items() if estimate.low > 0}


def _beaten(results: Posteriors, gains: Estimates, rival: str) -> str:
    """Which posteriors have a clear gain over the `rival`, or else which comes nearest."""
    if clear := _above(gains):
        return f"{rival} is beaten by {_each(results, clear)}"
    best = max(gains, key=lambda kind: gains[kind].value)
    return f"none clearly beats {rival}, and the largest gain is that of {_each(results, {best: gains[best]})}"


def left_out(results: Posteriors) -> Iterator[str]:
    """Which posteriors support no claim, and why."""
    if results.unconverged:
        yield f"Not converged, and so left out of the answers: {_names(results, results.unconverged)}."
    if others := [kind for kind in results.posteriors if kind not in (*results.counted, *results.unconverged)]:
        yield f"Left out since they or their references failed a check on the evaluation: {_names(results, others)}."


def robustness(results: Posteriors) -> Iterator[str]:
    """The first answer, at each of the two budgets."""
    for epsilon in results.budgets(catalog.SMALL, catalog.HEADLINE):
        point = {kind: results.over_point(kind, "worst-case", epsilon) for kind in results.counted}
        ensemble = {kind: results.over_ensemble(kind, epsilon) for kind in results.counted}
        verdict = ("No clear gain", "Over one of the two", "Yes")[bool(_above(point)) + bool(_above(ensemble))]
        clean = {kind: results.over_point(kind, "clean-test") for kind in _above(point) | _above(ensemble)}
        paid = {kind: change for kind, change in clean.items() if change.high < 0}
        if paid and len(paid) == len(clean):
            verdict = "Only at a cost in clean accuracy"
        yield (
            f"{verdict} at ε = {budget(epsilon)}: in points of worst-case accuracy, "
            f"{_beaten(results, point, 'the point estimate')}; {_beaten(results, ensemble, 'the ensemble')}."
            + (f" Clean accuracy is below the point estimate's for {_each(results, paid)}." if paid else "")
        )
    yield from _held_out(results)


def _held_out(results: Posteriors) -> Iterator[str]:
    for kind in (kind for kind in results.counted if len(results.where(model=kind, condition="held-out"))):
        own = {"model": kind, "condition": "held-out", "epsilon": results.small}
        gain = results.paired(own, own | {"model": references(kind).point, "condition": "worst-case"})
        kept = (results.accuracy(kind, condition, results.small).value for condition in ("worst-case", "held-out"))
        yield (
            f"At ε = {budget(results.small)}, {results.models[kind].name} keeps {next(kept):.1f} % on the samples "
            f"that the attacker has, and {next(kept):.1f} % on other samples of its posterior. The second figure, "
            f"from a single attack, limits its gain over the point estimate to {with_interval(gain, '+.1f')}."
        )


def gradients(results: Posteriors) -> Iterator[str]:
    """The second answer: whether the gradient vanishes, and what that is worth."""
    shrunk = {kind: results.shrunk(kind, "loss") for kind in results.counted}
    vanishing = [kind for kind in shrunk if results.agreement(kind, "loss")[0].low <= 0]
    verdict = "It levels off above zero for every posterior"
    if vanishing:
        verdict = f"It shrinks as if it would vanish for {_names(results, vanishing)}"
    most = min(shrunk, key=lambda kind: shrunk[kind].value)
    draws = results.agreement(most, "loss")[1]
    yield (
        f"{verdict}. It shrinks most for {results.models[most].name}, where the mean loss gradient of {draws} draws "
        f"has {with_interval(shrunk[most], '.2f')} of the length of one, and one that vanished would have "
        f"{draws**-0.5:.2f}. The gradient of its margin keeps {with_interval(results.shrunk(most, 'margin'), '.2f')}."
    )
    worst = {kind: results.over_point(kind, "worst-case", results.headline) for kind in results.counted}
    weak = {
        kind: max(
            (results.attack_gain(kind, name, results.draws_of(kind, name)[0]) for name in ("fgsm", "pgd")), key=min
        )
        for kind in results.counted
    }
    protected, misleading = _above(worst), {k: gain for k, gain in _above(weak).items() if k not in _above(worst)}
    at = f"at ε = {budget(results.headline)}"
    protection = f"It gives no clear protection: {at}, {_beaten(results, worst, 'the point estimate')}."
    if protected:
        kept = span(results.accuracy(kind, "worst-case", results.headline).value for kind in protected)
        protection = (
            f"A gain over the point estimate outlasts all attacks {at} for {_each(results, protected)}, "
            f"with a worst-case accuracy of {kept}."
        )
    if misleading:
        yield (
            f"{protection} FGSM or PGD with the fewest draws shows a gain for {_each(results, misleading)}, "
            "which is no longer clear under the full attacks."
        )
    else:
        yield f"{protection} No posterior has a clear gain under FGSM or PGD with few draws alone."


def alarms(results: Posteriors) -> Iterator[str]:
    """The third answer: the alarms, and calibration under the perturbations."""
    found = {kind: results.caught(kind, results.best_alarm(kind)) for kind in results.counted}
    caught, at = {kind: share for kind, share in found.items() if share}, f"at ε = {budget(results.headline)}"
    if caught:
        best = max(caught, key=lambda kind: caught[kind].low)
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
