"""Any model as a `Predictor`, once labelled images have shown that it is fed and read rightly."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.adapters import misfeeding, predictors
from tfp_robust.adapters.class_order import Names, known_orders
from tfp_robust.adapters.feed import PREPROCESSING, Feed
from tfp_robust.adapters.interface import Foreign
from tfp_robust.adapters.opening import Ensemble, Model, class_names, is_ours, open_model, trained_here, undefended
from tfp_robust.adapters.runnable import Runnable, inside, our_predictor, outside
from tfp_robust.adapters.sizing import canonical_order, declared_shape, input_shape, size_text
from tfp_robust.adapters.trials import Probe
from tfp_robust.core.arrays import Array, take
from tfp_robust.core.code import code_hash, home
from tfp_robust.core.predictor import Facts, Predictor
from tfp_robust.defenses import Defended
from tfp_robust.errors import InputError
from tfp_robust.files import digest
from tfp_robust.quiet import prepare_devices

ORDER_IMAGES = 8_000
"""The class order is checked on at most so many images."""
NOISY_CALLS = 4
"""Calls of a random model that are averaged while it is probed."""
SEED = (0, 0)
NO_FINGERPRINT = "none, as the model is a Python object"


@dataclass(frozen=True)
class Adapted:
    """A model that is ready to be judged.

    Attributes:
        predictor: Its logit number `label` belongs to that label, whatever the model's own order.
        audited: What it is and how it is run, in words. A record holds this under the key "audited".
        order: The model's own output behind each logit. For an ensemble, it is that of the first member.
    """

    predictor: Predictor
    audited: dict[str, str]
    order: np.ndarray


def as_predictor(model: Any, images: Array, labels: np.ndarray, feed: Feed = Feed()) -> Predictor:  # noqa: B008
    """Any model as a predictor. An outside model goes through `adapt`, and one of ours is taken at its word.

    Args:
        model: whatever `tfp_robust.audit` takes.
        images: `[n, height, width, channels]` in [0, 1], at the model's size.
        labels: classes `[n]`, or for a segmenter masks `[n, height, width]` with -1 for void.
        feed: what the user says of the model.
    """
    model = open_model(model)
    bare = undefended(model)
    if isinstance(bare, Foreign | Ensemble) or feed != Feed():
        return adapt(model, images, labels, feed).predictor
    prepare_devices()
    predictor = our_predictor(bare, images, labels)
    _class_count(predictor, images, labels)
    return _defended(model, predictor, images)


def adapt(
    model: Any, images: Array, labels: np.ndarray, feed: Feed, names: Names | None = None, *, graph: bool = False
) -> Adapted:
    """Find out how to read a model's outputs and classes, and stop with an `InputError` if it seems to be fed wrongly.

    The first four arguments are those of `as_predictor`. Give all the labelled images that are at hand. `names` has
    the name of each label, if labels are more than numbers. With `graph`, the predictor can be saved.
    """
    model = open_model(model)
    if isinstance(bare := undefended(model), Ensemble):
        members = [adapt(one, images, labels, own, names, graph=graph) for one, own in _fed(bare, feed)]
        whole = _joined(members, images, feed)
        return Adapted(_defended(model, whole.predictor, images), whole.audited | _defenses(model), whole.order)
    runnable, probe = _probed(model, images, labels, feed, names, graph)
    if not feed.trust_feeding and not is_ours(model):
        _refuse_misfeeding(model, probe, feed, names)
    trial = probe.trial(feed, any_order=not feed.trust_feeding)
    misfeeding.refuse_misordering(probe, trial, names)

    known = feed.classes or class_names(model)
    classes = tuple(known[output] for output in trial.order) if known else None
    meant = runnable.predictor.facts.random if feed.random is None else feed.random
    facts = replace(runnable.predictor.facts, shape=images.shape[1:], classes=classes, random=meant)
    predictor = predictors.rearranged(runnable.predictor, trial.order, facts, probe.calls > 1)
    vouched = "; the user vouches for it, so no other was tried" if feed.trust_feeding else ""
    audited = {
        "Fingerprint": predictor.facts.fingerprint or NO_FINGERPRINT,
        "Image size": f"{size_text(images.shape[1:])}, {_size_source(model, feed)}",
        "Feeding": replace(feed, channels="grey" if images.shape[3] == 1 else feed.channels).described + vouched,
        **runnable.notes,
        "Class order": f"{'as given, ' if feed.classes else ''}{trial.known_order}{vouched}",
    }
    return Adapted(_defended(model, predictor, images), audited | _defenses(model), trial.order)


def _defenses(model: Model) -> dict[str, str]:
    """A hash of their code and settings, which the model's own fingerprint leaves out."""
    hashes = []
    while isinstance(model, Defended):
        hashes.append(code_hash(model.defense, home(model.defense)))
        model = model.model
    return {"Fingerprint of the defenses": digest(hashes)} if hashes else {}


def _fed(ensemble: Ensemble, feed: Feed) -> list[tuple[Model, Feed]]:
    """Each member with its own feed, or else with the ensemble's. Our own models need no preprocessing."""
    plain = replace(feed, outputs=None, **{name: getattr(Feed, name) for name in PREPROCESSING})
    mixed = not is_ours(ensemble)
    return [(model, own or (plain if mixed and is_ours(model) else feed)) for model, own in ensemble.members]


