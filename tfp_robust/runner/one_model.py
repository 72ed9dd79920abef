"""The settings of a command that works on one model, and trains no study's. Nothing here loads TensorFlow."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, ClassVar

from tfp_robust import catalog
from tfp_robust.adapters.feed import Feed
from tfp_robust.core.options import Option, one_of, options
from tfp_robust.runner.presets import Table, defaults
from tfp_robust.runner.settings import Settings, UserPath

OF_STUDIES = (
    *("repeats", "models", "perturbations", "attacks", "perturbation", "attack", "epsilons", "clean_images"),
    *("training", "bfloat16", "workers", "scheduler"),
    *(key for model in catalog.NETWORKS.values() for key in model.settings),
)


@options
class OneModelSettings(Feed, Settings):  # `image_size` is the feed's
    """The data, the model and its `Feed`. The default preset is `cpu`, since the result is meant to be used."""

    preset: Annotated[str, one_of(catalog.PRESETS), Option("NAME", "quick (a trial run), cpu or full (for a GPU)")] = (
        "cpu"
    )
    model: UserPath | None = None

    unused: ClassVar[tuple[str, ...]] = OF_STUDIES

    @classmethod
    def defaults(cls, dataset: str, preset: str) -> Table:
        return {"test_images": {"quick": 50, "cpu": 250, "full": 1000}[preset]}

    @property
    def kinds(self) -> Sequence[str]:
        return ()

    @property
    def methods(self) -> dict[str, Sequence[str]]:
        return {}

    @property
    def feed(self) -> Feed:
        """These settings' `Feed` alone."""
        return Feed(**{field.name: getattr(self, field.name) for field in fields(Feed)})

    @property
    def usual_size(self) -> int:
        """The side at which the studies read this data set."""
        return defaults(self.dataset, self.preset)["image_size"]

    def spelled_out(self) -> Table:
        return {key: value for key, value in super().spelled_out().items() if key != "model"}
