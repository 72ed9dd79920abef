"""Which of a model's outputs belongs to which label.

An order is a permutation of the outputs: `order[label]` is the output of that label, and spare outputs come last.
"""

import shlex
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from tfp_robust.errors import InputError

Names = Sequence[str]
Orders = dict[str, np.ndarray]
"""Orders by their description, with the likeliest first."""

ADVICE = "give the class of each output with --classes"
RELUCTANCE = 0.25
"""The share of its images that each class must gain, on average, for classes to change outputs."""


def known_orders(outputs: int, data: Names | None, own: Names | None, given: Names | None) -> Orders:
    """The orders that the model may have without the user's word, or the one that its names say.

    Args:
        outputs: how many classes the model has.
        data: the name of each label, or None if labels are plain numbers.
        own: the name of each output, as the model has them.
        given: the same from the user, who overrules the model.
    """
    numbers = [str(number) for number in range(outputs)]
    names = given or (own if own and list(own) != numbers else None)
    if names and len(names) != outputs:
        raise InputError(f"the model has {outputs} classes, and there are {len(names)} names for them")
    labels, found = data or numbers, {}
    missing = [label for label in labels if _key(label) not in map(_key, names or ())]
    if names and not missing and (data or given):
        found["matched by name"] = _order(labels, names)
    elif names and data and (given or len(missing) < len(data)) and list(data) != numbers:
        raise InputError(f"the data has the class {missing[0]!r}, which the model does not: {ADVICE}")
    if len(labels) == outputs and not (found and data):
        found["that of the labels" if data is None else "the data's, with 2 before 10"] = np.arange(outputs)
        if not names:
            found["sorted as text, as Keras's loaders do"] = _order(labels, sorted(labels))
    elif not names and all(_key(label) in numbers for label in labels) and len(set(map(_key, labels))) == len(labels):
        found["each class's number is its output"] = _order(labels, numbers)
        found["the numbers sorted as text, as Keras's loaders do"] = _order(labels, sorted(numbers))
    if not found:
        raise InputError(f"the model has {outputs} classes and the data has {len(labels)}: {ADVICE}")
    return found


def _key(name: str) -> str:
    """A number stands for the same class with or without leading zeros."""
    return str(int(name)) if name.isdecimal() else name


def _order(labels: Names, names: Names) -> np.ndarray:
    """The place of each label among the `names`, and then the places that are left."""
    places = {_key(name): place for place, name in enumerate(names)} | {name: place for place, name in enumerate(names)}
    taken = [places[label if label in places else _key(label)] for label in labels]
    return np.array([*taken, *sorted(set(range(len(names))) - set(taken))])


def best_known(orders: Orders, log_probabilities: np.ndarray, labels: np.ndarray) -> str:
    """The order under which `log_probabilities` `[n, outputs]` give the `labels` `[n]` most probability."""
    probabilities = np.exp(log_probabilities)
    return max(orders, key=lambda name: probabilities[np.arange(len(labels)), orders[name][labels]].sum())


def better_order(order: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Another order, if it decisively fits the `predicted` outputs `[n]` better.

    An order is found on each half of the images and tried on the other half. A sign test must put its gain below 1 %.
    """
    if len(set(predicted)) == 1 < len(set(labels)):  # no order helps a model that always says the same
        return None
    right, first = order[labels] == predicted, np.arange(len(labels)) < len(labels) // 2
    held_out = np.zeros_like(right)
    for half in (first, ~first):
        held_out[~half] = _assigned(order, predicted[half], labels[half])[labels[~half]] == predicted[~half]
    won, lost = int(np.sum(held_out & ~right)), int(np.sum(right & ~held_out))
    if won <= 2 * lost or binomtest(won, won + lost, alternative="greater").pvalue >= 0.01:
        return None
    other = _assigned(order, predicted, labels)
    return None if np.array_equal(other, order) else other


def _assigned(order: np.ndarray, predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The order that gets the largest share of each class right, by an assignment on the confusion matrix."""
    confusion, everyone = np.zeros((len(order), len(order))), np.arange(len(order))
    np.add.at(confusion, (labels, predicted), 1)
    counts = confusion.sum(axis=1)
    shares = confusion / np.maximum(counts, 1)[:, None]
    # A class without images gives its output away only if the model is mostly wrong. A weak class would else take it.
    mostly_wrong = 2 * confusion[everyone, order].sum() < len(labels)
    shares[everyone, order] += np.where(counts > 0, RELUCTANCE, 1e-6 if mostly_wrong else len(order))
    return linear_sum_assignment(shares, maximize=True)[1]


def classes_option(order: np.ndarray, data: Names | None) -> str:
    """The option that sets this order: in Python for plain labels, and else on the command line."""
    labels = np.argsort(order).tolist()
    if data is None:
        return f"classes={labels}"
    names = [data[label] if label < len(data) else f"other-{label}" for label in labels]
    return f"--classes {shlex.quote(','.join(names))}"
