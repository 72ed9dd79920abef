"""The settings of the audit."""

from typing import Annotated, ClassVar

from tfp_robust import catalog
from tfp_robust.adapters.feed import Channels, Feed, InputRange
from tfp_robust.core.options import names, options
from tfp_robust.errors import InputError
from tfp_robust.runner.presets import Table, audit_defaults
from tfp_robust.runner.settings import DirectSettings, UserPath

AUDITED = (*catalog.PAPER_MODELS, *catalog.BASELINES)
OWN = ("model", "surrogate", "input_range", "channels", "random")
TRAINING = ("repeats", "models", "train_images", "architecture", "training", "adversarial", "members", "fbnn_draws")


@options
class AuditSettings(DirectSettings):
    models: Annotated[tuple[str, ...], names(catalog.MODELS, catalog.SOURCE, catalog.CONTROL, every=AUDITED)] = AUDITED
    attacks: Annotated[tuple[str, ...], names(catalog.ATTACKS, every=catalog.PAPER_ATTACKS)] = catalog.TRANSFERRED

    model: UserPath | None = None  # a user's own, instead of the study's
    surrogate: UserPath | None = None
    input_range: InputRange = Feed.input_range
    channels: Channels = Feed.channels
    random: bool | None = None

    pipeline: ClassVar[str] = "audit"

    @classmethod
    def defaults(cls, dataset: str, preset: str, given: Table) -> Table:
        own = "model" in given
        if misplaced := [key for key in ((*TRAINING, "workers", "scheduler") if own else OWN) if key in given]:
            raise InputError(f"the setting '{misplaced[0]}' {'does not go with' if own else 'needs'} --model")
        return audit_defaults(dataset, preset, own_model=own)

    def spelled_out(self) -> Table:
        unused = ("model", "surrogate", *TRAINING, *["random"] * (self.random is None)) if self.model else OWN
        return {key: value for key, value in super().spelled_out().items() if key not in unused}
