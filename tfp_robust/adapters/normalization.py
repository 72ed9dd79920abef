"""Feedings that a model may have been trained with: the usual ones, and one that is fitted to its answers."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from tfp_robust.adapters.calling import preprocess
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.trials import Probe, Trial

RANGES = ((0.0, 1.0), (0.0, 255.0), (-1.0, 1.0), (-0.5, 0.5), (-128.0, 127.0))
TORCH = Feed(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
CAFFE = Feed(input_range=(0.0, 255.0), mean=(103.939, 116.779, 123.68), channels="bgr")

FIT_IMAGES = 192
FIT_STEPS = 8
DIFFERENCE = 0.1
"""The step of the finite differences, in a channel's log-gain and in its standard deviations."""
MOST_GAIN_RATIO = 4
"""No normalization stretches one channel so many times more than another."""


def usual_feeds(given: Feed, channels: int) -> Iterator[Feed]:
    """The usual ranges and ImageNet's two normalizations, in each order of that many `channels`."""
    for order in _channel_orders(given, channels):
        yield replace(given, channels=order)
        for input_range in RANGES:
            yield Feed(input_range=input_range, channels=order)
            yield replace(given, input_range=input_range, channels=order)
        if channels == 3:
            yield replace(TORCH, channels=order)
            yield replace(CAFFE, channels=order, mean=CAFFE.mean if order == "bgr" else CAFFE.mean[::-1])


def standardizing_feeds(given: Feed, images: np.ndarray) -> Iterator[Feed]:
    """Feeds that subtract the `images`' own mean, in the range 0 to 1 or 0 to 255, or also divide by their spread."""
    for order in _channel_orders(given, images.shape[3]):
        mean, std = _moments(preprocess(images, Feed(channels=order)))
        yield Feed(mean=_rounded(mean), std=_rounded(std), channels=order)
        yield Feed(mean=_rounded(mean), channels=order)
        yield Feed(input_range=(0.0, 255.0), mean=_rounded(255 * mean), channels=order)


def scaling_feeds(given: Feed, channels: int) -> list[Feed]:
    """The ranges that keep zero at zero, for images that are already centred, in each order of that many `channels`."""
    orders = _channel_orders(given, channels)
    return [Feed(input_range=(low, high), channels=order) for order in orders for low, high in RANGES if low == 0]


def _channel_orders(given: Feed, channels: int) -> list:
    return list(dict.fromkeys([given.channels, "rgb", "bgr"])) if channels == 3 else [given.channels]


def _moments(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation of each of three channels, or else of all together."""
    pixels = inputs.reshape(-1, 3 if inputs.shape[3] == 3 else 1).astype(np.float64)
    return pixels.mean(axis=0), np.maximum(pixels.std(axis=0), 1e-3)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values)


def fitted_feed(probe: Probe, start: Trial) -> Feed:
    """The feed near `start`'s under which the labels are likeliest, with a gain and an offset for each channel.

    The steps are those of Gauss and Newton. The derivatives are finite differences, so the model needs no gradient.
    """
    probe = probe.part(slice(FIT_IMAGES))
    centre, spread = _moments(preprocess(np.asarray(probe.images), start.feed))

    def feed_at(point: np.ndarray) -> Feed:
        gain, offset = np.exp(point[: len(centre)]), point[len(centre) :] * spread
        std = np.array(start.feed.std) / gain
        return replace(start.feed, mean=tuple(start.feed.mean - std * (centre * (1 - gain) + offset)), std=tuple(std))

    def trial_at(point: np.ndarray) -> Trial:
        scores, labels = probe.scores(feed := feed_at(point))
        return Trial(feed, start.order, start.known_order, scores[:, start.order], labels)

    point = np.zeros(2 * len(centre))
    best = trial_at(point)
    for _ in range(FIT_STEPS):
        step = _newton_step(best, [trial_at(point + change) for change in DIFFERENCE * np.eye(len(point))])
        tried = [(trial_at(point + length * step), length) for length in (0.3, 1.0, 2.0)]
        trial, length = min(tried, key=lambda pair: pair[0].losses().mean())
        if trial.losses().mean() > 0.98 * best.losses().mean():
            break
        best, point = trial, point + length * step
    return replace(best.feed, mean=_rounded(np.array(best.feed.mean)), std=_rounded(np.array(best.feed.std)))


def is_plausible(feed: Feed) -> bool:
    """Whether a model could have been trained with `feed`, which treats its channels much alike."""
    return max(feed.std) < MOST_GAIN_RATIO * min(feed.std)


def _newton_step(at: Trial, nearby: list[Trial]) -> np.ndarray:
    """A damped step of at most 1 in each parameter, from the trials that change one parameter each."""
    slopes = np.stack([trial.log_probabilities - at.log_probabilities for trial in nearby], axis=-1) / DIFFERENCE
    # A sure mistake has no curvature, and would ask for an endless step. Half a label's weight gives it some.
    probabilities, truth = np.exp(at.log_probabilities), np.eye(len(at.order))[at.labels]
    weights = (probabilities + truth) / 2
    slopes = slopes - np.einsum("nc,ncp->np", weights, slopes)[:, None]
    gradient = np.einsum("nc,ncp->p", probabilities - truth, slopes)
    curvature = np.einsum("nc,ncp,ncq->pq", weights, slopes, slopes)
    damping = 1e-3 * np.trace(curvature) / len(nearby) + 1e-9
    step = -np.linalg.solve(curvature + damping * np.eye(len(nearby)), gradient)
    return step / max(np.abs(step).max(), 1)


def _equalized(images: np.ndarray) -> np.ndarray:
    ranks = rankdata(images.reshape(len(images), -1, images.shape[3]), axis=1)
    return (ranks / ranks.shape[1]).reshape(images.shape)


def _brightness_equalized(images: np.ndarray) -> np.ndarray:
    brightness = images.max(axis=3, keepdims=True)
    return images * _equalized(brightness) / np.maximum(brightness, 1e-6)


def _standardized(images: np.ndarray) -> np.ndarray:
    centred = images - images.mean(axis=(1, 2, 3), keepdims=True)
    return centred / np.maximum(centred.std(axis=(1, 2, 3), keepdims=True), 1e-3)


PER_IMAGE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "the histogram of each channel is equalized": _equalized,
    "the histogram of the brightness is equalized": _brightness_equalized,
    "each image is standardized by its own mean and spread": _standardized,
}
"""Steps that no option describes, as they depend on the image."""
