"""Guarantee accuracy within an L2 radius by randomized smoothing, and attack the same classifier."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import GATE_FAILED, Parser
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.certify.settings import CertifySettings

if TYPE_CHECKING:
    from tfp_robust.studies.certify.report import CertifyReport


def run(config: Path | str | None = None, **options: Any) -> CertifyReport:
    """Smooth the `model`, certify and attack it on test images, and export it.

    `config` is a TOML file, and `options` override it: they are fields of `CertifySettings`.
    """
    settings = resolve(config, CertifySettings, **options)

    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.certify import experiment, report

    return run_study(settings, jobs=experiment.study, report=report.CertifyReport)


def main(arguments: list[str] | None = None) -> None:
    """Certify from the command line. It exits with 3 if attacks contradict the certificates."""
    if not Parser("certify", __doc__, CertifySettings).run(run, arguments).trusted:
        sys.exit(GATE_FAILED)


if __name__ == "__main__":
    main()