def _joined(members: list[Adapted], images: Array, feed: Feed) -> Adapted:
    every = [member.predictor for member in members]
    known = [predictor.facts for predictor in every]
    if len({len(member.order) for member in members}) > 1:
        counts = ", ".join(str(len(member.order)) for member in members)
        raise InputError(f"the members of an ensemble must have the same classes, and these have {counts}")
    if any(one.facts.random and not one.varies(images) for one in every) and not feed.random:
        raise InputError("a member of the ensemble is meant to be random, but two calls give the same")
    audited = {
        f"{row} of member {number}": text
        for number, member in enumerate(members, 1)
        for row, text in member.audited.items()
    }
    varies, fingerprints = any(one.varies(images) for one in every), [facts.fingerprint for facts in known]
    facts = Facts(
        shape=images.shape[1:],
        classes=known[0].classes,
        random=varies if feed.random is None else feed.random,
        fingerprint=digest(fingerprints) if all(fingerprints) else None,
        gradients=all(facts.gradients for facts in known),
    )
    whole = {"Fingerprint": facts.fingerprint or NO_FINGERPRINT, "Ensemble": f"the mean probability of {len(every)}"}
    return Adapted(predictors.joined(every, facts, varies), whole | audited, members[0].order)


def probe_of(model: Model, images: Array, labels: np.ndarray, feed: Feed, names: Names | None) -> Probe:
    """The model without its defenses, ready to be tried on the `images`. The arguments are those of `adapt`.

    An ensemble is tried through its first member that was not trained here.
    """
    if isinstance(bare := undefended(model), Ensemble):
        member, own = min(_fed(bare, feed), key=lambda fed: trained_here(fed[0]))
        return probe_of(member, images, labels, own, names)
    return _probed(model, images, labels, feed, names, graph=False)[1]


def _probed(
    model: Model, images: Array, labels: np.ndarray, feed: Feed, names: Names | None, graph: bool
) -> tuple[Runnable, Probe]:
    prepare_devices()
    bare = undefended(model)
    _check_feed(model, feed, images)
    if isinstance(bare, Foreign):
        runnable = outside(bare, images, labels, feed, names, graph=graph)
    else:
        runnable = inside(bare, images, labels)
    count = _class_count(runnable.predictor, images, None if names else labels)
    orders = known_orders(count, names, class_names(model), feed.classes)
    if labels.ndim > 1:
        orders = {"that of the masks": np.arange(count)}

    random = runnable.predictor.varies(images)
    _defended(model, runnable.predictor, images)  # a faulty defense must not be taken for a wrong feeding
    rows = canonical_order(images, labels if labels.ndim == 1 else None)[:ORDER_IMAGES]
    return runnable, Probe(runnable.logits, take(images, rows), labels[rows], orders, NOISY_CALLS if random else 1)


def _check_feed(model: Model, feed: Feed, images: Array) -> None:
    input_shape(model, feed)
    if is_ours(model) and (feed.preprocessing != Feed() or feed.outputs):
        raise InputError("this model takes RGB in [0, 1]: leave out the input range, mean, std, channels and outputs")
    if max(len(feed.mean), len(feed.std)) not in (1, images.shape[3]):
        raise InputError("give one value each for --mean and --std, as the model does not take three channels")


def _size_source(model: Model, feed: Feed) -> str:
    if None not in declared_shape(model)[:2]:
        return "as the model declares"
    return "as given" if feed.image_size else "the images' own (their median, if they differ)"


def _class_count(predictor: Predictor, images: Array, labels: np.ndarray | None) -> int:
    """How many classes the model has, which must be enough for the `labels`."""
    count = predictor.sample(tf.constant(images[:1]), tf.constant(SEED)).shape[-1]
    if labels is None or count > labels.max():
        return count
    if labels.ndim > 1:
        frame = np.argmax(labels.max(axis=(1, 2)))
        raise InputError(f"mask {frame} has the value {labels.max()}: not one of the model's {count} classes, nor void")
    raise InputError(f"the model has {count} classes, counted from 0, and there is a label {labels.max()}")


def _refuse_misfeeding(model: Model, probe: Probe, feed: Feed, names: Names | None) -> None:
    """A defended model may have been trained on what its defenses make of images, so it gets a second chance."""

    def defended(batch: np.ndarray) -> np.ndarray:
        layer = model
        while isinstance(layer, Defended):
            batch, layer = np.asarray(layer.defense.transform(tf.constant(batch), tf.constant(SEED))), layer.model
        return batch

    advice = misfeeding.advice(probe, feed, names)
    if advice and isinstance(model, Defended):
        advice = misfeeding.advice(probe.changed(defended), feed, names)
    if advice:
        raise InputError(advice)


def _defended(model: Model, bare: Predictor, images: Array) -> Predictor:
    """`bare` behind the defenses of `model`."""
    if not isinstance(model, Defended):
        return bare
    model.defense.check(images[:16])
    if bare.facts.random and model.defense.random and not (bare.facts.undefended or bare).varies(images):
        raise InputError("the model is meant to be random, but without its defense two calls give the same")
    return model.defense(_defended(model.model, bare, images))
