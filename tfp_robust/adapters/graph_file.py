"""An ONNX or TFLite file as a model. Its runtime gives every score that is judged, and its twin gives gradients."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import tensorflow as tf

from tfp_robust.adapters import tracing
from tfp_robust.adapters.interface import Activated, Foreign, Outputs
from tfp_robust.adapters.runtime import Runtime
from tfp_robust.adapters.twin.graph import Graph
from tfp_robust.core.goals import CLEARANCE
from tfp_robust.errors import InputError

CHECKED_IMAGES = 16
NOISY_CALLS, ROUNDED_CALLS = 32, 4
"""Of a random model and of one that rounds its tensors. Their mean scores are compared."""

FLOAT_TOLERANCE, ROUNDED_TOLERANCE = 1e-3, 0.25
"""How far a twin's scores may be from the runtime's, as a share of their spread over the classes."""

TIE = 2 * CLEARANCE
"""The lead of a class that wins a tie, which makes it a success for an attack as it is an error for the judge."""

ACTIVATIONS: dict[str | None, tuple[Outputs, Callable[[tf.Tensor], tf.Tensor]]] = {
    "softmax": ("probabilities", tf.nn.softmax),
    "sigmoid": ("sigmoid", tf.sigmoid),
}


class GraphFile:
    """Joins a file's runtime and its twin.

    Scores here are logits if the graph ends in a softmax or a sigmoid, so neither saturation nor rounding hides a
    margin.

    Args:
        runtime: gives the graph's output, followed by the logits of its last activation if it has one.
        graph: what the twin is made from.
        fingerprint: of the file.
    """

    def __init__(self, runtime: Runtime, graph: Graph, fingerprint: str) -> None:
        self._runtime, self._graph, self._fingerprint = runtime, graph, fingerprint
        self._activation, self._key = graph.last_activation()
        self._twin, self._answer_shape = cache(self._twin_for), cache(self._answer_shape_for)
        self._prepared: dict[tuple[int, ...], Foreign] = {}

    def opened(self) -> Foreign:
        """The model that only answers queries. Its `prepare` makes the twin, and checks it on real images."""
        return replace(self._foreign(self._queried, gradients=False), prepare=self._prepare)

    def _foreign(self, scores: Callable[[tf.Tensor], tf.Tensor], *, gradients: bool) -> Foreign:
        outputs = ACTIVATIONS[self._activation][0] if self._activation else None
        return Foreign(
            self._activated(scores),
            self._runtime.shape,
            fingerprint=self._fingerprint,
            outputs=outputs,
            compiled=True,
            gradients=gradients,
        )

    def _activated(self, scores: Callable[[tf.Tensor], tf.Tensor]) -> Callable[[tf.Tensor], Activated]:
        def call(inputs: tf.Tensor) -> Activated:
            found = scores(tf.convert_to_tensor(inputs, tf.float32))
            if self._activation is None:
                return Activated(found, None)
            return Activated(ACTIVATIONS[self._activation][1](found), found)

        return call

    def _prepare(self, inputs: tf.Tensor, random: bool) -> Foreign:
        if (shape := tuple(inputs.shape[1:])) not in self._prepared:
            self._prepared[shape] = self._with_twin(inputs[:CHECKED_IMAGES])
        return self._prepared[shape]

    def _with_twin(self, inputs: tf.Tensor) -> Foreign:
        self._choose_scores(inputs.numpy())
        random = not np.allclose(self._scores(inputs.numpy()), self._scores(inputs.numpy()), rtol=1e-5, atol=1e-5)
        batches = [inputs] * NOISY_CALLS if random else _dithered(inputs) if self._graph.rounds else [inputs]
        judged = [self._scores(batch.numpy()) for batch in batches]
        try:
            searched = [self._searched(batch).numpy() for batch in batches]
            self._gradient(inputs, tf.ones_like(searched[0]))
        except Exception as failure:  # whatever the twin cannot do, the runtime still can
            cause = failure.__cause__ if isinstance(failure, InputError) else failure
            return self._without_twin(f"no twin could be made ({textwrap.shorten(str(cause), 160)})")
        error = _disagreement(np.array(judged), np.array(searched), clipped=bool(self._runtime.grids[-1]))
        beyond = ", beyond their noise," if len(batches) > 1 else ""
        distance = f"on {len(inputs)} images its scores are off{beyond} by {error:.2g} of their spread"
        if not error <= (ROUNDED_TOLERANCE if self._graph.rounds or random else FLOAT_TOLERANCE):
            return self._without_twin(f"the twin disagrees with the runtime: {distance}")
        # A twin that takes an error for a success would stop an attack short, so only an exact one searches alone.
        alone = random or (not self._graph.rounds and np.abs(judged[0] - searched[0]).max() < CLEARANCE / 2)
        return replace(
            self._foreign(self._differentiable, gradients=True),
            search=self._activated(self._searched) if alone else None,
            notes={"Runtime": self._runtime.name, "Gradients": f"from a twin in TensorFlow; {distance}"},
        )

    def _without_twin(self, reason: str) -> Foreign:
        notes = {"Runtime": self._runtime.name, "Gradients": f"none: {reason}"}
        return replace(self._foreign(self._queried, gradients=False), notes=notes)

    def _choose_scores(self, inputs: np.ndarray) -> None:
        """Look past the last activation only if it is one over the classes. A softmax may be over another axis."""
        if self._activation:
            outputs, logits = (result.reshape(len(inputs), -1) for result in self._runtime(inputs))
            step = self._runtime.grids[1].scale if self._runtime.grids[1] else 0
            if not np.allclose(ACTIVATIONS[self._activation][1](logits), outputs, atol=0.05 + step):
                self._activation, self._key = None, self._graph.output

    def _scores(self, inputs: np.ndarray) -> np.ndarray:
        outputs, *logits = self._runtime(inputs)
        scores = logits[0] if self._activation else outputs
        if sum(size > 1 for size in outputs.shape[1:]) > 1:  # a segmenter's
            return scores.reshape(outputs.shape)
        outputs, scores = outputs.reshape(len(inputs), -1), scores.reshape(len(inputs), -1)
        if not self._graph.rounds:
            return scores
        return _as_decided(scores, outputs > 0.5 if self._activation == "sigmoid" and len(outputs.T) == 1 else outputs)

    def _answer_shape_for(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._scores(np.zeros((1, *shape), np.float32)).shape[1:]

    def _queried(self, inputs: tf.Tensor) -> tf.Tensor:
        scores = tf.numpy_function(self._scores, [tf.stop_gradient(inputs)], tf.float32)
        return tf.ensure_shape(scores, [inputs.shape[0], *self._answer_shape(tuple(inputs.shape[1:]))])

    def _twin_for(self, shape: tuple[int, ...]) -> Callable[[tf.Tensor], Activated]:
        def run(inputs: tf.Tensor) -> tf.Tensor:
            return self._graph.evaluate(inputs, self._key, self._runtime.batch or 1)

        return tracing.compiled(run, tf.TensorSpec([None, *shape])).call

    def _searched(self, inputs: tf.Tensor) -> tf.Tensor:
        shape = tuple(inputs.shape[1:])
        return tf.reshape(self._twin(shape)(inputs).outputs, [-1, *self._answer_shape(shape)])

    def _gradient(self, inputs: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            scores = self._searched(inputs)
        return tape.gradient(scores, inputs, upstream, unconnected_gradients="zero")

    def _differentiable(self, inputs: tf.Tensor) -> tf.Tensor:
        """The runtime's scores with the twin's gradient (Athalye et al., 2018, https://arxiv.org/abs/1802.00420)."""
        return tf.custom_gradient(lambda x: (self._queried(x), lambda upstream: self._gradient(x, upstream)))(inputs)


def _dithered(inputs: tf.Tensor) -> list[tf.Tensor]:
    """Copies whose pixels are moved by up to one level of 255, so that the tensors of each are rounded otherwise.

    One bit that falls the other way spreads through all later layers. The copies show how much noise that makes.
    """
    level = np.ptp(inputs) / 255
    return [inputs + tf.random.stateless_uniform(inputs.shape, [n, 0], -level, level) for n in range(ROUNDED_CALLS)]


def _as_decided(scores: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """`scores` `[images, classes]` in which the class that the rounded `outputs` name has a lead.

    That is the first of the largest outputs, as `argmax` takes it. For a single sigmoid, `outputs` are its decisions.
    """
    if outputs.dtype == bool:
        return np.where(outputs, np.where(scores > 0, scores, TIE), np.where(scores < 0, scores, -TIE))
    wins = np.arange(outputs.shape[1]) == outputs.argmax(axis=1)[:, None]
    rival = np.where(wins, -np.inf, scores).max(axis=1, keepdims=True)
    return np.where(wins & (scores <= rival), rival + TIE, scores)


def _disagreement(judged: np.ndarray, searched: np.ndarray, *, clipped: bool) -> float:
    """The root mean square difference of two sets of scores `[calls, images, ...]`, as a share of their spread.

    What the noise from call to call explains is taken off. If the runtime's scores are `clipped`, so are the twin's.
    """
    if clipped:
        searched = searched.clip(judged.min(), judged.max())
    mean = judged.mean(axis=0).reshape(judged.shape[1], -1)
    luck = 3 * judged.var(axis=0).mean() / max(len(judged) - 1, 1)  # two means of pure noise would differ by 2
    error = np.maximum(np.square(judged.mean(axis=0) - searched.mean(axis=0)).mean() - luck, 0)
    spread = mean.var(axis=1).mean() if mean.shape[1] > 1 else np.square(mean).mean()
    return float(np.sqrt(error / (spread + 1e-12)))
