"""Train the models, attack the saved CNN, score every model and write the report."""

from __future__ import annotations

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser

if TYPE_CHECKING:
    from tfp_robust.report import Results


def run(config: Path | str | None = None, **options: Any) -> Results:
    """Run the study, or what is left of it. The options are those of the command line and the TOML file."""
    # These take seconds to import, and `--help` should not wait for them.
    from tfp_robust import report
    from tfp_robust.study import paper
    from tfp_robust.study.running import run_study
    from tfp_robust.study.settings import Settings, resolve

    settings = resolve(config, Settings, **options)
    return run_study(settings, paper.study, report.Results)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("paper", __doc__)
    parser.add_study_options(epsilons="0.10 0.15")
    parser.run(run, arguments, lambda results: resolve_name("tfp_robust.report:summary")(results))


if __name__ == "__main__":
    main()
