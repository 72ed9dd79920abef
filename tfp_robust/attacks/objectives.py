"""What attacks climb or descend, all on the log of the mean probability: the prediction that is deployed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.core.predictor import Predictor, log_mean_probability, traced, uncertainty
from tfp_robust.core.threat import Threat

MAX_LEAD = 12.0
SPREAD = 2.0
CLEARANCE = 1e-3
"""How far past the boundary, in scores, an image must be, so that rounding cannot undo a success."""


def _split(scores: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The true class's score, and all scores with that one struck out."""
    is_true = tf.one_hot(labels, scores.shape[-1], True, False)
    return tf.reduce_sum(tf.where(is_true, scores, 0.0), -1), tf.where(is_true, -np.inf, scores)


def margin(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The true class's score less the best other one: negative where the image is misclassified."""
    true, others = _split(scores, labels)
    return true - tf.reduce_max(others, -1)


def fooled(logits: tf.Tensor, labels: tf.Tensor, *, noisy: bool) -> tf.Tensor:
    """Whether the prediction from these draws is wrong; if they are `noisy`, by two of their standard deviations."""
    scores = log_mean_probability(logits)
    wrong = margin(scores, labels) < -CLEARANCE
    if not noisy:
        return wrong
    rivals, classes = tf.argmax(_split(scores, labels)[1], -1), scores.shape[-1]
    leads = tf.reduce_sum(tf.nn.softmax(logits) * (tf.one_hot(labels, classes) - tf.one_hot(rivals, classes)), -1)
    return wrong & (tf.reduce_mean(leads, 0) + 2 * tf.math.reduce_std(leads, 0) < 0)


@dataclass(frozen=True)
class Objective:
    """A loss for each image to climb, and the test that it may stop, from `[draws, batch, classes]` logits.

    The loss is the margin's negative. `targets` names the rival class for each image, or is -1 for whichever leads.
    Draws with huge logits are votes, and a count of votes has no gradient. So where the draws' margins spread by
    more than `SPREAD`, the logits are first cooled to that.
    """

    def loss(self, logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        temperature = tf.maximum(tf.math.reduce_std(margin(tf.stop_gradient(logits), labels), 0) / SPREAD, 1.0)
        true, others = _split(log_mean_probability(logits / temperature[:, None]), labels)
        return tf.gather(others, tf.where(targets < 0, tf.argmax(others, -1), targets), batch_dims=1) - true

    def reached(self, logits: tf.Tensor, labels: tf.Tensor, *, noisy: bool) -> tf.Tensor:
        return fooled(logits, labels, noisy=noisy)


@dataclass(frozen=True)
class CrossEntropy(Objective):
    """log((1 - p) / p) for the true class. It rises and falls with -log p, but its gradient never rounds to zero."""

    def loss(self, logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        true, others = _split(log_mean_probability(logits), labels)
        return tf.reduce_logsumexp(others, -1) - true


@dataclass(frozen=True)
class MeanLogits(CrossEntropy):
    """The same on the draws' mean logits. Under the mean probability, the surest draw alone steers the gradient."""

    def loss(self, logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return super().loss(tf.reduce_mean(tf.nn.log_softmax(logits), 0, keepdims=True), labels, targets)


@dataclass(frozen=True)
class Evasion(Objective):
    """First cross the boundary. Then lower the uncertainty `score` until it is well under the alarm's `threshold`."""

    score: str
    threshold: float

    def loss(self, logits: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        lead = -margin(log_mean_probability(logits), labels)
        quiet = 10 - tf.math.log(uncertainty(logits)[self.score] + 1e-12)  # positive, so any success beats any failure
        return tf.where(lead > 0, tf.minimum(lead, 3.0) + quiet, lead)

    def reached(self, logits: tf.Tensor, labels: tf.Tensor, *, noisy: bool) -> tf.Tensor:
        return fooled(logits, labels, noisy=noisy) & (uncertainty(logits)[self.score] <= self.threshold / 4)


@traced
def _ascent(
    predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor, objective: Objective, noisy: bool
) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(images)
        logits = predictor(images)
        loss = objective.loss(logits, labels, targets)
    gradient = tape.gradient(loss, images, unconnected_gradients="zero")
    return [loss, tf.where(tf.math.is_finite(gradient), gradient, 0.0), objective.reached(logits, labels, noisy=noisy)]


def ascent(
    predictor: Predictor,
    objective: Objective,
    images: np.ndarray,
    labels: np.ndarray,
    targets: np.ndarray | None = None,
) -> list[np.ndarray]:
    """For each image: the loss, its gradient with zeros for what is not finite, and whether the goal is reached."""
    arrays = images, labels, np.full_like(labels, -1) if targets is None else targets
    return [out.numpy() for out in _ascent(predictor, *arrays, objective=objective, noisy=predictor.varies(images))]


@traced
def _look(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, noisy: bool) -> list[tf.Tensor]:
    logits = predictor(images)
    return [margin(log_mean_probability(logits), labels), fooled(logits, labels, noisy=noisy)]


def look(predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """For each image, with no gradient: the margin, and whether the model is `fooled`."""
    return [output.numpy() for output in _look(predictor, images, labels, noisy=predictor.varies(images))]


def query(predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The margin as a black-box attacker gets it: a number, with no gradient."""
    return look(predictor, images, labels)[0]


def ranked_rivals(predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's wrong classes, `[batch, classes - 1]`, the likeliest first."""
    scores = predictor.scores(tf.constant(images)).numpy()
    scores[np.arange(len(labels)), labels] = np.inf
    return np.argsort(-scores, axis=1)[:, 1:]


def unsaturated(predictor: Predictor) -> Callable[[tf.Tensor], tf.Tensor]:
    """The predictor's scores, with the top class's lead cut to `MAX_LEAD` by a constant.

    Past a lead of about 100 the gradient of the cross-entropy rounds to zero in float32, and an attack leaves the
    image as it is. For a correctly classified image the cut changes that gradient's length and not its direction.
    """

    def model_fn(images: tf.Tensor) -> tf.Tensor:
        scores = predictor.scores(images)
        top = tf.argmax(scores, axis=-1)
        excess = tf.stop_gradient(tf.nn.relu(margin(scores, top) - MAX_LEAD))
        return tf.nn.log_softmax(scores - tf.one_hot(top, scores.shape[-1]) * excess[..., None])

    return predictor.traces.setdefault(unsaturated, model_fn)  # CleverHans traces again for each new callable


def cleverhans_arguments(
    predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat
) -> dict[str, Any]:
    """What every CleverHans attack must be told: left alone, it clips nothing and attacks its own guessed labels."""
    return {
        "model_fn": unsaturated(predictor),
        "x": tf.constant(images),
        "y": tf.constant(labels, tf.int64),
        "eps": threat.epsilon,
        "norm": np.inf if threat.norm == "linf" else 2,
        "clip_min": 0.0,
        "clip_max": 1.0,
        "sanity_checks": False,  # they crash; `Threat.check` stands in
    }
