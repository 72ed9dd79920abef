"""Trying a model under some feeding and class order, and telling whether one trial went better than another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from tfp_robust.adapters.class_order import Orders, best_known, better_order
from tfp_robust.adapters.feed import Feed
from tfp_robust.core.accuracy import balanced_accuracy
from tfp_robust.core.arrays import Array, batches, by_batch

SIGNIFICANT = 2.6
"""Standard errors by which a gain must exceed zero. Chance gives that once in 200 times."""
MAX_LOSS = 7.0
"""Nats. No single image, which may be labelled wrongly, counts for more."""
GRID = 8
"""A segmenter is tried on this many rows and columns of each frame's pixels."""


class Bar(NamedTuple):
    """How much better a trial must go than another."""

    share: float  # of the other's errors, or of its loss
    accuracy: float  # the least gain, as a share of the images
    loss: float  # the least gain, in nats for each image


@dataclass(frozen=True)
class Trial:
    """How a model did under one `feed` and `order`.

    Attributes:
        log_probabilities: `[n, classes]`, in the order of the labels.
        labels: `[n]`.
        known_order: The description of the order, or None for one that was fitted to the predictions.
    """

    feed: Feed
    order: np.ndarray
    known_order: str | None
    log_probabilities: np.ndarray
    labels: np.ndarray

    @cached_property
    def right(self) -> np.ndarray:
        """Whether each prediction is right."""
        return self.log_probabilities.argmax(axis=1) == self.labels

    @property
    def balanced_accuracy(self) -> float:
        """The mean of the classes' accuracies, in per cent."""
        return balanced_accuracy(self.right, self.labels)

    def losses(self, sharpening: float = 1.0) -> np.ndarray:
        """The negative log-likelihood of each label, with the logits multiplied by `sharpening`."""
        sharpened = log_softmax(sharpening * self.log_probabilities, axis=1)
        return -sharpened[np.arange(len(self.labels)), self.labels]

    @cached_property
    def calibrated_losses(self) -> np.ndarray:
        """The losses at the best temperature, which mere confidence does not change.

        Guo et al., 2017: https://arxiv.org/abs/1706.04599
        """
        best = minimize_scalar(lambda log: self.losses(np.exp(log)).mean(), bounds=(-9, 9), options={"xatol": 0.02})
        return np.minimum(self.losses(np.exp(best.x)), MAX_LOSS)

    @cached_property
    def margin(self) -> float:
        """The median lead of the largest logit over the next."""
        return float(np.median(np.diff(np.sort(self.log_probabilities, axis=1)[:, -2:])))

    def more_accurate(self, other: "Trial", bar: Bar) -> bool:
        """Whether it significantly makes fewer errors than `other` on the same images, by the `bar`."""
        return _removes(1.0 * ~self.right, 1.0 * ~other.right, bar.share, bar.accuracy)

    def more_likely(self, other: "Trial", bar: Bar) -> bool:
        """Whether its calibrated loss is significantly lower than the `other`'s on the same images, by the `bar`."""
        return _removes(self.calibrated_losses, other.calibrated_losses, bar.share, bar.loss)


def _removes(new: np.ndarray, old: np.ndarray, share: float, least: float) -> bool:
    """A paired test. For errors that are 0 or 1 it is McNemar's."""
    gains = old - new
    return bool(gains.mean() >= max(share * old.mean(), least) and gains.sum() > SIGNIFICANT * np.linalg.norm(gains))


@dataclass(frozen=True)
class Probe:
    """A model with labelled images to try it on.

    Attributes:
        logits: From images in [0, 1] and a feed to `[draws, batch, ..., outputs]`.
        images: In an order that has nothing to do with their labels.
        labels: Classes `[n]`, or masks `[n, height, width]` with -1 for void.
        orders: The class orders that need no word from the user.
        calls: How many calls are averaged. Noise must not make one feeding look better than another.
    """

    logits: Callable[[tf.Tensor, Feed], tf.Tensor]
    images: Array
    labels: np.ndarray
    orders: Orders
    calls: int = 1

    def scores(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        """Log-probabilities `[n, outputs]` in the model's order, and labels `[n]`. For masks, `n` counts pixels."""
        parts = []
        for rows in batches(self.images):
            batch = tf.constant(self.images[rows])
            calls = [self._on_grid(np.mean(self.logits(batch, feed), axis=0)) for _ in range(self.calls)]
            parts.append(np.mean(calls, axis=0, dtype=np.float64))
        labels = self._on_grid(self.labels).ravel()
        logits = np.concatenate(parts).reshape(len(labels), -1)[labels >= 0]
        return log_softmax(np.nan_to_num(logits, posinf=0, neginf=-1e30), axis=1), labels[labels >= 0]

    def _on_grid(self, array: np.ndarray) -> np.ndarray:
        if self.labels.ndim == 1:
            return array
        rows, columns = (np.unique((np.arange(GRID) + 0.5) * side // GRID).astype(int) for side in array.shape[1:3])
        return array[:, rows][:, :, columns]

    def trial(self, feed: Feed, *, any_order: bool = True) -> Trial:
        """The trial of `feed` in the known order that suits it best, or in `any_order` that is decisively better."""
        scores, labels = self.scores(feed)
        known = best_known(self.orders, scores, labels)
        order = self.orders[known]
        if any_order and self.labels.ndim == 1 and (other := better_order(order, scores.argmax(1), labels)) is not None:
            return Trial(feed, other, None, scores[:, other], labels)
        return Trial(feed, order, known, scores[:, order], labels)

    def part(self, rows: slice) -> "Probe":
        """The same with some of the images, in memory."""
        return replace(self, images=self.images[rows], labels=self.labels[rows])

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Probe":
        """The same with each batch of images put through `change`."""
        return replace(self, images=by_batch(lambda batch: change(batch).astype(np.float32), self.images))
