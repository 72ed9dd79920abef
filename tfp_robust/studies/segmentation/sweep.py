"""One segmenter under every attack and budget."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust.attacks import Attack, Threat
from tfp_robust.core.arrays import Array
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.evaluation import Candidates, Outcomes, evaluate, iou
from tfp_robust.evaluation.metrics import auroc

APGD = "apgd"
"""The condition that the suite's APGD on the Jensen-Shannon divergence is reported under."""


def iou_row(
    outcomes: Outcomes, condition: str, rows: pd.DataFrame, epsilon: float | None = None, source: str | None = None
) -> dict[str, Any]:
    """Mean IoU over `rows`, one for each frame in order, with each score's mean and its AUROC for wrong pixels."""
    row = {"condition": condition, "source": source, "epsilon": epsilon, "linf_max": float(rows.linf.max())}
    row |= iou.scores(np.stack(rows.counts), np.stack(outcomes.clean.counts))
    wrong = np.concatenate(rows.wrong.tolist())
    for score in ("entropy", "mutual_information"):
        values = np.concatenate(rows[score].tolist())
        if len(values) and (score == "entropy" or outcomes.draws > 1):
            row[score] = float(values.mean())
            if 0 < wrong.sum() < len(wrong):
                row[f"auroc_{score}"] = auroc(values[wrong], values[~wrong])
    return row


def sweep(
    name: str,
    model: Predictor,
    frames: Array,
    masks: np.ndarray,
    attacks: Mapping[str, Attack],
    plan: Plan,
    progress: Callable[[float], None],
    transfer: tuple[str, Callable[[Threat], Array]] | None = None,
) -> dict[str, Any]:
    """The rows and the checks of the segmenter called `name`: one row for each budget and attack, and the worst case.

    `transfer` names another model, and gives what APGD makes on it under a threat.
    """
    threats = [Threat(epsilon=epsilon) for epsilon in plan.epsilons]
    outcomes: Any = evaluate(
        model,
        frames,
        masks,
        threats,
        plan=replace(plan, queries=2 * plan.steps),
        attacks={attack: method for attack, method in attacks.items() if attack != APGD},
        candidates=(Candidates("transfer", transfer[1](threat), threat) for threat in threats) if transfer else (),
        seed=plan.seed,
        progress=progress,
    )
    rows = [iou_row(outcomes, "clean", outcomes.clean)]
    for threat in threats:
        found = {(attack, name): outcomes.made("apgd-ce" if attack == APGD else attack, threat) for attack in attacks}
        if transfer:
            found[APGD, transfer[0]] = outcomes.made("transfer", threat)
        found["worst-case", name] = outcomes.lowest_iou(threat)
        rows += [iou_row(outcomes, attack, made, threat.epsilon, source) for (attack, source), made in found.items()]
    return {
        "model": name,
        "rows": [{"model": name} | row | {"experiment": "direct"} for row in rows],
        "checks": outcomes.checks,
        "draws": outcomes.draws,
        "gradient_draws": model.with_draws(plan.gradient_draws).draws(frames),
    }
