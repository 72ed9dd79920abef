"""Data sets as uint8 images with labels and stable ids."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from tfp_robust.catalog import DATASETS
from tfp_robust.data.dataset import Dataset, Split, to_unit
from tfp_robust.errors import InputError

__all__ = ["Dataset", "Split", "load", "to_unit"]


def load(
    name: str,
    path: Path | str | None = None,
    *,
    size: int,
    for_training: bool = True,
    progress: Callable[[float], None] = lambda share: None,
) -> Dataset:
    """The data set `name` (a key of `catalog.DATASETS`, or `tfds:NAME`) from `path`, resized to `size` x `size`.

    With `for_training=False`, for a model that was trained elsewhere, the source needs no training images, and the
    training and validation splits may be empty. A `folder` without a test or validation folder is then all test split.
    `progress` is called with the share of the work that is done.
    """
    source = None if path is None else Path(path).expanduser()
    if name.startswith("tfds:"):
        found = resolve_name(f"{__name__}.tfds_catalog:load_from_catalog")(name, source, size, for_training)
    elif name in DATASETS:
        builder = resolve_name(f"{__name__}.{name}:{name.title().replace('_', '')}")
        found = builder(source, size=size, for_training=for_training, progress=progress).load(name)
    else:
        raise InputError(f"unknown data set {name!r}: choose from {', '.join(DATASETS)} or tfds:NAME")
    return replace(found, reload=partial(load, name, path, for_training=for_training))
