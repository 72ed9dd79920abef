"""What every pipeline stores: enough to rebuild its report with no data and no models."""

import os
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfp_robust
from tfp_robust.data import Dataset
from tfp_robust.files import write_json
from tfp_robust.report.stored import FORMAT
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
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    return {
        "format": FORMAT,
        "pipeline": settings.pipeline,
        "settings": settings.spelled_out(),
        "data": {
            "fingerprint": data.fingerprint,
            "images": {name: len(split.labels) for name, split in splits.items()},
            "classes": data.classes,
            "test_images_by_class": np.bincount(data.test.labels.ravel() + 1, minlength=len(data.classes) + 1)[
                1:
            ].tolist(),
        },
        "records": records,
    }


def environment() -> dict[str, Any]:
    return {
        "versions": {"tfp-robust": tfp_robust.__version__, "python": platform.python_version()}
        | {library: version(library) for library in LIBRARIES},
        "system": f"{platform.system()} {platform.machine()}",
        "cpus": os.cpu_count(),
        "threads": int(os.getenv("TF_NUM_INTRAOP_THREADS") or 0) or os.cpu_count(),
        "gpus": len(tf.config.list_physical_devices("GPU")),
    }
