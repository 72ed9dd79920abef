"""Ruff asks for a docstring on each public class and function. A method may also inherit one, which ruff cannot see."""

import inspect
from functools import cached_property
from importlib import import_module
from pkgutil import walk_packages

import tfp_robust


def undocumented(cls):
    for name, member in vars(cls).items():
        is_method = inspect.isroutine(member) or isinstance(member, property | cached_property)
        versions = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
        if is_method and not name.startswith("_") and not any(version.__doc__ for version in versions):
            yield f"{cls.__module__}.{cls.__name__}.{name}"


def importable():
    """Every module, but those that need an extra which is not installed."""
    for found in walk_packages(tfp_robust.__path__, "tfp_robust."):
        try:
            yield import_module(found.name)
        except ModuleNotFoundError as error:
            if error.name.startswith("tfp_robust"):
                raise


def test_every_public_method_has_or_inherits_a_docstring():
    classes = [
        cls
        for module in importable()
        for name, cls in inspect.getmembers(module, inspect.isclass)
        if cls.__module__ == module.__name__ and not name.startswith("_")
    ]
    assert len(classes) > 100
    assert [name for cls in classes for name in undocumented(cls)] == []
