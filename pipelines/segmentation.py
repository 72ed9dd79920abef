"""Train small segmenters, attack them, and measure how their mean IoU falls."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.segmentation.settings import SegmentationSettings

if TYPE_CHECKING:
    from tfp_robust.studies.segmentation.report import SegmentationReport


def run(config: Path | str | None = None, **options: Any) -> SegmentationReport:
    """Train the segmenters, attack each at every budget, transfer attacks between them, and report.

    `config` is a TOML file, and `options` are fields of `SegmentationSettings` that override it.
    """
    settings = resolve(config, SegmentationSettings, **options)

    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.segmentation import experiment, report

    return run_study(settings, jobs=experiment.study, report=report.SegmentationReport)


def main(arguments: list[str] | None = None) -> None:
    """Run the study from the command line."""
    Parser("segmentation", __doc__, SegmentationSettings).run(run, arguments)


if __name__ == "__main__":
    main()
