"""From the judge's rows for each image to a record's row for each condition."""

from typing import Any

import pandas as pd

from tfp_robust.core.threat import Threat
from tfp_robust.report.examined import pack


def accuracy_row(
    condition: str, rows: pd.DataFrame, threat: Threat | None = None, source: str | None = None, **more: Any
) -> dict[str, Any]:
    """The accuracy over `rows`, one for each image in order, under an attack made on `source` or under none."""
    attack = {"source": source, "epsilon": threat.epsilon, "norm": threat.norm} if threat else {}
    return {
        "condition": condition,
        **attack,
        "n": len(rows),
        "accuracy": 100 * float(rows.correct.mean()),
        "linf_max": float(rows.linf.max()),
        "l2_max": float(rows.l2.max()),
        "correct": pack(rows.correct.to_numpy()),
        **more,
    }
