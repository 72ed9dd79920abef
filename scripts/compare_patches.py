"""Compare the audit's patch attack with an exhaustive search over places, and with ART's, on two example models.

    pip install ".[benchmark]"
    python scripts/compare_patches.py GTSRB

The exhaustive search takes 27,000 gradients for each image that it cannot break. Its results are kept image by image,
and so are ART's, so a run that is stopped goes on where it was.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import tensorflow as tf
from art.attacks.evasion import AdversarialPatchTensorFlowV2
from art.estimators.classification import TensorFlowV2Classifier

from tfp_robust import data, models
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent
from tfp_robust.core import patches
from tfp_robust.core.cache import cache_folder
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation import evaluate
from tfp_robust.files import digest, digest_arrays, read_arrays, write_arrays

ROOT = Path(__file__).parents[1]
MODELS = ("cnn", "cnn-adv")
SAMPLE_SEED = 19

STEPS, STEP_SIZE = 30, 0.1
PLACES_AT_ONCE = 100

ART_EPOCHS, ART_LEARNING_RATE, ART_PLACEMENTS = 100, 0.05, 100


def timed(attack: Callable[[], Any]) -> dict[str, Any]:
    """Which images stay `right` under the `attack`, and its CPU `seconds`."""
    start = time.process_time()
    return {"right": np.asarray(attack()), "seconds": np.array(time.process_time() - start)}


def kept(path: Path, attack: Callable[[], Any]) -> dict[str, Any]:
    """The same from the file `path`, which is made if it is not there."""
    if not path.exists():
        write_arrays(path, timed(attack))
    return read_arrays(path)


def ours(model: Predictor, images: np.ndarray, labels: np.ndarray, side: int) -> np.ndarray:
    """With the judge and all checks, which must pass."""
    outcomes = evaluate(model, images, labels, [threat := Threat(norm="patch", epsilon=side)], plan=Plan())
    if failed := [check["evidence"] for check in outcomes.checks if check["status"] == "fail"]:
        raise SystemExit(f"a check failed: {failed[0]}")
    return outcomes.worst(threat).correct.to_numpy()


def exhaustive(model: Predictor, image: np.ndarray, label: int, side: int) -> bool:
    """Whether an image stays right under signed steps from a grey patch at every place (Wu et al., 2020).

    To be fair to its time, it searches in the same precision as ours, starts in the middle, and stops at an error.
    """

    def fooled(changed: np.ndarray) -> bool:
        return bool(len(changed) and np.any(model.predict(changed)["label"] != label))

    if fooled(image[None]):
        return False
    last = patches.last_place(image.shape, side)
    every = np.array(sorted(np.ndindex(*(last + 1)), key=lambda place: np.linalg.norm(place - last / 2)))
    for places in np.array_split(every, -(-len(every) // PLACES_AT_ONCE)):
        changed, window = np.repeat(image[None], len(places), axis=0), patches.window(places, side)
        changed[window] = 0.5
        for _ in range(STEPS):
            _, gradient, gaps = ascent(model.for_search(), CrossEntropy(), changed, np.full(len(places), label))
            if fooled(changed[gaps < 0]):
                return False
            changed[window] = np.clip(changed[window] + STEP_SIZE * np.sign(gradient[window]), 0, 1)
        if fooled(changed):
            return False
    return True


def _without_reflections(transform: Callable[..., Any]) -> Callable[..., Any]:
    """ART 1.20 fills the space around a shrunken patch with its mirror images, so that patches cover all the image."""
    return lambda **arguments: transform(**(arguments | {"fill_mode": "CONSTANT"}))


def by_art(model: Predictor, images: np.ndarray, labels: np.ndarray, side: int) -> np.ndarray:
    """ART's untargeted patch (Brown et al., 2017), made on these very images and then tried at many random places.

    It is one round patch for all images. Resampling spreads it up to two pixels past `side`, which is let pass.
    """
    np.random.seed(0)  # noqa: NPY002, since ART draws from there
    tf.random.set_seed(0)
    classes, scale = model.scores(images[:1]).shape[1], side / images.shape[1]
    wrapped = TensorFlowV2Classifier(
        lambda batch, training=False: model.scores(batch), classes, images.shape[1:], clip_values=(0, 1)
    )
    attack = AdversarialPatchTensorFlowV2(
        wrapped,
        rotation_max=0.0,
        scale_min=0.999 * scale,
        scale_max=scale,
        learning_rate=ART_LEARNING_RATE,
        max_iter=ART_EPOCHS,
        batch_size=50,
        targeted=False,
        verbose=False,
    )
    with mock.patch.object(
        tf.raw_ops, "ImageProjectiveTransformV3", _without_reflections(tf.raw_ops.ImageProjectiveTransformV3)
    ):
        attack.generate(images, np.eye(classes, dtype=np.float32)[labels])
        tried = [images, *(attack.apply_patch(images, scale).clip(0, 1) for _ in range(ART_PLACEMENTS))]
    for changed in tried:
        Threat(norm="patch", epsilon=side + 2).check(changed, images)
    return np.all([model.predict(changed)["label"] == labels for changed in tried], axis=0)


def compare(name: str, images: np.ndarray, labels: np.ndarray, side: int, folder: Path) -> dict[str, Any]:
    """The table's row for one example model."""
    trained = models.load(ROOT / f"saved_models/examples/gtsrb-{name}")
    model = trained.predictor()

    def path(attack: str, *inputs: np.ndarray) -> Path:
        return folder / f"{name}-{attack}-{digest(trained.fingerprint, digest_arrays(*inputs), side)}.npz"

    found = {"ours": timed(partial(ours, trained.predictor(), images, labels, side))}
    each = [
        kept(path("exhaustive", image, np.array([label])), partial(exhaustive, model, image, label, side))
        for image, label in zip(images, labels, strict=True)
    ]
    found["exhaustive"] = {
        "right": np.array([one["right"] for one in each]),
        "seconds": sum(one["seconds"] for one in each),
    }
    found["art"] = kept(path("art", images, labels), partial(by_art, model, images, labels, side))
    row = {
        "model": name,
        "side": side,
        "n": len(labels),
        "clean": 100 * np.mean(model.predict(images)["label"] == labels),
    }
    for attack, result in found.items():
        row |= {attack: 100 * result["right"].mean(), f"{attack}_cpu_seconds": float(result["seconds"])}
    whole = [one["seconds"] for one in each if one["right"]]  # these ran every step at every place
    row["exhaustive_cpu_seconds_if_never_stopped"] = len(labels) * np.mean(whole) if whole else np.nan
    return row | {"broken_only_by_exhaustive": np.sum(found["ours"]["right"] & ~found["exhaustive"]["right"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gtsrb", type=Path, help="the data set's folder or archive")
    parser.add_argument("--images", type=int, default=100, help="for each model")
    parser.add_argument("--side", type=int, default=3, help="of the patch, in pixels")
    parser.add_argument("--split", choices=["test", "validation"], default="test", help="tune on validation alone")
    parser.add_argument("--cache", type=Path, default=cache_folder() / "patches", help="keeps the outside results")
    parser.add_argument("--csv", type=Path, default=ROOT / "reports/published-gtsrb/patches.csv", help="the table")
    given = parser.parse_args()
    given.cache.mkdir(parents=True, exist_ok=True)
    shown = getattr(data.load("gtsrb", given.gtsrb, size=32), given.split).sample(given.images, SAMPLE_SEED)
    images, labels = data.to_unit(shown.images), shown.labels.astype(np.int64)
    table = pd.DataFrame([compare(name, images, labels, given.side, given.cache) for name in MODELS])
    table.to_csv(given.csv, index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
