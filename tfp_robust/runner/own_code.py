"""Users' own models and methods in a study's settings: their names, their kinds, and what decides their results."""

import inspect
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from typing import Any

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
    if callable(table.get("architecture")):
        table["architecture"] = _name(table["architecture"])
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


def check_architecture(name: str) -> None:
    """Refuse a model's name unless it stands for something that can be called with a size and a count of classes."""
    function = catalog.resolve(name.removesuffix(catalog.ADVERSARIAL))
    with blamed_on(f"{name} is not a model: give a function of (size, classes) that returns a tf_keras model"):
        inspect.signature(function).bind(32, 10)


def make(kind: str, name: str, changes: Table | None = None) -> Any:
    """The method `name` of this `kind`, a key of `catalog.TABLES`. A user's own is held to the rules of its kind."""
    method = catalog.build(name, **changes or {})
    if not catalog.is_own(name):
        return method
    from tfp_robust.runner.own_methods import checked  # it loads TensorFlow, which `--help` must not wait for

    return checked(kind, name, method)


def rehearse(kind: str, name: str, method: Any, image_size: int) -> None:
    """Try an own perturbation or defense on random images, so that a fault shows before any model is trained."""
    rng = np.random.default_rng(0)
    images = rng.random((2, image_size, image_size, 3), np.float32)
    if kind == "perturbation":
        method(images, rng)
    elif kind == "defense":
        try:
            with blamed_on("it fails on (images, seed)"):
                method.check(images)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
