"""The settings of the audit of a user's models. Nothing here loads TensorFlow."""

import os
from collections.abc import Mapping
from dataclasses import field, fields
from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from tfp_robust.adapters.feed import Feed
from tfp_robust.core.options import Option, options
from tfp_robust.data import Dataset, load
from tfp_robust.errors import explained
from tfp_robust.runner.presets import FULL_EFFORT, Table, defaults
from tfp_robust.runner.progress import Progress
from tfp_robust.studies.audit.settings import AuditSettings


def _as_text(given: object) -> object:
    """Paths as text, in the lists that they came in."""
    if isinstance(given, Mapping):
        raise ValueError("give a path for each model, and its own options in the table feeding.NAME")
    if isinstance(given, list | tuple):
        return tuple(map(_as_text, given))
    if not isinstance(given, str | os.PathLike) or not str(given):
        raise ValueError("give a path or module:name for each model; objects go to tfp_robust.audit")
    return os.fspath(given)


def _models(given: object) -> object:
    if isinstance(given, Mapping):
        return {name: _as_text(model) for name, model in given.items()}
    return given if given is None else _as_text(given if isinstance(given, list | tuple) else [given])


Source = str | tuple[str, ...]
"""A path or `module:name`, or several that make an ensemble."""


@options
class OwnModelSettings(Feed, AuditSettings):  # `image_size` is the feed's
    """The audit's settings, with the models to audit and their `Feed` in place of the models to train."""

    model: Annotated[
        tuple[Source, ...] | dict[str, Source] | None,
        BeforeValidator(_models),
        Option("PATH", "a model's file, its folder or module:name, instead of a study's. Repeat it to compare models"),
    ] = None
    ensemble: Annotated[bool, Option("", "audit all the models as one, which averages their probabilities")] = False
    feeding: dict[str, Table] = field(default_factory=dict)  # by a model's name, the options that hold for it alone
    surrogate: Annotated[
        str | None,
        BeforeValidator(lambda given: given if given is None else _as_text(given)),
        Option("PATH", "another model, to transfer attacks from"),
    ] = None
    save_images: Annotated[bool, Option("", "write the adversarial images as 8-bit PNG files")] = False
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
        table = super().spelled_out() | {"feeding": spelled_feeding(self.feeding)}
        return {key: value for key, value in table.items() if key not in left_out}

    def check(self) -> None:
        super().check()
        spelled_feeding(self.feeding)


def spelled_feeding(feeding: Mapping[str, Mapping[str, object]]) -> dict[str, Table]:
    """Each model's own fields of `Feed`, checked and as plain data."""
    spelled = {}
    for name, own in feeding.items():
        chosen: Table = {key: value for key, value in own.items() if key not in ("surrogate", "architecture")}
        with explained("feeding", name):
            feed = Feed(**chosen)
        spelled[name] = {key: getattr(feed, key) for key in chosen}
    return spelled
