"""Time our attacks, audits and Bayesian models beside CleverHans, Foolbox, ART, AutoAttack and TFP's stock layers."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.benchmark.settings import BenchmarkSettings

if TYPE_CHECKING:
    from tfp_robust.studies.benchmark.report import BenchmarkReport


def run(config: Path | str | None = None, **options: Any) -> BenchmarkReport:
    """Time each task that this machine and this code have no record of. Nothing else should be running.

    `config` is a TOML file, and `options` are fields of `BenchmarkSettings` that override it.
    """
    settings = resolve(config, BenchmarkSettings, **options)

    from tfp_robust.api.auditing import audit
    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.benchmark import experiment, report

    return run_study(settings, jobs=partial(experiment.study, audit=audit), report=report.BenchmarkReport)


def main(arguments: list[str] | None = None) -> None:
    """Run the study from the command line."""
    Parser("benchmark", __doc__, BenchmarkSettings).run(run, arguments)


if __name__ == "__main__":
    main()
