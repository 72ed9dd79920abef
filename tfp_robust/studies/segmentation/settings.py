"""The settings of the study of segmentation."""

import re
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from tfp_robust import catalog
from tfp_robust.core.options import Count, items, names, one_of, options
from tfp_robust.core.plan import Draws, Epsilons
from tfp_robust.core.recipe import MAX_IMAGE_SIZE
from tfp_robust.data import Dataset, frames
from tfp_robust.errors import InputError
from tfp_robust.runner.presets import Table, segmentation_defaults
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.settings import Settings
from tfp_robust.studies.segmentation.sweep import EPSILONS

MAX_CLASSES = 255
TRANSFORMATIONS = ("jpeg", "gaussian-blur", "hsv-jitter", "grayscale")


def _classes(value: object) -> object:
    """Names, or how many there are."""
    given = value if isinstance(value, list | tuple) else [value]
    if len(given) == 1 and str(given[0]).isdecimal():
        return list(map(str, range(min(int(str(given[0])), MAX_CLASSES + 1))))
    return [part.strip() for part in given[0].split(",")] if len(given) == 1 and isinstance(given[0], str) else given


def _colors(value: object) -> list[str]:
    colors = ["#" + item.removeprefix("#") for item in items(value)]
    if not all(re.fullmatch("#[0-9a-f]{6}", color) for color in colors) or len(set(colors)) < len(colors):
        raise ValueError('give different colours, like "#804080"')
    return colors


@options
class SegmentationSettings(Settings):
    dataset: Annotated[str, one_of(catalog.FRAME_SETS)] = "synthetic"
    classes: Annotated[tuple[str, ...], BeforeValidator(_classes), Field(max_length=MAX_CLASSES)] = ()
    void: Annotated[int, Field(strict=True, ge=0, lt=2**16)] = 255
    colors: Annotated[tuple[str, ...], BeforeValidator(_colors)] = ()  # of the values from 0, for masks in colour
    image_size: Annotated[Count, Field(ge=16, le=MAX_IMAGE_SIZE)] = 160  # the longer side

    models: Annotated[tuple[str, ...], names(catalog.SEGMENTERS), Field(min_length=1)] = tuple(catalog.SEGMENTERS)
    attacks: Annotated[tuple[str, ...], names(catalog.PIXEL_ATTACKS), Field(min_length=1)] = tuple(
        catalog.PIXEL_ATTACKS
    )
    defenses: Annotated[tuple[str, ...], names(catalog.DEFENSES, every=TRANSFORMATIONS)] = TRANSFORMATIONS
    defense: dict[str, Table] = field(default_factory=dict)
    epsilons: Epsilons = EPSILONS
    gradient_draws: Draws = 4

    pipeline: ClassVar[str] = "segmentation"
    unused: ClassVar[tuple[str, ...]] = ("perturbations", "perturbation", "adversarial", "members")

    @classmethod
    def defaults(cls, dataset: str, preset: str, given: Table) -> Table:
        return segmentation_defaults(dataset, preset)

    @property
    def methods(self) -> dict[str, Sequence[str]]:
        return {"attack": self.attacks, "defense": self.defenses}

    def load_data(self, progress: Progress) -> Dataset:
        if self.dataset == "synthetic":
            if self.data:
                raise InputError("the synthetic scenes take no --data: add --dataset camvid or --dataset folder")
            return frames.synthetic(self.image_size)
        if not self.data or len(self.classes) < 2:
            wanted = "--classes, with two or more names or their number" if self.data else "--data PATH"
            raise InputError(f"--dataset {self.dataset} needs {wanted}")
        with progress.job(f"Reading {self.dataset}") as update:
            return frames.load(
                self.dataset,
                self.data,
                size=self.image_size,
                classes=self.classes,
                void=self.void,
                colors=self.colors,
                progress=update,
            )
