"""summary.json: an audit's verdict and figures, for a program to read."""

import json
from typing import Any

import pandas as pd

from tfp_robust.core.version import VERSION
from tfp_robust.report.results import select
from tfp_robust.studies.audit.results import Audit

FORMAT = 1
"""Raise it when an entry goes or changes its meaning. New entries may come without that."""


def _plain(rows: pd.DataFrame, *dropped: str) -> list[dict[str, Any]]:
    """Each row as a dictionary of Python's own values, with None for an empty cell."""
    rows = rows.drop(columns=list(dropped), errors="ignore")
    return rows.astype(object).where(rows.notna(), None).to_dict("records")


def _model(audit: Audit, name: str) -> dict[str, Any]:
    record = next(record for record in audit.records if record["model"] == name)
    fingerprints, audited = record.get("fingerprints", {}), record.get("audited", {})
    weakest = audit.ranked_classes(name).head(1) if "images" in record and audit.repeats == 1 else pd.DataFrame()
    return {
        "name": name,
        "fingerprint": record.get("folder") or fingerprints.get("model", audited.get("Fingerprint")),
        "images_fingerprint": fingerprints.get("images"),
        "trusted": audit.checked and name not in audit.distrusted,
        "black_box": name in audit.black_box,
        "audited": audited,
        "figures": _plain(audit.where(model=name), "dataset", "model"),
        "checks": _plain(select(audit.checks, model=name), "dataset", "model"),
        "targets": _plain(select(audit.targets, model=name, map=False), "dataset", "model", "map")
        if len(audit.targets)
        else [],
        "weakest_class": next(iter(_plain(weakest, "model", "repeat")), None),
    }


def summary(audit: Audit) -> dict[str, Any]:
    """The contents of summary.json, which docs/gate.md describes."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "passed": audit.passed,
        "trusted": audit.trusted,
        "compared": "lower bound" if audit.settings.get("lower_bound") else "estimate",
        "requirements": _plain(audit.requirements),
        "data": {
            "name": audit.settings["dataset"],
            "fingerprint": audit.manifest.get("data", {}).get("fingerprint"),
            "images": audit.attacked,
        },
        "models": [_model(audit, name) for name in audit.models],
        "differences": _plain(audit.differences),
    }


def to_json(value: dict[str, Any]) -> bytes:
    """Strict JSON, which has no NaN."""
    return (json.dumps(value, indent=1, allow_nan=False) + "\n").encode()
