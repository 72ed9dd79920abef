"""What the command and the Python call both do with a user's model before it is examined."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tfp_robust import catalog
from tfp_robust.adapters.class_order import Names
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import Model, class_names, is_ours, open_model
from tfp_robust.adapters.resizing import Resizing
from tfp_robust.adapters.sizing import fit, input_shape
from tfp_robust.adapters.target import Adapted, adapt
from tfp_robust.attacks import Attack, DirectSquare, Square, Threat
from tfp_robust.core.arrays import Array
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.errors import InputError
from tfp_robust.evaluation import craft
from tfp_robust.files import derive_seed
from tfp_robust.report.stored import FORMAT
from tfp_robust.runner.records import environment
from tfp_robust.studies.audit.examination import Evidence


def prepare(
    model: Model,
    evidence: Evidence,
    plan: Plan,
    feed: Feed,
    surrogate: Any,
    attacks: Mapping[str, Attack],
    *,
    resizing: Resizing,
    names: Names | None = None,
    at_hand: tuple[Array, np.ndarray] | None = None,
) -> tuple[Adapted, Evidence]:
    """The model as it will be judged, and the `evidence` at its size with the `attacks` added.

    Args:
        model: a user's, opened.
        evidence: images in [0, 1], of any size.
        plan: the audit's budgets and effort.
        feed: what the user says of the model. The surrogate is fed the same way.
        surrogate: the model that attacks are transferred from. By default it is a defended model without its defenses.
        attacks: by name. A built-in one is transferred if there is a model to make it on. Any other attacks the model
            itself, apart from `catalog.TRANSFERRED`, which are there to test the suite and are weaker than it.
        resizing: how the images are, or already were, brought to the model's size.
        names: the name of each label, if labels are more than numbers.
        at_hand: images and labels to probe the models on, if there are more than the scored ones.
    """
    sized = partial(fit, shape=input_shape(model, feed), resize=resizing.way)
    images, scored = sized(evidence.images), (sized(evidence.scored[0]), evidence.scored[1])
    validation = None if evidence.validation is None else sized(evidence.validation)
    probed = scored if at_hand is None else (sized(at_hand[0]), at_hand[1])
    subject = adapt(model, *probed, feed, names)
    subject = replace(subject, audited=subject.audited | resizing.audited)
    source, called = subject.predictor.facts.undefended, "undefended"
    if surrogate is not None:
        other = _surrogate(open_model(surrogate), *probed, feed, names)
        source, called = other.predictor, "surrogate"
        subject = replace(subject, audited=subject.audited | {"Surrogate": other.audited["Fingerprint"]})

    def make(source: Predictor, attack: str, epsilon: float) -> Array:
        seed = derive_seed(plan.seed, attack)
        return craft(attacks[attack], source, images, evidence.labels, Threat(epsilon=epsilon), seed=seed).images

    transfers = {}
    direct: dict[str, Attack] = {}
    for name, attack in attacks.items():
        if source and not catalog.is_own(name):
            transfers[name] = partial(make, source.with_draws(plan.gradient_draws), name)
        elif isinstance(attack, Square):  # it knows no L2
            direct[name] = DirectSquare(queries=attack.queries)
        elif name not in catalog.TRANSFERRED:
            direct[name] = attack
    fitted = replace(evidence, images=images, scored=scored, validation=validation)
    return subject, replace(fitted, source=called, transfers=transfers, attacks=direct)


def _surrogate(model: Model, images: Array, labels: np.ndarray, feed: Feed, names: Names | None) -> Adapted:
    preprocessing = Feed() if is_ours(model) else feed.preprocessing
    own = replace(preprocessing, classes=None if class_names(model) else feed.classes, trust_feeding=feed.trust_feeding)
    if fit(images[:1], input_shape(model, own)).shape != images[:1].shape:
        raise InputError(f"the surrogate does not take the model's images, of shape {images.shape[1:]}")
    try:
        return adapt(model, images, labels, own, names)
    except InputError as error:
        raise InputError(f"the surrogate must be fed as the model is, and cannot be used: {error}") from None


def own_record(tables: dict[str, Any]) -> dict[str, Any]:
    """The record of a user's model, from the `tables` that its evaluation gave."""
    return {"format": FORMAT, "repeat": 0, "catalogued": False, "environment": environment(), **tables}
