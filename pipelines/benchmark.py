"""Time our attacks and Bayesian models beside CleverHans, Foolbox, ART and TFP's stock layers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust import catalog

if TYPE_CHECKING:
    from tfp_robust.studies.benchmark.report import BenchmarkReport


def run(config: Path | str | None = None, **options: Any) -> BenchmarkReport:
    """Time the tasks that this machine and this code have no record of. Nothing else should be running."""
    from tfp_robust.runner.running import run_study
    from tfp_robust.runner.settings import resolve
    from tfp_robust.studies.benchmark import experiment as benchmarks
    from tfp_robust.studies.benchmark.report import BenchmarkReport

    settings = resolve(config, benchmarks.BenchmarkSettings, **options)
    return run_study(settings, benchmarks.study, BenchmarkReport)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("benchmark", __doc__)
    parser.add_common_options()
    parser.add_list("--tasks", "NAME", f"any of {', '.join(catalog.TASKS)}")
    parser.add_argument("--runs", type=int, metavar="N", help="timed runs of each side (default: 5; 3 in quick)")
    parser.add_argument("--test-images", type=int, metavar="N", help="for PGD; each other task gets its share of that")
    parser.add_argument(
        "--examples", type=Path, metavar="DIR", help="holds DATASET-cnn and DATASET-bnn-flipout, or they are trained"
    )
    parser.run(run, arguments)


if __name__ == "__main__":
    main()
