"""Train the models, attack the saved CNN, score every model and write the report."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser, import_tensorflow_quietly, one_line_errors

if TYPE_CHECKING:
    from tfp_robust.report import Results


def run(config: Path | str | None = None, **options: Any) -> Results:
    """Run the study, or what is left of it. The options are those of the command line and the TOML file."""
    # These take seconds to import, and `--help` should not wait for them.
    from tfp_robust import report
    from tfp_robust.study import records
    from tfp_robust.study.jobs import Repeat, exclusive, load_data
    from tfp_robust.study.progress import Progress
    from tfp_robust.study.settings import Settings, resolve

    settings = resolve(config, Settings, **options)
    folder = settings.out / "reports" / settings.study / "paper"
    with Progress() as progress:
        dataset = load_data(settings, progress)
        names = [records.record_name(settings, dataset, index) for index in range(settings.repeats)]
        with exclusive(settings, progress):
            folder.mkdir(parents=True, exist_ok=True)
            for index, name in enumerate(names):
                done = (folder / name).exists()
                progress.say(f"Repeat {index + 1} of {settings.repeats}" + (" is stored already" if done else ""))
                if done:
                    continue
                repeat = Repeat(settings, dataset, index, progress)
                record = records.Record(repeat)
                untrained = [kind for kind in settings.models if not repeat.model_folder(kind).exists()]
                for kind in progress.each("Training", untrained):
                    repeat.model(kind)
                for condition in progress.each("Scoring", ["clean", *settings.perturbations]):
                    record.score(repeat.clean(repeat.scored) if condition == "clean" else repeat.perturbed(condition))
                record.illustrate(repeat.clean(repeat.attacked), "attacks")
                sets = list(product(settings.epsilons, settings.attacks))
                for epsilon, attack in progress.each("Attacking", sets, "{0[1]} at {0[0]:.3g}".format):
                    record.score(repeat.adversarial(attack, epsilon))
                record.write(folder / name)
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
