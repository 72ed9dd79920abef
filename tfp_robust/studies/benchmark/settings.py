"""The settings of the benchmark."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from tfp_robust import catalog
from tfp_robust.core.options import Count, names, options
from tfp_robust.runner.presets import Table, benchmark_defaults
from tfp_robust.runner.settings import Settings, UserPath

MAX_IMAGES = 10_000


@options
class BenchmarkSettings(Settings):
    tasks: Annotated[tuple[str, ...], names(catalog.TASKS), Field(min_length=1)] = tuple(catalog.TASKS)
    runs: Annotated[Count, Field(le=100)] = 5
    test_images: Annotated[Count, Field(ge=2, le=MAX_IMAGES)] = 256
    examples: UserPath = Path("saved_models/examples")

    pipeline: ClassVar[str] = "benchmark"
    unused: ClassVar[tuple[str, ...]] = (
        *("repeats", "models", "perturbations", "attacks", "epsilons", "clean_images", "draws", "perturbation"),
        *("adversarial", "members", "workers", "scheduler"),
    )

    @classmethod
    def defaults(cls, dataset: str, preset: str, given: Table) -> Table:
        return benchmark_defaults(dataset, preset)

    def spelled_out(self) -> Table:
        table = {key: value for key, value in super().spelled_out().items() if key != "examples"}
        return table | {"attack": {name: table["attack"][name] for name in ("pgd", "cw", "deepfool", "spsa", "square")}}
