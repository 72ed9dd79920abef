"""A trained model as a SavedModel that needs only TensorFlow."""

from pathlib import Path

import tensorflow as tf

from tfp_robust.errors import InputError
from tfp_robust.files import atomic, locked, write_json
from tfp_robust.models.saving import TrainedModel
from tfp_robust.predictive import summarize

FORMAT = 1
CARD = "assets.extra/tfp_robust.json"
OUTPUTS = ("probabilities", "label", "entropy", "mutual_information")


def export(model: TrainedModel, folder: Path | str) -> Path:
    """Write `folder/1/`, the layout that TensorFlow Serving reads, and return it. It must not exist yet."""
    target, network = Path(folder) / "1", model.network
    image_spec = tf.TensorSpec([None, network.size, network.size, 3], tf.float32, name="images")

    def answer(images: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        # Pixels in 0-255 would give confident nonsense. The slack is for gradient steps that round past the ends.
        in_range = tf.reduce_all(tf.abs(images - 0.5) <= 0.501)
        with tf.control_dependencies([tf.debugging.Assert(in_range, ["images must be in [0, 1]"])]):
            outputs = summarize(network.sample(tf.identity(images), seed, draws=model.alarm.draws))
        return {name: outputs[name] for name in OUTPUTS} | {"alarm": outputs["entropy"] > model.alarm.threshold}

    @tf.function(input_signature=[image_spec])
    def fresh(images: tf.Tensor) -> dict[str, tf.Tensor]:
        # Unlike tf.random.uniform, this ignores a global seed, under which every replica would draw alike.
        return answer(images, tf.raw_ops.NonDeterministicInts(shape=[2], dtype=tf.int32))

    @tf.function(input_signature=[image_spec, tf.TensorSpec([], tf.int32, name="seed")])
    def seeded(images: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(images, tf.stack([seed, 0]))

    module = tf.Module()
    module.weights = list(network.weights)
    with locked(target):
        if target.exists():
            raise InputError(f"{target} exists already: remove it, or export to another folder")
        with atomic(target) as scratch:
            try:
                tf.saved_model.save(module, str(scratch), signatures={"serving_default": fresh, "seeded": seeded})
            except tf.errors.OpError as error:
                raise OSError(f"cannot write {target}: {error.message}") from None
            card = {"format": FORMAT, "model": network.kind, "classes": model.classes, "alarm": model.alarm}
            write_json(scratch / CARD, card)
    return target
