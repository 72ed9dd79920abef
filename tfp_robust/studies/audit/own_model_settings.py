"""The settings of the audit of a user's model file. Nothing here loads TensorFlow."""

from dataclasses import fields
from typing import Annotated, ClassVar

from tfp_robust.adapters.feed import Feed
from tfp_robust.core.options import Option, options
from tfp_robust.data import Dataset, load
from tfp_robust.runner.presets import FULL_EFFORT, Table, defaults
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.settings import UserPath
from tfp_robust.studies.audit.settings import AuditSettings


@options
class OwnModelSettings(Feed, AuditSettings):  # `image_size` is the feed's
    """The audit's settings, with a model to audit and its `Feed` in place of the models to train."""

    model: Annotated[
        UserPath | None, Option("PATH", "a Keras file, a SavedModel or one of our models, instead of a study's")
    ] = None
    surrogate: Annotated[UserPath | None, Option("PATH", "another model, to transfer attacks from")] = None
    architecture: Annotated[str | None, Option("MODULE:NAME", "the function that made a saved model of your own")] = (
        None  # type: ignore[assignment]
    )

    unused: ClassVar[tuple[str, ...]] = (
        *("repeats", "models", "train_images", "training", "adversarial", "members", "fbnn_draws"),
        "bfloat16",
    )

    @classmethod
    def defaults(cls, dataset: str, preset: str) -> Table:
        """A user's own model is never given direct attacks that were shortened to fit a whole study."""
        table = defaults(dataset, preset) | (FULL_EFFORT if preset == "full" else {"test_images": 250})
        return {key: value for key, value in table.items() if key not in ("image_size", "architecture")}

    @property
    def feed(self) -> Feed:
        """These settings' `Feed` alone."""
        return Feed(**{field.name: getattr(self, field.name) for field in fields(Feed)})

    def load_data(self, progress: Progress) -> Dataset:
        """The data at the preset's size. The images that are audited are read again at the model's."""
        with progress.job(f"Reading {self.dataset}") as update:
            size = defaults(self.dataset, self.preset)["image_size"]
            return load(self.dataset, self.data, size=size, for_training=False, progress=update)

    def spelled_out(self) -> Table:
        unset = [field.name for field in fields(Feed) if getattr(self, field.name) is None]
        left_out = "model", "surrogate", "architecture", *unset
        return {key: value for key, value in super().spelled_out().items() if key not in left_out}
