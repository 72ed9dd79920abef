"""Stands for a deployment: loads SavedModels where neither TFP nor this package can be imported."""

import sys
from pathlib import Path

sys.modules.update(dict.fromkeys(["tensorflow_probability", "tfp_robust", "pipelines", "cleverhans"]))

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

tf.random.set_seed(0)  # under a global seed, ordinary random operations repeat inside an outer function
images = tf.constant(np.load(sys.argv[1]))


def serve(folder):
    model = tf.saved_model.load(str(folder / "1"))
    fresh, seeded = model.signatures["serving_default"], model.signatures["seeded"]
    with tf.GradientTape() as tape:
        tape.watch(images)
        entropy = fresh(images=images)["entropy"]
    try:
        fresh(images=images * 255)
        refused = False
    except tf.errors.InvalidArgumentError:
        refused = True
    return {
        **seeded(images=images, seed=tf.constant(1)),
        "names": sorted(fresh(images=images)),
        "gradient": tape.gradient(entropy, images),
        "unrolled": tf.function(lambda: [fresh(images=images)["entropy"] for _ in range(2)])(),
        "seeded": [seeded(images=images, seed=tf.constant(seed))["probabilities"] for seed in (1, 2, 1)],
        "single": seeded(images=images[:1], seed=tf.constant(1))["probabilities"],
        "refused": refused,
    }


for folder in map(Path, sys.argv[2:]):
    np.savez(folder / "served.npz", **serve(folder))
