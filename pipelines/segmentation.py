"""Train small segmenters, attack them, and measure how their mean IoU falls."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser
from tfp_robust import catalog

if TYPE_CHECKING:
    from tfp_robust.studies.segmentation.report import SegmentationReport


def run(config: Path | str | None = None, **options: Any) -> SegmentationReport:
    """Run the study, or what is left of it. The options are those of the command line and the TOML file."""
    from tfp_robust.runner.running import run_study
    from tfp_robust.runner.settings import resolve
    from tfp_robust.studies.segmentation import experiment as segmentation
    from tfp_robust.studies.segmentation.report import SegmentationReport
    from tfp_robust.studies.segmentation.settings import SegmentationSettings

    return run_study(resolve(config, SegmentationSettings, **options), segmentation.study, SegmentationReport)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("segmentation", __doc__)
    parser.add_common_options(list(catalog.FRAME_SETS))
    parser.add_run_options()
    parser.add_list("--classes", "NAME", "in the order of their values, without void; or how many there are")
    parser.add_argument(
        "--void", type=int, metavar="N", help="the value of unlabelled pixels (default: 255; 11 in camvid)"
    )
    parser.add_list("--models", "NAME", f"any of {', '.join(catalog.SEGMENTERS)}")
    parser.add_list("--attacks", "NAME", f"any of {', '.join(catalog.PIXEL_ATTACKS)}")
    parser.add_list("--defenses", "NAME", f"any of {', '.join(catalog.DEFENSES)}, or none")
    parser.add_list("--epsilons", "E", "budgets such as 8/255 or 0.03 (default: 8 from 0.25/255 to 32/255; 2 in quick)")
    parser.run(run, arguments)


if __name__ == "__main__":
    main()
