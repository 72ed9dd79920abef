"""Tables with a row for each examined model, which the audit and the comparison of defenses share."""

from collections.abc import Callable, Collection

from tfp_robust import catalog
from tfp_robust.report.examined import Examined
from tfp_robust.report.table import Bold, Table
from tfp_robust.report.text import NONE


def by_model(
    results: Examined,
    name: str,
    caption: str,
    columns: list[tuple[str, str]],
    cells: Callable[[str], list[str]],
    only: Collection[str] | None = None,
    means: bool = True,
) -> Table:
    """A dagger follows a distrusted model into whatever paper the table goes to."""
    shown = {kind: model for kind, model in results.models.items() if only is None or kind in only}
    distrusted = set(results.failures.model) & set(shown)
    body = [
        [*[model.group] * results.grouped, model.label + "†" * (kind in distrusted), *cells(kind)]
        for kind, model in shown.items()
    ]
    caption += results.averaged * means + " † A check failed, so this row is not to be trusted." * bool(distrusted)
    return Table.of(name, caption, "Model", columns, body)


def checks(results: Examined) -> list[Table | str]:
    """The table of the checks, and the evidence of each failure."""

    def cells(kind: str) -> list[str]:
        found: list[str] = []
        for _, rows in results.checks[results.checks.model == kind].groupby("check", sort=False):
            count, statuses = "" if rows.images.isna().all() else str(rows.images.max()), set(rows.status)
            passed = (count or "pass") if "pass" in statuses else NONE
            found.append(Bold(f"FAIL {count}".strip()) if "fail" in statuses else passed)
        return found

    short = [
        "Acc.",
        "Softmax",
        "Noise",
        "Batch",
        "Gradient",
        "No ε",
        "1 step",
        "Less ε",
        "Twice",
        "Transfer",
        "Square",
        "Noise",
    ]
    groups = ["The model"] * 4 + ["APGD"] * 2 + ["What APGD missed and this found"] * 6
    caption = (
        f"The audit's checks on itself. A number counts the images, of {results.attacked:,}, that show the sign, at "
        "the budget and in the repeat where most do. It passes up to 2 %. A dash marks a check that did not run."
    )
    failures = [
        f"{results.models[str(row.model)].name}{f', repeat {row.repeat},' * (results.repeats > 1)} fails "
        f'"{catalog.CHECKS[str(row.check)]}": {row.evidence}.'
        for row in results.failures.itertuples()
    ]
    return [by_model(results, "checks", caption, list(zip(groups, short, strict=True)), cells, means=False), *failures]
