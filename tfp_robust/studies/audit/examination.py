"""The audit of one model, from its predictors to its record."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.attacks import Threat
from tfp_robust.core.arrays import Array
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.evaluation import alarm, attacking, checks
from tfp_robust.evaluation.attacking import Target
from tfp_robust.evaluation.calibration import calibration
from tfp_robust.evaluation.ledger import Ledger
from tfp_robust.files import derive_seed
from tfp_robust.models.saving import FALSE_ALARMS
from tfp_robust.perturbations import perturb
from tfp_robust.report.examined import pack

RECIPE = 1
"""Raise it by hand when a change to the code changes what an audit gives."""

STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Evidence:
    """The images of an audit, as float32 in [0, 1] and as the model takes them."""

    images: Array  # attacked and perturbed
    labels: np.ndarray
    scored: tuple[Array, np.ndarray]  # clean images and labels, for calibration and false alarms
    validation: Array | None  # other clean images, to set the alarm's thresholds; or `scored` sets them
    source: str | None = None  # the model that transferred attacks are made on
    transfers: Mapping[str, Callable[[float], Array]] = field(default_factory=dict)  # budget -> attacked images
    perturbations: Mapping[str, Any] = field(default_factory=dict)


def examine(
    name: str, model: Predictor, evidence: Evidence, plan: Plan, progress: Callable[[float], None] = lambda share: None
) -> dict[str, Any]:
    """The tables of the model's record."""
    target = Target.of(model, plan, evidence.images)
    target.deployed.reseed(derive_seed(plan.seed, "clean"))
    ledger, ladders = Ledger(target.deployed, evidence.images, evidence.labels), attacking.ladders(plan)
    clean = target.deployed.predict(evidence.scored[0])
    validation = clean if evidence.validation is None else target.deployed.predict(evidence.validation)
    classes = clean["probabilities"].shape[1]
    everyone = np.arange(len(evidence.labels))
    transferred = {
        (attack, threat): ledger.enter(attack, everyone, make(threat.epsilon), threat)
        for attack, make in evidence.transfers.items()
        for threat in ladders["linf"]
    }
    perturbed = {
        (kind, strength): ledger.judge(
            everyone, perturb(method.scaled(strength), evidence.images, derive_seed(plan.seed, kind))
        )
        for kind, method in evidence.perturbations.items()
        for strength in STRENGTHS
    }
    descents = list(attacking.descents(target, plan, classes))
    for done, descent in enumerate(descents, 1):
        descent.run(ledger, plan.seed)
        progress(done / (len(descents) + 2))
    draws, gradient_draws = (len(p(evidence.images[:1])) for p in (target.deployed, target.attacked))
    scores = list(catalog.SCORES)[: None if draws > 1 else 1]
    thresholds = {score: float(np.quantile(validation[score], 1 - FALSE_ALARMS)) for score in scores}
    alarms = list(_alarms(target, ledger, evidence, plan, perturbed, clean, thresholds))  # its attacks count below

    rows = [row("clean", ledger.clean)]
    rows += [row(kind, entries, strength=strength) for (kind, strength), entries in perturbed.items()]
    rows += [row(attack, entries, threat, evidence.source) for (attack, threat), entries in transferred.items()]
    if transferred:
        rows += [row("transfer", ledger.worst(t, evidence.transfers), t, evidence.source) for t in ladders["linf"]]
    for norm, ladder in ladders.items():
        for attack in (catalog.in_norm(attack, norm) for attack in catalog.DIRECT_ATTACKS):
            rows += [row(attack, ledger.worst(threat, [attack]), threat, name) for threat in ladder]
        worst, zero = catalog.in_norm("worst-case", norm), Threat(epsilon=0.0, norm=ladder[0].norm)
        rows += [row(worst, ledger.clean, zero, name), *(row(worst, ledger.worst(t), t, name) for t in ladder)]
    return {
        "model": name,
        "draws": draws,
        "gradient_draws": gradient_draws,
        "held_out": evidence.validation is not None,
        "rows": rows,
        "checks": checks.check(target, ledger, ladders, evidence.transfers),
        "alarm": alarms,
        **calibration(clean, evidence.scored[1]),
    }


def row(
    condition: str, entries: pd.DataFrame, threat: Threat | None = None, source: str | None = None, **more: float
) -> dict[str, Any]:
    attack = {"source": source, "epsilon": threat.epsilon, "norm": threat.norm} if threat else {}
    return {
        "condition": condition,
        **attack,
        "n": len(entries),
        "accuracy": 100 * float(entries.correct.mean()),
        "linf_max": float(entries.linf.max()),
        "l2_max": float(entries.l2.max()),
        "correct": pack(entries.correct.to_numpy()),
        **more,
    }


def _alarms(
    target: Target,
    ledger: Ledger,
    evidence: Evidence,
    plan: Plan,
    perturbed: dict[tuple[str, float], pd.DataFrame],
    clean: dict[str, np.ndarray],
    thresholds: dict[str, float],
) -> Iterator[dict[str, Any]]:
    threat = Threat(epsilon=catalog.nearest(plan.epsilons, catalog.HEADLINE))
    cases: dict[tuple[str, float | None], pd.DataFrame] = {}
    if perturbed:
        cases["perturbations", None] = pd.concat(perturbed.values())
    for kind in evidence.perturbations:
        cases[kind, None] = pd.concat([perturbed[kind, strength] for strength in STRENGTHS])
    for epsilon in plan.epsilons if evidence.transfers else ():
        cases["transfer", epsilon] = ledger.worst(Threat(epsilon=epsilon), evidence.transfers)
    cases["direct", threat.epsilon] = alarm.direct(target, ledger, threat, plan)
    for score, threshold in thresholds.items():
        cases["adaptive", threat.epsilon] = alarm.adaptive(target, ledger, threat, plan, score, threshold)
        for (condition, budget), entries in cases.items():
            yield {"condition": condition, "epsilon": budget} | alarm.detection(
                entries, ledger, clean, score, threshold
            )
