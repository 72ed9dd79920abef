"""Compare the posterior alarm with ten published detectors, under three attackers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust import catalog

if TYPE_CHECKING:
    from tfp_robust.studies.detectors.report import DetectorsReport


def run(config: Path | str | None = None, **options: Any) -> DetectorsReport:
    """Run the study, or what is left of it. The options are those of the command line and the TOML file."""
    from tfp_robust.runner.running import run_study
    from tfp_robust.runner.settings import resolve
    from tfp_robust.studies.detectors import experiment as detectors
    from tfp_robust.studies.detectors.report import DetectorsReport

    return run_study(resolve(config, detectors.DetectorSettings, **options), detectors.study, DetectorsReport)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("detectors", __doc__)
    parser.add_common_options()
    parser.add_run_options()
    parser.add_list("--detectors", "NAME", f"any of {', '.join(catalog.DETECTORS)}")
    parser.add_list("--models", "NAME", f"whose posterior is tried: any of {', '.join(catalog.BAYESIAN)}")
    parser.add_list("--epsilons", "E", "one budget, for FGSM and the harmless noise (default: 8/255)")
    parser.add_argument("--thorough", action="store_true", help="run all three attackers on every detector")
    parser.run(run, arguments)


if __name__ == "__main__":
    main()
