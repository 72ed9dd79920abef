"""Users' own models and methods in a study's settings: their names, their kinds, and what decides their results."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np

from tfp_robust import catalog
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.report.stored import CODE_KEY
from tfp_robust.runner.presets import Table


def _name(thing: object) -> object:
    plain_value = type(thing).__module__ == "builtins" and not callable(thing)
    return thing if plain_value else catalog.name_of(thing)


def named(table: Table) -> Table:
    """The settings with a name in place of each function, class or instance that stands for a model or a method."""
    table = {key: value for key, value in table.items() if key != CODE_KEY}
    for key in table.keys() & {"models", *(f"{kind}s" for kind in catalog.TABLES)}:
        several = isinstance(table[key], Iterable) and not isinstance(table[key], str)
        table[key] = [_name(thing) for thing in table[key]] if several else _name(table[key])
    for kind in catalog.TABLES:
        if isinstance(table.get(kind), dict):
            table[kind] = {_name(thing): changes for thing, changes in table[kind].items()}
    return table


def described(name: str, changes: Table) -> Table:
    """All that decides what the own method `name` does with these `changes`: its settings and a hash of its code."""
    plain: Table = {}
    if isinstance(cls := catalog.resolve(name), type) and is_dataclass(cls):
        declared = {field.name: field.default for field in fields(cls) if field.init}
        plain = {key: value for key, value in declared.items() if isinstance(value, str | int | float)}
    return plain | changes | {CODE_KEY: catalog.code_key(name)}


@dataclass(frozen=True)
class OwnPerturbation:
    """A user's perturbation, held to the shape of the images and to [0, 1].

    Unless it has a `scaled` method of its own, a strength multiplies the change that it makes.
    """

    name: str
    perturb: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    strength: float = 1.0

    def scaled(self, factor: float) -> Self:
        """The perturbation at `factor` times its strength."""
        if hasattr(self.perturb, "scaled"):
            return replace(self, perturb=self.perturb.scaled(factor))
        return replace(self, strength=self.strength * factor)

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        with blamed_on(f"the perturbation {self.name} failed on (images, rng)"):
            changed = np.asarray(self.perturb(images.copy(), rng), np.float32)
        if changed.shape != images.shape or not np.isfinite(changed).all():
            raise InputError(f"the perturbation {self.name} must return finite images of the shape that it is given")
        if self.strength != 1:
            changed = images + np.float32(self.strength) * (changed - images)
        return np.clip(changed, 0, 1)


def check_architecture(name: str) -> None:
    """Refuse a model's name unless it stands for something that can be called with a size and a count of classes."""
    function = catalog.resolve(name.removesuffix(catalog.ADVERSARIAL))
    with blamed_on(f"{name} is not a model: give a function of (size, classes) that returns a tf_keras model"):
        inspect.signature(function).bind(32, 10)


def check_method(kind: str, name: str, method: Any, image_size: object) -> None:
    """Refuse an own `method` that is not of this `kind`, a key of `catalog.TABLES`."""
    from tfp_robust import attacks, defenses, detectors  # these load TensorFlow, which `--help` must not wait for

    if kind != "perturbation":
        base = {"attack": attacks.Attack, "defense": defenses.Defense, "detector": detectors.Detector}[kind]
        if not isinstance(method, base):
            raise InputError(f"{name} is no {kind}: give a subclass of tfp_robust.{kind}s.{base.__name__}")
    elif isinstance(image_size, int):
        rng = np.random.default_rng(0)
        method(rng.random((2, image_size, image_size, 3), np.float32), rng)
