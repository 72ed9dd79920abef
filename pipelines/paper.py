"""Train the models, attack the saved CNN, score every model and write the report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser, one_line_errors
from tfp_robust.quiet import import_tensorflow_quietly

if TYPE_CHECKING:
    from tfp_robust.report import Results


def run(config: Path | str | None = None, **options: Any) -> Results:
    """Run the study, or what is left of it. The options are those of the command line and the TOML file."""
    # These take seconds to import, and `--help` should not wait for them.
    from tfp_robust import report
    from tfp_robust.study import records
    from tfp_robust.study.jobs import exclusive, runner
    from tfp_robust.study.progress import Progress
    from tfp_robust.study.repeat import Repeat, load_data
    from tfp_robust.study.settings import Settings, resolve

    settings = resolve(config, Settings, **options)
    folder = settings.report_folder("paper")
    with runner(settings) as run_jobs, Progress() as progress:
        dataset = load_data(settings, progress)
        names = [records.record_name(settings, dataset, index) for index in range(settings.repeats)]
        with exclusive(settings, progress):
            folder.mkdir(parents=True, exist_ok=True)
            jobs = []
            for index, name in enumerate(names):
                if (folder / name).exists():
                    progress.say(f"Repeat {index + 1} of {settings.repeats} is stored already")
                else:
                    jobs += records.jobs(Repeat(settings, dataset, index, progress), name)
            run_jobs(settings, dataset, jobs, progress)
            return report.publish(report.Results.read(folder, records.manifest("paper", settings, dataset, names)))


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("paper", __doc__)
    parser.add_study_options(epsilons="0.10 0.15")
    options = vars(parser.parse_args(arguments))
    with one_line_errors():
        import_tensorflow_quietly()
        import rich

        from tfp_robust.report import summary

        results = run(**options)
        rich.print(summary(results))
        print(f"\nReport: {results.folder / 'README.md'}")


if __name__ == "__main__":
    main()
