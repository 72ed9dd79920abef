"""The closing table in the terminal."""

from rich import box
from rich.table import Table

from tfp_robust.report.text import budget
from tfp_robust.studies.paper.results import Results


def summary(results: Results) -> Table:
    """Mean accuracy of each model under each condition."""
    kinds = results.settings["models"]
    table = Table("accuracy (%)", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), collapse_padding=True, show_edge=False)
    table.columns[0].no_wrap = True
    for kind in kinds:
        table.add_column(kind.replace("-", "\n"), justify="right")
    for epsilon in [None, *results.settings["epsilons"]]:
        for name, group in results.at(epsilon).groupby("condition", sort=False):
            means = group.groupby("model").accuracy.mean()
            table.add_row(
                f"{name}" if epsilon is None else f"{name} {budget(epsilon)}", *(f"{means[kind]:.1f}" for kind in kinds)
            )
    return table
