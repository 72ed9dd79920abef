"""From a model's name to its architecture and its posterior, by the paths in the catalog."""

from pkgutil import resolve_name
from typing import Any

from tfp_robust import catalog
from tfp_robust.core.recipe import Architecture
from tfp_robust.models.network import Size, Trainable


def build(kind: str, *, size: Size, classes: int, architecture: Architecture, seed: int = 0) -> Trainable:
    """The untrained network of the model `kind`; for an ensemble, one member. `module:name` imports that module."""
    network = resolve_name(f"tfp_robust.models.{catalog.model(kind).network}")
    return network(kind, size=size, classes=classes, architecture=architecture, seed=seed)


def posterior_of(kind: str) -> Any:
    """The `posteriors.Posterior` of the model `kind`."""
    return resolve_name(catalog.model(kind).posterior.path)(kind)
