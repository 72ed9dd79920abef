"""The tables of the study of posteriors."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from tfp_robust import catalog
from tfp_robust.core.units import budget
from tfp_robust.report.by_model import by_model, means
from tfp_robust.report.intervals import Estimate
from tfp_robust.report.results import select
from tfp_robust.report.table import Column, Table
from tfp_robust.report.text import with_interval
from tfp_robust.studies.posteriors.compared import references
from tfp_robust.studies.posteriors.results import MOST_FALSE_ALARMS, Posteriors


def _cells(kinds: Iterable[str], estimate: Callable[[str], Estimate | None], form: str = "+.1f") -> dict[str, str]:
    return {kind: with_interval(found, form) for kind in kinds if (found := estimate(kind))}


def _others(results: Posteriors) -> list[str]:
    """Every model that has a point estimate to be compared with."""
    return [kind for kind in results.models if kind != references(kind).point]


def diagnostics(results: Posteriors) -> Table:
    """What shows that each is a posterior, and what it costs."""
    rows = results.diagnostics.assign(minutes=results.diagnostics.cpu_seconds / 60)
    chains = rows.dropna(subset="r_hat").groupby("model")
    columns: list[Column] = [
        ("Chains", "R-hat", {k: f"{r:.3f}" if r < 10 else "over 10" for k, r in chains.r_hat.max().items()}),
        ("Chains", "ESS", chains.ess.min().map("{:.0f}".format).to_dict()),
        ("Draws", "Number", means(rows, "draws", ".0f")),
        ("Draws", "Disagree (%)", means(rows, "disagreement", ".2f")),
        ("Draws", "Mutual inf.", means(rows, "mutual_information", ".4f")),
        ("Draws", "Scale", means(rows, "scale", ".3g")),
        ("Clean", "Accuracy (%)", means(rows, "accuracy", ".2f")),
        ("Clean", "NLL", means(rows, "nll", ".3f")),
        ("Clean", "Cal. error (%)", means(rows, "ece", ".2f")),
        ("Training", "CPU min", means(rows, "minutes")),
    ]
    caption = (
        f"Each model on {results.subject(int(rows.n.iloc[0]))}. R-hat and the effective sample size (ESS) are those of "
        "the worst prediction on validation images, in the worst repeat. Disagree is how often two draws name "
        "different classes. Scale is the median standard deviation of a Gaussian posterior's weights. The NLL and the "
        "mutual information are in nats. Training includes that of the network which a posterior starts from."
    )
    return by_model(results, "diagnostics", caption, columns)


def robustness(results: Posteriors, epsilon: float) -> Table:
    """The worst case at one budget, with the paired gains."""
    others = _others(results)
    columns: list[Column] = [
        ("Accuracy", "Clean", means(results.where(condition="clean-test"))),
        ("Accuracy", "Worst case", _cells(results.models, lambda k: results.accuracy(k, "worst-case", epsilon), ".1f")),
    ]
    for condition, label in {"retried": "100 tries", "held-out": "Other samples"}.items():
        if len(rows := results.where(condition=condition, epsilon=epsilon)):
            columns.append(("Accuracy", label, means(rows)))
    columns += [
        ("Over the point estimate", "Clean", _cells(others, lambda k: results.over_point(k, "clean-test"))),
        (
            "Over the point estimate",
            "Worst case",
            _cells(others, lambda k: results.over_point(k, "worst-case", epsilon)),
        ),
        (
            "Over the ensemble",
            "Worst case",
            _cells(results.posteriors, lambda k: results.over_ensemble(k, "worst-case", epsilon)),
        ),
    ]
    caption = (
        f"Accuracy (%) on {results.subject()} at L∞ ε = {budget(epsilon)}, and paired gains in points over the models "
        "of the same network. The point estimate is SWA for SWAG, and SGD for SGHMC. Clean accuracy is on the images "
        "of the diagnostics. With 100 tries, the attacker may submit an image to a random model that often. Other "
        "samples judge one attack on HMC by samples that the attacker did not have."
    )
    return by_model(results, f"robustness-{budget(epsilon).replace('/', '-')}", caption, columns)


def gradients(results: Posteriors) -> Table:
    """How far the mean gradient shrinks."""
    kinds = list(results.gradients.model.unique())
    columns = [("", "Draws", means(results.gradients, "draws", ".0f"))]
    for gradient in ("loss", "margin"):
        for label, draws in {"These draws": None, "In the limit": math.inf}.items():
            cells = _cells(kinds, partial(results.shrunk, gradient=gradient, draws=draws), ".2f")
            columns.append((gradient.title(), label, cells))
    caption = (
        "The length of the mean input gradient over all draws, as a share of that of one draw, on clean test images. "
        "The theory predicts a limit of zero. The loss is the cross-entropy, and the margin is the log odds of the "
        "label. The loss gradient also shrinks where the draws agree on its direction and differ only in how sure "
        "they are."
    )
    return by_model(results, "gradients", caption, columns, only=kinds)


def attacks(results: Posteriors) -> Table:
    """FGSM and PGD by their draws, beside the worst case."""
    columns: list[Column] = []
    for attack in ("fgsm", "pgd"):
        rows, group = results.where(condition=attack), f"{attack.upper()}, by draws"
        columns += [(group, f"{draws:.0f}", means(own)) for draws, own in rows.groupby("draws")]
    columns.append(("All", "attacks", means(results.where(condition="worst-case", epsilon=results.headline))))
    caption = (
        f"Accuracy (%) on {results.subject()} at L∞ ε = {budget(results.headline)}. FGSM and PGD with 10 steps follow "
        "the mean loss gradient of so many draws, or of all if a model has fewer. The model is always judged with all "
        "its draws. The mean loss is led by draws that are wrong already, so more draws can weaken these attacks."
    )
    return by_model(results, "attacks", caption, columns)


def alarm(results: Posteriors) -> Table:
    """Each score of uncertainty against an attacker who knows it."""
    columns: list[Column] = []
    for score in results.alarm.score.unique():
        rows = select(results.alarm, score=score)
        caught = _cells(rows.model.unique(), partial(results.caught, score=score), ".0f")
        columns += [
            (catalog.SCORES[score], "False", means(rows, "false_alarms")),
            (catalog.SCORES[score], "Caught", caught),
        ]
    columns.append(("Best score", "Gain", _cells(_others(results), results.alarm_gain)))
    caption = (
        f"Alarms on {results.subject()} at L∞ ε = {budget(results.headline)}, each against an attacker who knows it. "
        "Thresholds are set for 5 % false alarms on validation images. False is their rate on clean test images, and "
        "Caught is the share of the attack's errors that ring (%). Gain is over the point estimate, in images that "
        "are right when clean and that the attacker cannot turn wrong unnoticed. The best score is chosen on these "
        f"same images, which favours the posteriors, among those with up to {MOST_FALSE_ALARMS:g} % false alarms."
    )
    return by_model(results, "alarm", caption, columns)


def perturbed(results: Posteriors) -> Table:
    """Calibration under the perturbations."""
    columns: list[Column] = [("", "Accuracy (%)", means(results.perturbed))]
    for measure, group, form in (("nll", "NLL", ".2f"), ("ece", "Calibration error (%)", ".1f")):

        def change(kind: str, measure: str = measure) -> Estimate:
            return results.perturbed_change(kind, measure, references(kind).point)

        columns.append((group, "Mean", means(results.perturbed, measure, form)))
        columns.append((group, "Change", _cells(_others(results), change, f"+{form}")))
    caption = (
        f"Calibration on {results.subject()}, averaged over the perturbations. A change is the paired difference from "
        "the point estimate, and below zero is better."
    )
    return by_model(results, "perturbed", caption, columns)
