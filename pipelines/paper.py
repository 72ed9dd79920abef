"""Train the models, attack the saved CNN, score every model and write the report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust.runner.settings import Settings, resolve

if TYPE_CHECKING:
    from tfp_robust.studies.paper.report import PaperReport


def run(config: Path | str | None = None, **options: Any) -> PaperReport:
    """Train the models, make attacks on the saved CNN, score every model on the same images, and report.

    `config` is a TOML file, and `options` are fields of `Settings` that override it.
    """
    settings = resolve(config, Settings, **options)

    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.paper import experiment, report

    return run_study(settings, jobs=experiment.study, report=report.PaperReport)


def main(arguments: list[str] | None = None) -> None:
    """Run the study from the command line."""
    Parser("paper", __doc__, Settings).run(run, arguments)


if __name__ == "__main__":
    main()
