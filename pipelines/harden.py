"""Train a network against a threat, or fine-tune your Keras model, and audit the result."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import GATE_FAILED, Parser
from tfp_robust.studies.harden.settings import HardenSettings

if TYPE_CHECKING:
    from tfp_robust.studies.harden.report import HardenReport


def run(config: Path | str | None = None, **options: Any) -> HardenReport:
    """Train one model, choose it on validation images, audit it beside the original, and export it.

    `config` is a TOML file, and `options` override it: they are fields of `HardenSettings`.
    """
    from tfp_robust.api.hardening import harden

    return harden(config=config, **options)


def main(arguments: list[str] | None = None) -> None:
    """Harden from the command line. It exits with 3 if the hardened model's audit fails a check."""
    if not Parser("harden", __doc__, HardenSettings).run(run, arguments).passed:
        sys.exit(GATE_FAILED)


if __name__ == "__main__":
    main()
