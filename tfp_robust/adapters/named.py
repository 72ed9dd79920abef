"""A model in a user's module, named as `module:name`."""

import inspect
import re
from functools import partial
from pathlib import Path
from typing import Any

from tfp_robust.adapters.extras import install_hint
from tfp_robust.core import registry
from tfp_robust.core.code import code_hash
from tfp_robust.errors import InputError, blamed_on

EXTRAS = {"torch": "torch", "onnx": "onnx", "onnxruntime": "onnx", "ai_edge_litert": "tflite"}
"""The libraries that a user's module may lack, each with our extra that installs it."""


def recognizes(model: object) -> bool:
    """Whether `model` is text of the form `module:name`. A file that is called so comes first."""
    return isinstance(model, str) and bool(re.fullmatch(r"[\w.]+:[\w.]+", model)) and not Path(model).exists()


def load(name: str) -> tuple[Any, str]:
    """The model called `name`, and a hash of its code and of all that it holds.

    A function or a class that needs no argument is called, and gives the model. Anything else is the model.
    """
    try:
        found = made = registry.resolve(name)
        if _builds(found, name):
            with blamed_on(f"{name} failed to build the model"):
                made = found()
    except InputError as error:
        if isinstance(cause := error.__cause__, ModuleNotFoundError) and cause.name in EXTRAS:
            raise install_hint(EXTRAS[cause.name], name) from None
        raise
    if made is None:
        raise InputError(f"{name} gives nothing: it must return the model")
    with blamed_on(f"cannot hash {name} and the objects that it uses"):
        return made, code_hash([found, made], name.partition(":")[0])


def _builds(thing: Any, name: str) -> bool:
    if not (inspect.isroutine(inspect.unwrap(thing)) or isinstance(thing, type | partial)):
        return False
    parameters = inspect.signature(thing).parameters.values()
    needed = [p.name for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(needed) > (0 if isinstance(thing, type) else 1):
        raise InputError(
            f"{name} needs {' and '.join(needed)}: name a model, a function of a batch of images, or a function that "
            "builds the model with no argument"
        )
    return not needed
