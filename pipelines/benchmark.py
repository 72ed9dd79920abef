"""Time our attacks and Bayesian models beside CleverHans, Foolbox, ART and TFP's stock layers."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser, one_line_errors
from tfp_robust import catalog
from tfp_robust.quiet import import_tensorflow_quietly

if TYPE_CHECKING:
    from tfp_robust.report import Benchmark


def run(config: Path | str | None = None, **options: Any) -> Benchmark:
    """Time the tasks that this machine and this code have no record of. Nothing else should be running."""
    from tfp_robust import report
    from tfp_robust.study import benchmarks, records
    from tfp_robust.study.jobs import exclusive, run_here
    from tfp_robust.study.progress import Progress
    from tfp_robust.study.repeat import load_data
    from tfp_robust.study.settings import resolve

    settings = resolve(config, benchmarks.BenchmarkSettings, **options)
    folder = settings.report_folder("benchmark")
    with Progress() as progress:
        dataset = load_data(settings, progress)
        with exclusive(settings, progress):
            folder.mkdir(parents=True, exist_ok=True)
            names, jobs = benchmarks.study(settings, dataset, progress)
            if len(jobs) < len(names):
                progress.say(f"{len(names) - len(jobs)} tasks are stored already: another --name times them again")
            run_here(settings, dataset, jobs, progress)
            manifest = records.manifest("benchmark", settings, dataset, names)
            return report.publish(report.Benchmark.read(folder, manifest))


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("benchmark", __doc__)
    parser.add_common_options()
    parser.add_list("--tasks", "NAME", f"any of {', '.join(catalog.TASKS)}")
    parser.add_argument("--runs", type=int, metavar="N", help="timed runs of each side (default: 5; 3 in quick)")
    parser.add_argument("--test-images", type=int, metavar="N", help="for PGD; each other task gets its share of that")
    parser.add_argument(
        "--examples", type=Path, metavar="DIR", help="holds DATASET-cnn and DATASET-bnn-flipout, or they are trained"
    )
    options = vars(parser.parse_args(arguments))
    with one_line_errors():
        import_tensorflow_quietly()
        results = run(**options)
        print(f"{results}\n\nReport: {results.folder / 'README.md'}")


if __name__ == "__main__":
    main()
