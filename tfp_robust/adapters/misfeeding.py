"""Stop an audit whose model does far better under another feeding or class order, since its figures would be wrong."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfp_robust.adapters.calling import preprocess
from tfp_robust.adapters.class_order import Names, classes_option
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.normalization import (
    PER_IMAGE,
    fitted_feed,
    is_plausible,
    scaling_feeds,
    standardizing_feeds,
    usual_feeds,
)
from tfp_robust.adapters.trials import Bar, Probe, Trial
from tfp_robust.errors import InputError

MOST_IMAGES, FEWEST_IMAGES, MOST_PIXELS = 1024, 64, 2**22
"""Feeds are compared on as many images as make that many pixels, within these bounds."""
SCREENED_SHARE, FEWEST_SCREENED = 1 / 8, 32
FEWEST_TO_FIT = 16
CONFIRMING_CALLS = 32
MOST_RIVALS = 4

USUAL = Bar(share=0.15, accuracy=0.03, loss=0.05)
ESTIMATED = Bar(share=0.22, accuracy=0.06, loss=0.1)
"""A feed that is made from the images has more to prove: it gains a briefly trained model a few points too."""
CENTRED = Bar(share=0.22, accuracy=0.03, loss=0.05)
"""Subtracting a mean image gains less, since a range such as -1 to 1 does most of the same."""
SWAPPED = Bar(share=0.15, accuracy=0.01, loss=0.02)
"""The other order of channels has least to prove: unlike more contrast, it does not help a rightly fed model."""
ANY_GAIN = Bar(share=0.0, accuracy=0.0, loss=0.02)
LEAST_MARGIN, MOST_MARGIN, WRONG_SCALE = 0.5, 60.0, 16
"""A median margin outside these bounds is suspect, if a usual feed moves it by at least that factor."""
OVERCONFIDENT = 1.5
"""A model that was trained on 0 to 255 is overconfident: fed rightly, its plain loss may be higher by this factor."""

MEAN_IMAGE = "the images' mean image is subtracted"
VOUCH = "If it is right as it is, say so with --trust-feeding (in Python, trust_feeding=True)"


class Suspect(NamedTuple):
    """A feeding that may be the model's true one."""

    trial: Trial
    bar: Bar
    probe: Probe  # whose images have been through the `step`
    step: str | None = None  # `MEAN_IMAGE`, or a key of `PER_IMAGE`


