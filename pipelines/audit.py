"""Attack each model itself, check the attacks, and measure uncertainty as an alarm."""

from __future__ import annotations

import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines._command import GATE_FAILED, Parser
from tfp_robust.errors import InputError
from tfp_robust.runner.settings import given, resolve
from tfp_robust.studies.audit.own_model_settings import OwnModelSettings
from tfp_robust.studies.audit.settings import AuditSettings

if TYPE_CHECKING:
    from tfp_robust.studies.audit.report import AuditReport


def settings_of(config: Path | str | None = None, **options: Any) -> AuditSettings:
    """`OwnModelSettings` if the file or the options name a `model`, and otherwise those for a study's models."""
    settings = _resolve(given(config, options))
    return settings.with_budgets(settings)


def _resolve(table: dict[str, Any]) -> AuditSettings:
    if table.get("model") is not None:
        return resolve(None, OwnModelSettings, **table)
    if isinstance(table.get("architecture"), str):
        raise InputError("--architecture goes with --model; a study trains it with --models")
    own = {field.name for field in fields(OwnModelSettings)} - {field.name for field in fields(AuditSettings)}
    if misplaced := [key for key in table if key in own and table[key] is not None]:
        raise InputError(f"the setting '{misplaced[0]}' needs --model")
    return resolve(None, AuditSettings, **{key: table[key] for key in table if key not in own})


def run(config: Path | str | None = None, **options: Any) -> AuditReport:
    """Train the models or open the user's, attack each directly, check the attacks, and report.

    `config` is a TOML file, and `options` override it: they are fields of `AuditSettings`, or with a `model` those
    of `OwnModelSettings`. It never exits: the result's `passed` is the verdict of the gate.
    """
    settings = settings_of(config, **options)

    from tfp_robust.runner.running import run_study
    from tfp_robust.studies.audit import experiment, own_model, report

    jobs = own_model.own if isinstance(settings, OwnModelSettings) else experiment.study
    return run_study(settings, jobs=jobs, report=report.AuditReport)


def main(arguments: list[str] | None = None) -> None:
    """Run the study from the command line. A study's models are gated only if something is required of them."""
    result = Parser("audit", __doc__, AuditSettings, OwnModelSettings).run(run, arguments)
    if result.gated and not result.passed:
        sys.exit(GATE_FAILED)


if __name__ == "__main__":
    main()
