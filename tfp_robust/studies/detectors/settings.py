"""The settings of the study of detectors."""

from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, ClassVar

from pydantic import Field

from tfp_robust import catalog
from tfp_robust.core.options import Count, Positive, names, options
from tfp_robust.core.plan import Draws, Epsilons
from tfp_robust.runner.presets import Table, detector_defaults
from tfp_robust.runner.settings import Settings

MAX_SIZE, MAX_IMAGES = 64, 20_000
"""Principal components of the pixels take a matrix of their count squared, and the images are held in memory."""

Few = Annotated[Count, Field(le=MAX_IMAGES)]


@options
class DetectorSettings(Settings):
    detectors: Annotated[tuple[str, ...], names(catalog.DETECTORS), Field(min_length=1)] = tuple(catalog.DETECTORS)
    detector: dict[str, Table] = field(default_factory=dict)
    models: Annotated[tuple[str, ...], names(catalog.BAYESIAN), Field(min_length=1)] = ("fbnn-bbb", "bnn-flipout")
    epsilons: Annotated[Epsilons, Field(max_length=1)] = (catalog.HEADLINE,)  # of FGSM, and the most harmless noise
    confidence: Positive = 20.0  # κ of the confident C&W
    thorough: bool = False  # go on to the attackers who know, even if one who does not has won
    image_size: Annotated[Count, Field(ge=4, le=MAX_SIZE)] = 32
    fit_images: Annotated[Few, Field(ge=30)] = 4500
    test_images: Few = 200
    clean_images: Few = 2000
    fbnn_draws: Annotated[Draws, Field(ge=2)] = 10
    draws: Annotated[Draws, Field(ge=2)] = 30

    pipeline: ClassVar[str] = "detectors"
    unused: ClassVar[tuple[str, ...]] = ("perturbations", "perturbation", "attacks", "adversarial", "members")

    @classmethod
    def defaults(cls, dataset: str, preset: str, given: Table) -> Table:
        return detector_defaults(dataset, preset)

    @property
    def methods(self) -> dict[str, Sequence[str]]:
        return {"attack": ("fgsm", "jsma", "cw"), "detector": self.detectors}

    @property
    def subjects(self) -> list[tuple[str, str]]:
        """Each detector with the model that it guards."""
        guarded = {"dropout-uncertainty": ["mc-dropout"], "posterior": self.models}
        return [(name, kind) for name in self.detectors for kind in guarded.get(name, [catalog.SOURCE])]
