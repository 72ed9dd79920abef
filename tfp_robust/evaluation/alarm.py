"""Uncertainty as an alarm: how many of the errors that an attacker causes does it catch?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tfp_robust.attacks import APGD, Threat
from tfp_robust.attacks.objectives import Evasion
from tfp_robust.core.plan import Plan
from tfp_robust.evaluation.attacking import Descent, Target
from tfp_robust.evaluation.ledger import Ledger
from tfp_robust.evaluation.metrics import auroc


def direct(target: Target, ledger: Ledger, threat: Threat, plan: Plan) -> pd.DataFrame:
    """APGD that takes all its steps. One that stops at the boundary would leave the model unsure and flatter it."""
    Descent("confident", APGD(steps=plan.steps, stop=False), target.attacked, [threat]).run(ledger, plan.seed)
    return ledger.entries[ledger.entries.attack == "confident"]


def adaptive(target: Target, ledger: Ledger, threat: Threat, plan: Plan, score: str, threshold: float) -> pd.DataFrame:
    """The quietest success for each image. Where all that is known would ring, APGD attacks the score itself."""

    def quietest() -> pd.DataFrame:
        return ledger.worst(threat, by=f"seen_{score}")

    known = quietest()
    loud = ~known.seen_correct & (known[f"seen_{score}"] > threshold / 4) & ledger.clean.correct.to_numpy()
    attack = APGD(steps=plan.steps, objective=Evasion(score, threshold))
    # The scores depend on the number of draws, so this attack sees as many as the alarm does.
    Descent(f"evade-{score}", attack, target.deployed, [threat]).run(ledger, plan.seed, np.where(loud, 0, -1))
    return quietest()


def detection(
    entries: pd.DataFrame, ledger: Ledger, clean: Mapping[str, np.ndarray], score: str, threshold: float
) -> dict[str, Any]:
    """Positives are entries that are wrong where the clean image was right. Negatives are all `clean` images."""
    tried = entries[ledger.clean.correct.to_numpy()[entries.image]]
    positives, negatives = tried[score][~tried.correct].to_numpy(), clean[score]
    return {
        "score": score,
        "attempts": len(tried),
        "positives": len(positives),
        "auroc": auroc(positives, negatives) if len(positives) else None,
        "detection": 100 * float(np.mean(positives > threshold)) if len(positives) else None,
        "silent": 100 * int(np.sum(positives <= threshold)) / len(tried) if len(tried) else None,
        "false_alarms": 100 * float(np.mean(negatives > threshold)),
        "threshold": threshold,
    }
