"""Compare the posterior alarm with ten published detectors, under three attackers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.detectors.settings import DetectorSettings

if TYPE_CHECKING:
    from tfp_robust.studies.detectors.report import DetectorsReport


def run(config: Path | str | None = None, **options: Any) -> DetectorsReport:
    """Train the models, fit each detector, try it on attackers who know ever more about it, and report.

    `config` is a TOML file, and `options` are fields of `DetectorSettings` that override it.
    """
    settings = resolve(config, DetectorSettings, **options)

    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.detectors import experiment, report

    return run_study(settings, jobs=experiment.study, report=report.DetectorsReport)


def main(arguments: list[str] | None = None) -> None:
    """Run the study from the command line."""
    Parser("detectors", __doc__, DetectorSettings).run(run, arguments)


if __name__ == "__main__":
    main()
