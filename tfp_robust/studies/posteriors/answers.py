"""The study's three questions, each answered from its results. Only the posteriors that count enter an answer."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.text import listed, signed, with_interval
from tfp_robust.studies.posteriors.compared import references
from tfp_robust.studies.posteriors.results import MOST_FALSE_ALARMS, Posteriors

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


class Lead(NamedTuple):
    """A posterior's gains over one rival, in points."""

    attacked: Estimate
    clean: Estimate

    @property
    def clear(self) -> bool:
        """Whether the interval of the gain under attack lies above zero."""
        return self.attacked.low > 0

    @property
    def costly(self) -> bool:
        """Whether it is worse on clean images: clearly, or by much."""
        return self.clean.high < 0 or self.clean.value < -COSTLY

    def __str__(self) -> str:
        """With its cost, so that a model which is only worse does not look robust."""
        cost = f", but {signed(self.clean.value)} when clean" if self.costly else ""
        return with_interval(self.attacked, "+.1f") + cost


def _leads(results: Posteriors, over: Callable[..., Estimate], epsilon: float) -> dict[str, Lead]:
    return {kind: Lead(over(kind, "worst-case", epsilon), over(kind, "clean-test")) for kind in results.counted}


def _outright(leads: Mapping[str, Lead]) -> list[str]:
    return [kind for kind, lead in leads.items() if lead.clear and not lead.costly]


def _beaten(results: Posteriors, leads: Mapping[str, Lead], rival: str) -> str:
    """Which posteriors have a clear gain over the `rival`, or else which comes nearest."""
    shown = {kind: f"{results.models[kind].name} ({lead})" for kind, lead in leads.items()}
    if clear := [shown[kind] for kind, lead in leads.items() if lead.clear]:
        return f"{rival} is beaten by {listed(clear)}"
    best = max(leads, key=lambda kind: leads[kind].attacked.value)
    nearest = f", and the largest gain is that of {shown[best]}" if leads[best].attacked.value > 0 else ""
    return f"no posterior clearly beats {rival}{nearest}"


def left_out(results: Posteriors) -> Iterator[str]:
    """Which posteriors support no claim, and why."""
    if results.unconverged:
        yield f"Not converged, and so left out of the answers: {_names(results, results.unconverged)}."
    if others := [kind for kind in results.posteriors if kind not in (*results.counted, *results.unconverged)]:
        yield f"Left out since they or their references failed a check on the evaluation: {_names(results, others)}."


def robustness(results: Posteriors) -> Iterator[str]:
    """The first answer, at each of the two budgets."""
    for epsilon in results.budgets(catalog.SMALL, catalog.HEADLINE):
        point, ensemble = (_leads(results, over, epsilon) for over in (results.over_point, results.over_ensemble))
        yield " ".join(
            [
                f"At ε = {budget(epsilon)}, {_verdict(results, point, ensemble)}.",
                f"In points of worst-case accuracy, {_beaten(results, point, 'the point estimate')}.",
                f"In the same measure, {_beaten(results, ensemble, 'the ensemble')}.",
                *(text for kind in ensemble if ensemble[kind].clear for text in _caveats(results, kind, point[kind])),
            ]
        )
        yield from _exact(results, epsilon, {kind: lead.attacked for kind, lead in point.items()})


def _verdict(results: Posteriors, point: Mapping[str, Lead], ensemble: Mapping[str, Lead]) -> str:
    """A lead over the ensemble alone counts for nothing, since the posterior's own point estimate may have it too."""
    if both := [kind for kind in _outright(point) if kind in _outright(ensemble)]:
        return f"yes: both are beaten by {_names(results, both)}, with no clear loss of clean accuracy"
    if one := _outright(point):
        return f"in part: at no clear cost, {_names(results, one)} can beat the point estimate but not the ensemble"
    return "only at a cost in clean accuracy" if any(lead.clear for lead in point.values()) else "no"


def _caveats(results: Posteriors, kind: str, over_point: Lead) -> Iterator[str]:
    """Other reasons why the posterior `kind` may beat its ensemble."""
    name, draws = results.models[kind].name, {record["model"]: record["draws"] for record in results.records}
    if not over_point.clear:
        yield (
            f"{name} does not clearly beat its own point estimate ({with_interval(over_point.attacked, '+.1f')}), "
            "so its lead need not come from the posterior."
        )
    if draws[kind] > (members := draws[references(kind).ensemble]):
        yield f"{name} has {draws[kind]} draws against {members} members."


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
    worst = _leads(results, results.over_point, results.headline)
    weak = {kind: max(results.attack_gain(kind, name) for name in ("fgsm", "pgd")) for kind in results.counted}
    apparent = {kind: gain for kind, gain in _above(weak).items() if not worst[kind].clear}
    yield (
        f"{'Some protection outlasts' if _outright(worst) else 'No protection is shown under'} the full attacks on the "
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
    found = {kind: results.best_caught(kind) for kind in results.counted}
    caught, at = {kind: share for kind, share in found.items() if share}, f"at ε = {budget(results.headline)}"
    if caught:
        best = max(
            caught, key=lambda kind: (caught[kind].low >= HOLDS, caught[kind].low >= HOLDS_IN_PART, caught[kind])
        )
        low, score = caught[best].low, catalog.SCORES[str(results.best_alarm(best))].lower()
        verdict = "An alarm holds" if low >= HOLDS else "An alarm holds in part" if low >= HOLDS_IN_PART else None
        yield (
            f"{verdict or 'No alarm is shown to hold'}: {at} the best among the posteriors, the {score} of "
            f"{results.models[best].name}, catches {with_interval(caught[best])} % of the errors from an attacker who "
            "knows it."
        )
    gains = {kind: results.alarm_gain(kind) for kind in results.counted}
    if leads := {kind: Lead(gain, results.over_point(kind, "clean-test")) for kind, gain in gains.items() if gain}:
        yield (
            "With its best alarm, a model also keeps the images that the attacker cannot turn wrong unnoticed. In "
            f"points of that measure, {_beaten(results, leads, 'the point estimate')}."
        )
    if noisy := [kind for kind in found if not results.best_alarm(kind)]:
        yield f"Every alarm of {_names(results, noisy)} rings on over {MOST_FALSE_ALARMS:g} % of clean images."
    if unjudged := [kind for kind in found if kind not in (*caught, *noisy)]:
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
