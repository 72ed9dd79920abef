"""Train the models, attack the saved CNN, score every model and write the report."""

from __future__ import annotations

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser

if TYPE_CHECKING:
    from tfp_robust.studies.paper.report import PaperReport


def run(config: Path | str | None = None, **options: Any) -> PaperReport:
    """Run the study, or what is left of it. The options are those of the command line and the TOML file."""
    # These take seconds to import, and `--help` should not wait for them.
    from tfp_robust.runner.running import run_study
    from tfp_robust.runner.settings import Settings, resolve
    from tfp_robust.studies.paper import experiment as paper
    from tfp_robust.studies.paper.report import PaperReport

    settings = resolve(config, Settings, **options)
    return run_study(settings, paper.study, PaperReport)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("paper", __doc__)
    parser.add_study_options(epsilons="0.10 0.15")
    parser.run(run, arguments, lambda results: resolve_name("tfp_robust.studies.paper.summary:summary")(results))


if __name__ == "__main__":
    main()
