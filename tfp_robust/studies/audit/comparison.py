"""A user's models beside the first of them, in paired differences."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.units import Named, budget
from tfp_robust.report.by_model import named
from tfp_robust.report.results import select
from tfp_robust.report.table import Bold, Table
from tfp_robust.report.text import listed, with_interval
from tfp_robust.studies.audit.results import Audit
from tfp_robust.studies.audit.threat_results import title


def _difference(row: Any) -> str:
    return with_interval((row.difference, row.difference_low, row.difference_high), "+.1f")


def _clear(row: Any) -> bool:
    return row.difference_low > 0 or row.difference_high < 0


def _case(row: Any) -> str:
    return "Clean" if row.condition == "clean" else title(Named(row.norm, row.epsilon))


def _with_first(audit: Audit) -> tuple[str, pd.DataFrame]:
    first = next(iter(audit.models))
    return named(audit, first), select(audit.differences, over=first)


def findings(audit: Audit) -> Iterator[str]:
    """A sentence for each model after the first, if both are trusted, and one if their images differ in size."""
    first, rows = _with_first(audit)
    usual = (rows.condition == "worst-case") & rows.epsilon.isin(audit.budgets(catalog.SMALL, catalog.HEADLINE))
    for model, own in select(rows, trusted=True).groupby("model", sort=False):
        shown = list(own[usual[own.index] | (own.condition == "clean")].itertuples())
        found = [
            f"{_difference(row)} {'when clean' if row.condition == 'clean' else f'at ε = {budget(row.epsilon)}'}"
            for row in shown
        ]
        text = f"On the same images, {audit.models[model].name} less {first} is, in points, {listed(found)}."
        if not any(map(_clear, shown)):
            text += " Each of these intervals holds zero."
            if elsewhere := max(filter(_clear, own.itertuples()), key=lambda row: abs(row.difference), default=None):
                text += f" The largest clear difference is {_difference(elsewhere)} ({_case(elsewhere)})."
        yield text
    if len(rows) and len({tuple(record["shape"]) for record in audit.records}) > 1:
        yield (
            "The models take images of different sizes, and each budget is in a model's own pixels. "
            "The same L₂ budget is a smaller change to each pixel of a larger image."
        )


def section(audit: Audit) -> Iterator[Table]:
    """The table of the differences at every budget. A single model gives nothing."""
    first, rows = _with_first(audit)
    if rows.empty:
        return
    columns = []
    for model, own in rows.groupby("model", sort=False):
        cells = {_case(row): (Bold if _clear(row) else str)(_difference(row)) for row in own.itertuples()}
        columns.append(("", named(audit, model), cells))
    caption = (
        f"Each model's worst-case accuracy less that of {first}, in points, on the same {audit.subject()}. Brackets "
        "hold paired 95 % intervals, which are not corrected for the many comparisons. Bold ones leave out zero."
    )
    if audit.distrusted:
        caption += (
            f" † A check failed for {listed(sorted(audit.distrusted))}, so those differences are not to be trusted."
        )
    yield Table.of("differences", caption, "Images", {case: [case] for case in columns[0][2]}, columns)
