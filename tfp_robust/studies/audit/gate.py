"""The gate's verdict, for the report and for a terminal."""

import math
from collections.abc import Iterator
from typing import Any

from tfp_robust.report.by_model import by_model
from tfp_robust.report.table import Bold, Column, Table
from tfp_robust.report.text import NONE, listed, with_interval
from tfp_robust.studies.audit.results import Audit


def _compared(audit: Audit) -> str:
    if audit.settings["lower_bound"]:
        return "The lower end of each 95 % interval is compared, and not the estimate."
    return "The estimate is compared, and not the lower end of its 95 % interval."


def _figure(row: Any) -> str:
    return (
        NONE if math.isnan(row.accuracy) else with_interval((row.accuracy, row.accuracy_low, row.accuracy_high), ".2f")
    )


def _verdict(audit: Audit) -> str:
    if audit.passed:
        held = "nothing was required" if audit.requirements.empty else "every requirement holds"
        return f"The gate passes: {held}, and no check failed."
    short = audit.requirements[~audit.requirements.holds].groupby("model", sort=False).figure
    reasons = [f"{audit.models[key].name} falls short of {listed(list(figures))}" for key, figures in short]
    reasons += [f"{model.name} fails a check" for key, model in audit.models.items() if key in audit.distrusted]
    return f"The gate fails: {'; '.join(reasons) or 'the attacks were not checked'}."


def section(audit: Audit) -> Iterator[str | Table]:
    """The verdict, and a table of the required figures. Results that nothing gates give nothing."""
    if not audit.gated or "require" not in audit.settings:
        return
    yield _verdict(audit)
    columns: list[Column] = []
    for (figure, least), rows in audit.requirements.groupby(["figure", "required"], sort=False):
        cells = {row.model: _figure(row) if row.holds else Bold(f"FAIL {_figure(row)}") for row in rows.itertuples()}
        columns.append((str(figure), f"at least {least:g}", cells))
    columns.append(("", "Checks", {key: Bold("FAIL") if key in audit.distrusted else "pass" for key in audit.models}))
    caption = f"What the gate asks of each model, on {audit.subject()}."
    if len(audit.requirements):
        caption += f" Accuracies are in per cent. {_compared(audit)}"
    yield by_model(audit, "gate", caption, columns)


def lines(audit: Audit) -> Iterator[str]:
    """For a terminal: a line for each model and requirement, and then the verdict."""
    if len(audit.requirements):
        yield f"Requirements. {_compared(audit)}"
    for row in audit.requirements.itertuples():
        status, name = "pass" if row.holds else "FAIL", audit.models[row.model].name
        yield f"  {status:8}{name}: {row.figure} is {_figure(row)} %, and must be at least {row.required:g} %"
    if audit.gated:
        yield _verdict(audit)
