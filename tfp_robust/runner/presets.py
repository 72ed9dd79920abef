"""The paper's presets, which every study of classifiers starts from, so that they share their trained models."""

from typing import Any

Table = dict[str, Any]

_OTHER_DATA: Table = {"image_size": 32, "training": {"augmentation": {"shift": 0.05, "rotate": 5.0, "zoom": 0.05}}}

_BY_DATASET: dict[str, Table] = {
    "digits": {"image_size": 16},
    "gtsrb": {
        "image_size": 32,
        "training": {"augmentation": {"shift": 0.08, "rotate": 10.0, "zoom": 0.12, "light": 0.8}},
    },
    # No shifts: a plane away from the centre belongs to the other class.
    "planesnet": {"image_size": 20, "training": {"augmentation": {"mirror": True, "light": 0.2}}},
}

_BY_PRESET: dict[str, Table] = {
    "quick": {
        "train_images": 3000,
        "clean_images": 1000,
        "test_images": 100,
        "draws": 10,
        "architecture": {"width": 0.125, "hidden": 128},
        "training": {"epochs": 8, "batch_size": 32},
        "adversarial": {"epochs": 4, "settle": 1},
        "attack": {
            "cw": {"rounds": 4, "steps": 50, "learning_rate": 0.05},
            "spsa": {"steps": 10, "queries": 64},
            "square": {"queries": 500},
        },
    },
    "cpu": {
        "test_images": 500,
        "draws": 10,
        "architecture": {"width": 0.25, "hidden": 128},
        "training": {"epochs": 8, "learning_rate": 4e-3},
        "attack": {"spsa": {"queries": 64}},
    },
    "full": {
        "repeats": 5,
        "draws": 30,
        "members": 5,
        "adversarial": {"steps": 7, "epochs": 30, "learning_rate": 5e-4},
        "architecture": {"width": 1.0, "hidden": 512},
        "training": {"epochs": 30, "learning_rate": 1e-3},
    },
}

_BY_BOTH: dict[tuple[str, str], Table] = {
    ("planesnet", "cpu"): {"training": {"epochs": 15, "batch_size": 128, "learning_rate": 3e-3}}
}

FULL_EFFORT: Table = {"test_images": 1000, "steps": 100, "queries": 5000, "gradient_draws": 20, "fbnn_draws": 20}
"""Of the direct attacks, in the preset `full`."""


def merge(*tables: Table) -> Table:
    """Later tables override earlier ones, key by key at every depth."""
    merged: Table = {}
    for table in tables:
        for key, value in table.items():
            nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if nested else value
    return merged


def defaults(dataset: str, preset: str) -> Table:
    """The settings for this data set, then for this preset, then for both."""
    return merge(_BY_DATASET.get(dataset, _OTHER_DATA), _BY_PRESET.get(preset, {}), _BY_BOTH.get((dataset, preset), {}))
