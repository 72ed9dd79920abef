"""What every pipeline stores: enough to rebuild its report with no data and no models."""

import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import catalog, quiet
from tfp_robust.core.version import VERSION
from tfp_robust.data import Dataset
from tfp_robust.files import write_json
from tfp_robust.report.stored import FORMAT
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.settings import Settings

LIBRARIES = ("tensorflow", "tf-keras", "tensorflow-probability", "tensorflow-datasets", "cleverhans", "numpy", "pillow")

Update = Callable[[float], None]
"""Takes the share of a job that is done."""


def store(repeat: Repeat, label: str, name: str, make: Callable[[Update], dict[str, Any]]) -> None:
    """Write the record `name` from the tables that `make` gives, unless it is there."""

    def write(path: Path) -> None:
        write_json(path, {"format": FORMAT, "repeat": repeat.index, "environment": environment(), **make(update)})

    with repeat.progress.job(f"  {label}") as update:
        repeat.once(repeat.settings.report_folder / name, write)


def manifest(settings: Settings, data: Dataset, records: list[str]) -> dict[str, Any]:
    """What a report needs besides its `records`: the settings, the data's counts, and a label for each name."""
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    labelled = data.test.labels[data.test.labels >= 0]
    return {
        "format": FORMAT,
        "pipeline": settings.pipeline,
        "settings": settings.spelled_out(),
        "labels": _labels(settings, data),
        "data": {
            "fingerprint": data.fingerprint,
            "images": {name: len(split.labels) for name, split in splits.items()},
            "classes": data.classes,
            "test_images_by_class": np.bincount(labelled, minlength=len(data.classes)).tolist(),
        },
        "records": records,
    }


def _named(settings: Settings) -> list[str]:
    """Every model and method of a study. The models come first."""
    return list(dict.fromkeys(chain(settings.kinds, *settings.methods.values())))


def own_code(settings: Settings) -> dict[str, str]:
    """The `catalog.code_key` of each name in a study that is a user's own."""
    return {name: catalog.code_key(name) for name in _named(settings) if catalog.is_own(name)}


def _labels(settings: Settings, data: Dataset) -> dict[str, dict[str, Any]]:
    """Only its layers show whether a user's architecture is Bayesian or random."""
    labels = catalog.labels(_named(settings))
    for kind in filter(catalog.is_own, dict.fromkeys(settings.kinds)):
        network = Repeat(settings, data, 0, Progress()).build(kind)
        labels[kind] |= {"bayesian": bool(network.posterior_scales()), "random": network.random}
    return labels


def environment() -> dict[str, Any]:
    """The versions and the hardware of this process."""
    return {
        "versions": {"tfp-robust": VERSION, "python": platform.python_version()}
        | {library: version(library) for library in LIBRARIES},
        "system": f"{platform.system()} {platform.machine()}",
        "cpus": os.cpu_count(),
        "threads": quiet.threads(),
        "gpus": len(tf.config.list_physical_devices("GPU")),
        "device": quiet.device(),
    }