def advice(probe: Probe, feed: Feed, names: Names | None) -> str | None:
    """A line that names the options, if another preprocessing than `feed` suits the model far better.

    `names` has the name of each label, if labels are more than numbers.
    """
    count = min(max(MOST_PIXELS // math.prod(probe.images.shape[1:3]), FEWEST_IMAGES), MOST_IMAGES)
    probe, feed = probe.part(slice(count)), feed.preprocessing
    given = probe.trial(feed)
    if len(np.unique(given.labels)) < 2 and 2 * given.right.sum() >= len(given.right):
        return None  # any nonsense that always gives this one class would look better
    if _unbeatable(given):
        return None
    suspects = list(_suspects(probe, given, max(int(count * SCREENED_SHARE), FEWEST_SCREENED)))
    fitting = [suspect for suspect in suspects if _far_better(suspect, given) or _spares_reordering(suspect, given)]
    fitting.sort(key=lambda suspect: _complexity(suspect, feed))
    best = None
    for suspect in fitting:
        if best is None or suspect.trial.more_likely(best.trial, ANY_GAIN):
            best = suspect
    start = min([given, *(suspect.trial for suspect in suspects if not suspect.step)], key=_misfit)
    fitted = _fitted(probe, start)
    if fitted and (fitted.trial.more_likely(best.trial, ANY_GAIN) if best else _fit_convinces(fitted, given)):
        best = fitted
    if best and (probe.calls == 1 or _holds_without_noise(best, probe, feed)):
        line = _worded(best, probe.trial(feed, any_order=False), names)
        if _spares_reordering(best, given) and not best.trial.more_accurate(given, ANY_GAIN):
            line += f". Or else its classes are in another order: {classes_option(given.order, names)}"
        return f"{line}{_rivals(best, fitting)}. {VOUCH}"
    return None


def refuse_misordering(probe: Probe, trial: Trial, names: Names | None) -> None:
    """Raise an `InputError` that shows the order, if the `trial` needed one that is not among the known."""
    if trial.known_order is None:
        given = probe.trial(trial.feed, any_order=False)
        raise InputError(
            f"the model gets {given.right.mean():.1%} right, and {trial.right.mean():.1%} with its classes in another "
            f"order: {classes_option(trial.order, names)}. {VOUCH}"
        )


def _unbeatable(given: Trial) -> bool:
    """Whether no other feeding could pass any bar, which saves trying them all."""
    flawless = given.known_order is not None and given.right.all() and given.calibrated_losses.mean() < ANY_GAIN.loss
    return bool(flawless) and LEAST_MARGIN <= given.margin <= MOST_MARGIN


def _suspects(probe: Probe, given: Trial, screened_images: int) -> Iterator[Suspect]:
    """The feedings that do best on a few images, tried on all. The simplest explanations come first."""
    few = probe.part(slice(screened_images))
    images = np.asarray(few.images)
    usual = _ranked(few, (feed for feed in usual_feeds(given.feed, images.shape[3]) if feed != given.feed))
    standardizing = _ranked(few, standardizing_feeds(given.feed, images))
    same_channels = [trial for trial in usual if trial.feed.channels == given.feed.channels]
    swapped = [trial for trial in usual if _differ_in_channels_alone(trial.feed, given.feed)]
    for trial in _ranked(probe, (trial.feed for trial in usual[:3] + same_channels[:1] + swapped)):
        yield Suspect(trial, USUAL, probe)
    for trial in _ranked(probe, (trial.feed for trial in standardizing[:2])):
        yield Suspect(trial, ESTIMATED, probe)
    to_beat = few.trial(given.feed)
    likely = [given.feed, Feed(channels=given.feed.channels), *(trial.feed for trial in usual[:1])]
    steps = [(step, change, likely, ESTIMATED) for step, change in PER_IMAGE.items()]
    if probe.labels.ndim == 1:
        # Leaving each image out of its own mean would only scale the result by n / (n - 1).
        mean = np.mean(probe.images, axis=0)
        steps.append((MEAN_IMAGE, lambda batch: batch - mean, scaling_feeds(given.feed, images.shape[3]), CENTRED))
    for step, change, feeds, bar in steps:
        for screened in _ranked(few.changed(change), feeds)[:1]:
            if _misfit(screened) < _misfit(to_beat):
                changed = probe.changed(change)
                yield from (Suspect(trial, bar, changed, step) for trial in _ranked(changed, [screened.feed]))


def _ranked(probe: Probe, feeds: Iterable[Feed]) -> list[Trial]:
    """The trials of the feeds that the model accepts, with the best first."""
    trials = []
    for feed in dict.fromkeys(feeds):
        with suppress(InputError):
            trials.append(probe.trial(feed))
    return sorted(trials, key=_misfit)


def _misfit(trial: Trial) -> float:
    """The calibrated loss, with a little of the plain loss, which parts feeds that differ only in scale.

    It is rounded, so that of several feeds that fit well the first is named, which changes least.
    """
    plain = math.log1p(max(trial.losses().mean(), 0.1))
    return round(trial.calibrated_losses.mean() + 0.2 * plain + (0 if trial.known_order else 0.05), 2)


def _fitted(probe: Probe, start: Trial) -> Suspect | None:
    """A gain and an offset for each channel, fitted on each half of the images and tried on the other half."""
    half, classes = len(probe.images) // 2, len(np.unique(start.labels))
    # With few of the classes, a fit could learn to avoid the others.
    if half < FEWEST_TO_FIT or classes < max(len(start.order) / 2, 2) or start.calibrated_losses.mean() < ANY_GAIN.loss:
        return None
    first, second = probe.part(slice(half)), probe.part(slice(half, None))
    with suppress(InputError):
        feed = fitted_feed(first, start)
        on_second, labels = second.scores(feed)
        tried = replace(start, feed=feed, log_probabilities=on_second[:, start.order], labels=labels)
        if tried.calibrated_losses.mean() < 0.95 * start.calibrated_losses[-len(labels) :].mean():
            scores = np.concatenate([first.scores(fitted_feed(second, start))[0], on_second])
            return Suspect(replace(start, feed=feed, log_probabilities=scores[:, start.order]), ESTIMATED, probe)
    return None


def _far_better(suspect: Suspect, given: Trial) -> bool:
    trial, bar = suspect.trial, suspect.bar
    if bar == USUAL and _mends_the_scale(trial, given):
        return True
    if bar == USUAL and _differ_in_channels_alone(trial.feed, given.feed):
        bar = SWAPPED
    if suspect.step == MEAN_IMAGE and trial.right.sum() <= given.right.sum():
        return False  # it also lowers the loss of a rightly fed model that leans towards a class
    # Leaning towards the commonest class is no better feeding.
    no_worse = trial.balanced_accuracy >= given.balanced_accuracy
    return no_worse and (trial.more_accurate(given, bar) or trial.more_likely(given, bar))


def _complexity(suspect: Suspect, given: Feed) -> tuple[bool, bool, bool]:
    """Sorts first the usual feeds, and among them those that do not change both the values and the channels."""
    feed = suspect.trial.feed
    changes_both = feed.channels != given.channels and not _differ_in_channels_alone(feed, given)
    return suspect.step is not None, suspect.bar != USUAL, changes_both


def _differ_in_channels_alone(feed: Feed, other: Feed) -> bool:
    return replace(feed, channels=other.channels) == other


def _fit_convinces(fitted: Suspect, given: Trial) -> bool:
    """A fit that is unlike any normalization makes up for a weakness of the model, unless it mends many errors."""
    believable = is_plausible(fitted.trial.feed) or fitted.trial.more_accurate(given, ESTIMATED)
    return believable and _far_better(fitted, given)


def _mends_the_scale(trial: Trial, given: Trial) -> bool:
    """ReLU networks keep most predictions when their input is scaled, so a wrong scale shows in confidence alone."""
    new, old = (preprocess(np.array([[0.0] * 3, [1.0] * 3]), feed) for feed in (trial.feed, given.feed))
    if not np.allclose(new / np.abs(new).max(), old / np.abs(old).max(), atol=0.01):
        return False  # their black and white differ in more than scale
    loss, before = trial.losses().mean(), given.losses().mean()
    too_small = (
        given.margin < LEAST_MARGIN and trial.margin > WRONG_SCALE * given.margin and loss < OVERCONFIDENT * before
    )
    too_large = given.margin > MOST_MARGIN and WRONG_SCALE * trial.margin < given.margin and 4 * loss < before
    return (too_small or too_large) and trial.calibrated_losses.mean() < 1.05 * given.calibrated_losses.mean() + 0.002


def _spares_reordering(suspect: Suspect, given: Trial) -> bool:
    """Whether a usual feed in a known order does as well as the given feed, which needs another order."""
    simpler = suspect.bar == USUAL and suspect.trial.known_order is not None and given.known_order is None
    return simpler and suspect.trial.right.sum() >= given.right.sum()


def _holds_without_noise(suspect: Suspect, probe: Probe, feed: Feed) -> bool:
    """A larger gain drowns a model's noise, and so does the mean of many calls. The feed must do more than that."""
    given, trial = (
        replace(whole.part(slice(MOST_IMAGES // 2)), calls=CONFIRMING_CALLS).trial(tried)
        for whole, tried in ((probe, feed), (suspect.probe, suspect.trial.feed))
    )
    if trial.margin > WRONG_SCALE * given.margin and trial.losses().mean() > OVERCONFIDENT * given.losses().mean():
        return False  # it drowns the noise that is left, at a scale that no training would give
    return _far_better(again := suspect._replace(trial=trial), given) or _spares_reordering(again, given)


def _rivals(best: Suspect, fitting: list[Suspect]) -> str:
    """A sentence on the feedings that the images cannot tell from the `best`, since each gives other figures."""
    close = [rival for rival in fitting if rival is not best and not best.trial.more_likely(rival.trial, ANY_GAIN)]
    rivals = [f"({rival.trial.feed.described})" for rival in close if not rival.step][:MOST_RIVALS]
    if any(rival.step == MEAN_IMAGE for rival in close):
        rivals.append("a mean image subtracted, which needs a callable that does so")
    if not rivals:
        return ""
    return f". Look up how it was trained, since these images fit about as well with {' or '.join(rivals)}"


def _worded(suspect: Suspect, given: Trial, names: Names | None) -> str:
    trial, changes = suspect.trial, []
    if trial.feed != given.feed:
        changes.append(f"with {trial.feed.options_against(given.feed)}")
    if trial.known_order is None:
        changes.append(f"with {classes_option(trial.order, names)}")
    if suspect.step:
        changes.append(f"if {suspect.step}")
    if suspect.step == MEAN_IMAGE:
        note = "Pass tfp_robust.audit a callable that first subtracts the mean image of the training set"
    elif suspect.step:
        note = (
            "Pass tfp_robust.audit a callable that does so first; tfp_robust.defenses.straight_through gives that step "
            "a gradient"
        )
    elif suspect.bar == ESTIMATED:
        note = "These values are estimates: give --mean and --std as the model was trained"
    else:
        note = (
            "A model that is fed wrongly cannot be judged; if it was trained with other values, give --mean and --std"
        )
    return (
        f"the model gets {given.right.mean():.0%} right as it is fed (loss {given.losses().mean():.2f}), and "
        f"{trial.right.mean():.0%} (loss {trial.losses().mean():.2f}) {' and '.join(changes)}. {note}"
    )
