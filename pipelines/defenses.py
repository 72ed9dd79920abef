"""Compare published defenses, each against an attacker who knows it and one who does not."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust import catalog

if TYPE_CHECKING:
    from tfp_robust.studies.defenses.report import DefensesReport


def run(config: Path | str | None = None, **options: Any) -> DefensesReport:
    """Run the comparison, or what is left of it. The options are those of the command line and the TOML file."""
    from tfp_robust.runner.running import run_study
    from tfp_robust.runner.settings import resolve
    from tfp_robust.studies.defenses import experiment as defenses
    from tfp_robust.studies.defenses.report import DefensesReport

    return run_study(resolve(config, defenses.DefenseSettings, **options), defenses.study, DefensesReport)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("defenses", __doc__)
    judged = ", ".join(kind for kind in catalog.PLAIN_MODELS if kind != catalog.CONTROL)
    parser.add_common_options()
    parser.add_run_options()
    parser.add_list("--defenses", "NAME", f"any of {', '.join(catalog.DEFENSES)} on the CNN, MODEL+NAME, or none")
    parser.add_list("--models", "NAME", f"to compare: any of {judged}, perhaps with -adv")
    parser.add_list("--attacks", "NAME", f"beside the audit's: any of {', '.join(catalog.ATTACKS)}, or none")
    parser.add_list("--epsilons", "E", "budgets such as 8/255 or 0.03 (default: 5 from 1/255 to 10/255; 2 in quick)")
    parser.run(run, arguments)


if __name__ == "__main__":
    main()
