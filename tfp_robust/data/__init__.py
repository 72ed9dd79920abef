"""Data sets as uint8 images with labels and stable ids."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from tfp_robust.catalog import DATASETS
from tfp_robust.data.dataset import Dataset, Split, to_unit
from tfp_robust.errors import InputError

__all__ = ["Dataset", "Split", "load", "to_unit"]


def load(
    name: str, path: Path | str | None = None, *, size: int, progress: Callable[[float], None] = lambda share: None
) -> Dataset:
    """The data set `name` (a key of `catalog.DATASETS`, or `tfds:NAME`) from `path`, resized to `size` x `size`."""
    source = None if path is None else Path(path).expanduser()
    if name.startswith("tfds:"):
        return resolve_name(f"{__name__}.tfds_catalog:load_from_catalog")(name, source, size)
    if name not in DATASETS:
        raise InputError(f"unknown data set {name!r}: choose from {', '.join(DATASETS)} or tfds:NAME")
    return resolve_name(f"{__name__}.{name}:{name.title()}")(source, size=size, progress=progress).load(name)
