"""Attack each model itself, check the attacks, and measure uncertainty as an alarm."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import Parser

if TYPE_CHECKING:
    from tfp_robust.studies.audit.report import AuditReport


def run(config: Path | str | None = None, **options: Any) -> AuditReport:
    """Run the audit, or what is left of it. The options are those of the command line and the TOML file."""
    from tfp_robust.runner.running import run_study
    from tfp_robust.runner.settings import resolve
    from tfp_robust.studies.audit import experiment as audits
    from tfp_robust.studies.audit import own_model
    from tfp_robust.studies.audit.report import AuditReport

    settings = resolve(config, audits.AuditSettings, **options)
    return run_study(settings, own_model.own if settings.model else audits.study, AuditReport)


def main(arguments: list[str] | None = None) -> None:
    parser = Parser("audit", __doc__)
    parser.add_study_options(epsilons="11 from 0.5/255 to 0.15", attacks="to transfer (default: pgd mim)")
    parser.add_list("--l2-epsilons", "E", "budgets in L2, or none (default: 6 from 0.125 to 4)")
    parser.add_argument("--steps", type=int, metavar="N", help="of each APGD run (default: 50)")
    parser.add_argument("--draws", type=int, metavar="N", help="behind a random model's prediction (default: 10)")
    own = parser.add_argument_group("your own model, instead of a study's")
    own.add_argument("--model", type=Path, metavar="PATH", help="a Keras file, a SavedModel or one of our models")
    own.add_argument("--input-range", metavar="LOW,HIGH", help="what it takes for black and white (default: 0,1)")
    own.add_argument("--channels", metavar="ORDER", help="what it takes: rgb (default), bgr or grey")
    own.add_argument("--surrogate", type=Path, metavar="PATH", help="another model, to transfer attacks from")
    own.add_argument("--random", action=argparse.BooleanOptionalAction, help="whether it is meant to be random")
    parser.run(run, arguments)


if __name__ == "__main__":
    main()
