"""The audit of one model, from its predictor to its record."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.attacks import Attack, Threat
from tfp_robust.attacks.suite import REPORTED, describe
from tfp_robust.core.arrays import Array
from tfp_robust.core.goals import UnderAlarm
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import UNCERTAINTY, Predictor
from tfp_robust.evaluation import Candidates, Outcomes, evaluate
from tfp_robust.evaluation.calibration import calibration
from tfp_robust.evaluation.judging import Store
from tfp_robust.evaluation.metrics import alarm_rates
from tfp_robust.evaluation.retries import TRIES
from tfp_robust.files import derive_seed
from tfp_robust.perturbations import perturb
from tfp_robust.runner.rows import accuracy_row

RECIPE = 2
"""Raise it by hand when a change to the code changes what an audit gives."""

STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0)

Perturbed = dict[tuple[str, float], pd.DataFrame]
"""The judge's rows for each perturbation and strength."""


@dataclass(frozen=True)
class Evidence:
    """The images of an audit, as float32 in [0, 1] and as the model takes them, and what is done to them."""

    images: Array  # attacked and perturbed
    labels: np.ndarray
    scored: tuple[Array, np.ndarray]  # clean images and labels, for calibration and false alarms
    validation: Array | None  # other clean images, to set the alarm's thresholds; or `scored` sets them
    source: str | None = None  # the model that transferred attacks are made on
    transfers: Mapping[str, Callable[[float], Array]] = field(default_factory=dict)  # budget -> attacked images
    perturbations: Mapping[str, Any] = field(default_factory=dict)
    attacks: Mapping[str, Attack] = field(default_factory=dict)  # run on the model itself, beside the suite


def examine(
    name: str,
    model: Predictor,
    evidence: Evidence,
    plan: Plan,
    progress: Callable[[float], None] = lambda share: None,
    store: Store = lambda number, make: make(),
) -> dict[str, Any]:
    """The tables of the record of the model called `name`. `store` is that of `evaluate`."""
    deployed, images = model.with_draws(plan.draws), evidence.images
    draws, gradient_draws = (len(model.with_draws(n)(images[:1])) for n in (plan.draws, plan.gradient_draws))
    deployed.reseed(derive_seed(plan.seed, "clean"))
    clean = deployed.predict(evidence.scored[0])
    linf = [Threat(epsilon=epsilon) for epsilon in plan.epsilons]
    l2 = [Threat(epsilon=epsilon, norm="l2") for epsilon in plan.l2_epsilons]
    headline = Threat(epsilon=catalog.nearest(plan.epsilons, catalog.HEADLINE))
    evasions = [replace(headline, goal=goal) for goal in _alarms(deployed, evidence, clean, draws)]
    outcomes = evaluate(
        model,
        images,
        evidence.labels,
        [*linf, *l2, *evasions],
        plan=plan,
        attacks=evidence.attacks,
        candidates=(Candidates(a, make(t.epsilon), t) for a, make in evidence.transfers.items() for t in linf),
        retry=headline if deployed.varies(images) else None,
        store=store,
        seed=plan.seed,
        progress=progress,
    )
    perturbed = {
        (kind, strength): outcomes.judge(perturb(method.scaled(strength), images, derive_seed(plan.seed, kind)))
        for kind, method in evidence.perturbations.items()
        for strength in STRENGTHS
    }
    rows = [accuracy_row("clean", outcomes.clean)]
    rows += [accuracy_row(kind, found, strength=strength) for (kind, strength), found in perturbed.items()]
    rows += _transferred_rows(outcomes, evidence, linf)
    rows += [row for threats in (linf, l2) if threats for row in _direct_rows(name, outcomes, evidence, threats)]
    for tries in TRIES if deployed.varies(images) else ():
        retried = outcomes.worst(headline).assign(correct=outcomes.tries >= tries)
        rows.append(accuracy_row(f"worst-case-{tries}-tries", retried, headline, name))
    return {
        "model": name,
        "method": describe(plan),
        "draws": draws,
        "gradient_draws": gradient_draws,
        "held_out": evidence.validation is not None,
        "rows": rows,
        "checks": outcomes.checks,
        "alarm": list(_alarm_rows(outcomes, evidence, perturbed, linf, evasions, clean)),
        **calibration(clean, evidence.scored[1]),
    }


def _alarms(deployed: Predictor, evidence: Evidence, clean: dict[str, np.ndarray], draws: int) -> list[UnderAlarm]:
    """One for each score of uncertainty. A single draw has only an entropy."""
    harmless = evidence.scored[0] if evidence.validation is None else evidence.validation
    first = clean if evidence.validation is None else deployed.predict(harmless)
    second = deployed.predict(harmless) if deployed.varies(evidence.images) else first
    scores = UNCERTAINTY if draws > 1 else ("entropy",)
    return [replace(UnderAlarm.calibrated(score, first[score], second[score]), push_on=True) for score in scores]


def _transferred_rows(outcomes: Outcomes, evidence: Evidence, threats: list[Threat]) -> Iterator[dict[str, Any]]:
    for attack in evidence.transfers:
        yield from (accuracy_row(attack, outcomes.made(attack, t), t, evidence.source) for t in threats)
    if evidence.transfers:
        yield from (
            accuracy_row("transfer", outcomes.worst(t, evidence.transfers), t, evidence.source) for t in threats
        )


def _direct_rows(name: str, outcomes: Outcomes, evidence: Evidence, threats: list[Threat]) -> Iterator[dict[str, Any]]:
    norm = threats[0].norm
    for attack in (*REPORTED, *evidence.attacks):
        yield from (accuracy_row(catalog.in_norm(attack, norm), outcomes.worst(t, [attack]), t, name) for t in threats)
    worst = catalog.in_norm("worst-case", norm)
    yield accuracy_row(worst, outcomes.clean, Threat(epsilon=0.0, norm=norm), name)
    yield from (accuracy_row(worst, outcomes.worst(threat), threat, name) for threat in threats)


def _alarm_rows(
    outcomes: Outcomes,
    evidence: Evidence,
    perturbed: Perturbed,
    threats: list[Threat],
    evasions: list[Threat],
    clean: dict[str, np.ndarray],
) -> Iterator[dict[str, Any]]:
    """Positives are changed images that are wrong where the clean one was right. Negatives are the `clean` images."""
    cases: dict[tuple[str, float | None], pd.DataFrame] = {}
    if perturbed:
        cases["perturbations", None] = pd.concat(perturbed.values())
    for kind in evidence.perturbations:
        cases[kind, None] = pd.concat([perturbed[kind, strength] for strength in STRENGTHS])
    for threat in threats if evidence.transfers else ():
        cases["transfer", threat.epsilon] = outcomes.worst(threat, evidence.transfers)
    for threat in evasions:
        goal: Any = threat.goal
        cases["direct", threat.epsilon] = outcomes.made("confident", threat)
        cases["adaptive", threat.epsilon] = outcomes.worst(threat)
        for (condition, epsilon), rows in cases.items():
            tried = rows[outcomes.clean.correct.to_numpy()[rows.image]]
            rates = alarm_rates(
                tried[goal.score][~tried.correct].to_numpy(), clean[goal.score], goal.threshold, len(tried)
            )
            yield {"condition": condition, "epsilon": epsilon, "score": goal.score, **rates}
