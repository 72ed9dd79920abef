"""The settings of the audit of a study's models."""

from typing import Annotated, ClassVar

from tfp_robust import catalog
from tfp_robust.core.options import any_of, names, options
from tfp_robust.runner.presets import FULL_EFFORT, Table, merge
from tfp_robust.runner.settings import DirectSettings
from tfp_robust.studies.audit.requirements import Gate
from tfp_robust.studies.audit.threat_settings import Threats

AUDITED = (*catalog.PAPER_MODELS, *catalog.BASELINES)

PRESETS: dict[str, Table] = {
    "quick": {
        "epsilons": ["2/255", "8/255", "16/255", 0.1, 0.15],
        "l2_epsilons": [0.5, 1.0, 2.0],
        "steps": 20,
        "queries": 100,
        "fbnn_draws": 2,
    },
    "cpu": {"test_images": 250, "queries": 200, "fbnn_draws": 2},
    "full": FULL_EFFORT,
}


@options
class AuditSettings(Gate, Threats, DirectSettings):
    """Which models are audited, and which attacks they meet beside the suite."""

    models: Annotated[tuple[str, ...], names(catalog.MODELS, catalog.SOURCE, catalog.CONTROL, every=AUDITED)] = AUDITED
    attacks: Annotated[
        tuple[str, ...],
        names(catalog.ATTACKS, every=catalog.PAPER_ATTACKS),
        any_of(catalog.ATTACKS, ", or none. Built-in ones are transferred if there is a model to make them on"),
    ] = catalog.TRANSFERRED

    pipeline: ClassVar[str] = "audit"

    @classmethod
    def defaults(cls, dataset: str, preset: str) -> Table:
        return merge(super().defaults(dataset, preset), PRESETS[preset])

    @property
    def transferred(self) -> list[str]:
        """The built-in attacks, which are made on the CNN. A user's own attacks each model itself."""
        return [name for name in self.attacks if not catalog.is_own(name)]
