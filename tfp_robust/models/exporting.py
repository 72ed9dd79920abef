"""A trained model as a SavedModel that needs only TensorFlow."""

from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfp_robust.core.predictor import summarize
from tfp_robust.errors import InputError
from tfp_robust.files import atomic, locked, write_json
from tfp_robust.models.network import Sample
from tfp_robust.models.saving import Alarm, TrainedModel

FORMAT = 1
CARD = "assets.extra/tfp_robust.json"
OUTPUTS = ("probabilities", "label", "entropy", "mutual_information")


def operations(graph: tf.compat.v1.GraphDef) -> list[str]:
    """The type of every operation in a graph and in its functions."""
    return [node.op for nodes in [graph.node, *(f.node_def for f in graph.library.function)] for node in nodes]


def export(model: TrainedModel, folder: Path | str) -> Path:
    """Write `folder/1/`, the layout that TensorFlow Serving reads, and return it. It must not exist yet."""
    network, card = model.network, {"model": model.network.kind, "classes": model.classes}
    sample = partial(network.sample, draws=model.alarm.draws)
    return write(sample, network.image_shape, model.alarm, card, folder)


def write(sample: Sample, shape: tuple[int, ...], alarm: Alarm, card: dict[str, Any], folder: Path | str) -> Path:
    """The same for any function from images of this `shape`, and a seed, to sampled logits."""
    target, image_spec = Path(folder) / "1", tf.TensorSpec([None, *shape], tf.float32, name="images")

    def answer(images: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        # Pixels in 0-255 would give confident nonsense. The slack is for gradient steps that round past the ends.
        in_range = tf.reduce_all(tf.abs(images - 0.5) <= 0.501)
        with tf.control_dependencies([tf.debugging.Assert(in_range, ["images must be in [0, 1]"])]):
            outputs = summarize(sample(tf.identity(images), seed))
        return {name: outputs[name] for name in OUTPUTS} | {"alarm": outputs["entropy"] > alarm.threshold}

    @tf.function(input_signature=[image_spec])
    def fresh(images: tf.Tensor) -> dict[str, tf.Tensor]:
        # Unlike tf.random.uniform, this ignores a global seed, under which every replica would draw alike.
        return answer(images, tf.raw_ops.NonDeterministicInts(shape=[2], dtype=tf.int32))

    @tf.function(input_signature=[image_spec, tf.TensorSpec([], tf.int32, name="seed")])
    def seeded(images: tf.Tensor, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(images, tf.stack([seed, 0]))

    traced, module = fresh.get_concrete_function(), tf.Module()
    if any("PyFunc" in operation for operation in operations(traced.graph.as_graph_def())):
        raise InputError("the model calls Python, which a SavedModel cannot: it must use TensorFlow's operations alone")
    module.weights = list(traced.variables)
    with locked(target):
        if target.exists():
            raise InputError(f"{target} exists already: remove it, or export to another folder")
        with atomic(target) as scratch:
            try:
                tf.saved_model.save(module, str(scratch), signatures={"serving_default": fresh, "seeded": seeded})
            except tf.errors.OpError as error:
                raise OSError(f"cannot write {target}: {error.message}") from None
            write_json(scratch / CARD, {"format": FORMAT, **card, "alarm": alarm})
    return target
