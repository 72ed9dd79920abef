"""Default settings: by data set, then by preset, then by both. The user's come last."""

from typing import Any

from tfp_robust.catalog import CAMVID_CLASSES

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


_AUDIT: dict[str, Table] = {
    "quick": {
        "epsilons": ["2/255", "8/255", "16/255", 0.1, 0.15],
        "l2_epsilons": [0.5, 1.0, 2.0],
        "steps": 20,
        "queries": 100,
        "fbnn_draws": 2,
    },
    "cpu": {"test_images": 250, "queries": 200, "fbnn_draws": 2},
    "full": {"test_images": 1000, "steps": 100, "queries": 5000, "gradient_draws": 20, "fbnn_draws": 20},
}

_DEFENSES: dict[str, Table] = {
    "quick": {
        "models": ["bnn-flipout", "resnet", "color-ensemble", "cnn-adv"],
        "epsilons": ["8/255", 0.1],
        "clean_images": 500,
        "test_images": 40,
        "steps": 10,
        "queries": 20,
        "draws": 4,
        "gradient_draws": 2,
        "fbnn_draws": 2,
        "training": {"epochs": 5, "learning_rate": 4e-3},
        "adversarial": {"steps": 1, "epochs": 2, "settle": 0},
        "attack": {
            **{name: {"steps": 5} for name in ("pgd", "bim", "mim")},
            "cw": {"rounds": 2, "steps": 10, "learning_rate": 0.1, "initial_constant": 1.0},
            "deepfool": {"steps": 10, "candidates": 2},
            "jsma": {"gamma": 0.05},
        },
    },
    "cpu": {
        "clean_images": 4000,
        "test_images": 250,
        "steps": 30,
        "queries": 100,
        "gradient_draws": 4,
        "fbnn_draws": 2,
        "adversarial": {"steps": 1, "epochs": 4, "settle": 1},
        "attack": {
            "pgd": {"steps": 20},
            "bim": {"steps": 10},
            "cw": {"rounds": 4, "steps": 40},
            "deepfool": {"steps": 30, "candidates": 4},
        },
    },
    "full": _AUDIT["full"],
}

_SEGMENTATION: dict[str, Table] = {
    "quick": {
        "image_size": 64,
        "train_images": 160,
        "clean_images": 40,
        "test_images": 8,
        "epsilons": ["2/255", "8/255"],
        "draws": 2,
        "gradient_draws": 2,
        "architecture": {"width": 0.125},
        "training": {"epochs": 5},
        "attack": {"apgd": {"steps": 10}},
    },
    "cpu": {"test_images": 50, "draws": 10, "training": {"epochs": 60}, "attack": {"apgd": {"steps": 20}}},
    "full": {
        "image_size": 480,
        "repeats": 5,
        "gradient_draws": 10,
        "draws": 10,
        "architecture": {"width": 1.0},
        "training": {"epochs": 200, "learning_rate": 2e-3},
        "attack": {"apgd": {"steps": 100}},
    },
}

_DETECTORS: dict[str, Table] = {
    "quick": {
        "confidence": 5.0,
        "fit_images": 300,
        "clean_images": 200,
        "test_images": 40,
        "fbnn_draws": 3,
        "training": {"epochs": 5, "learning_rate": 4e-3},
        "attack": {"cw": {"rounds": 3, "steps": 25}},
        "detector": {"pca-reduce": {"components": 25}, "mmd": {"size": 20}},
    },
    "cpu": {"test_images": 200, "draws": 30, "attack": {"cw": {"rounds": 4, "steps": 50}}},
    "full": {"fit_images": 20_000, "test_images": 1000, "clean_images": 10_000, "draws": 50, "fbnn_draws": 50},
}


def merge(*tables: Table) -> Table:
    """Later tables override earlier ones, key by key at every depth."""
    merged: Table = {}
    for table in tables:
        for key, value in table.items():
            nested = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if nested else value
    return merged


def defaults(dataset: str, preset: str) -> Table:
    return merge(_BY_DATASET.get(dataset, _OTHER_DATA), _BY_PRESET.get(preset, {}), _BY_BOTH.get((dataset, preset), {}))


def defense_defaults(dataset: str, preset: str) -> Table:
    budgets = ["1/255", "2/255", "5/255", "8/255", "10/255"]
    return merge(defaults(dataset, preset), {"epsilons": budgets, "l2_epsilons": []}, _DEFENSES[preset])


def segmentation_defaults(dataset: str, preset: str) -> Table:
    moves = {"shift": 0.1, "rotate": 3.0, "zoom": 0.25, "light": 0.3, "mirror": True}
    training = {"training": {"batch_size": 4, "learning_rate": 5e-3, "augmentation": moves}}
    own: dict[str, Table] = {"synthetic": {"image_size": 32}, "camvid": {"classes": CAMVID_CLASSES, "void": 11}}
    return merge(training, _SEGMENTATION[preset], own.get(dataset, {}))


def detector_defaults(dataset: str, preset: str) -> Table:
    return merge(defaults(dataset, preset), _DETECTORS[preset])


def benchmark_defaults(dataset: str, preset: str) -> Table:
    """PGD takes the customary steps of a quarter of the budget. Past `quick`, no attack is shortened."""
    attack = {"pgd": {"reach": 10.0}}
    if preset == "quick":
        return merge(defaults(dataset, preset), {"test_images": 32, "runs": 3, "attack": attack})
    return defaults(dataset, preset) | {"test_images": 256, "attack": attack}


def audit_defaults(dataset: str, preset: str, *, own_model: bool) -> Table:
    """A user's own model is never given direct attacks that were shortened to fit a whole study."""
    return merge(defaults(dataset, preset), {"test_images": 250} if own_model and preset != "full" else _AUDIT[preset])
