"""Compare published defenses, each against an attacker who knows it and one who does not."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.defenses.settings import DefenseSettings

if TYPE_CHECKING:
    from tfp_robust.studies.defenses.report import DefensesReport


def run(config: Path | str | None = None, **options: Any) -> DefensesReport:
    """Train the models, put the defenses before them, attack each with and without knowing it, and report.

    `config` is a TOML file, and `options` are fields of `DefenseSettings` that override it.
    """
    settings = resolve(config, DefenseSettings, **options)

    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.defenses import experiment, report

    return run_study(settings, jobs=experiment.study, report=report.DefensesReport)


def main(arguments: list[str] | None = None) -> None:
    """Run the study from the command line."""
    Parser("defenses", __doc__, DefenseSettings).run(run, arguments)


if __name__ == "__main__":
    main()
