"""Ask whether any posterior is robust: Laplace, SWAG, SGHMC, HMC and variational inference."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.posteriors.settings import PosteriorSettings

if TYPE_CHECKING:
    from tfp_robust.studies.posteriors.report import PosteriorsReport


def run(config: Path | str | None = None, **options: Any) -> PosteriorsReport:
    """Infer each posterior, check that it is one, attack it beside a point estimate and an ensemble, and report.

    `config` is a TOML file, and `options` are fields of `PosteriorSettings` that override it.
    """
    settings = resolve(config, PosteriorSettings, **options)

    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.posteriors import experiment, report

    return run_study(settings, jobs=experiment.study, report=report.PosteriorsReport)


def main(arguments: list[str] | None = None) -> None:
    """Run the study from the command line."""
    Parser("posteriors", __doc__, PosteriorSettings).run(run, arguments)


if __name__ == "__main__":
    main()
