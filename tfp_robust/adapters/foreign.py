"""Other people's models, as objects or as files. A new file format is one module and one line in `READERS`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfp_robust.adapters import keras_file, keras_model, saved_model
from tfp_robust.adapters.interface import WAY_ROUND, Activated, Foreign
from tfp_robust.adapters.tfp_distributions import distribution_of, scores_of
from tfp_robust.errors import InputError

__all__ = ["READERS", "Activated", "Foreign", "read", "wrap"]

READERS: list[tuple[Callable[[Path], bool], Callable[[Path], Foreign]]] = [
    (saved_model.recognizes, saved_model.read),
    (keras_file.recognizes, keras_file.read),
]
"""For each format, a function that tells whether a path holds it, and one that opens it."""

PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt")


def read(path: Path) -> Foreign:
    """Open the model in a file or a folder, without running any code that it holds."""
    if not path.is_dir():
        with path.open("rb") as stream:
            pickled = stream.read(1) == b"\x80"
        if pickled or path.suffix.lower() in PICKLES:
            raise InputError(f"{path} is a pickle, which runs code when it is opened: {WAY_ROUND}")
    for recognizes, reader in READERS:
        if recognizes(path):
            return reader(path)
    if not path.is_dir():
        raise InputError(f"{path} is neither a Keras file (.h5, .hdf5, .keras) nor a SavedModel's folder")
    inside = sorted(found.parent for found in path.glob("[!.]*/model.json"))
    hint = f": name one model, such as {inside[0]}" if inside else ""
    raise InputError(f"{path} has neither a saved_model.pb nor a model.json{hint}")


def wrap(model: Callable[[tf.Tensor], Any]) -> Foreign:
    """Take a Keras model or any other callable.

    A Keras model is compiled, as its `predict` would be. Anything else runs eagerly, so that its noise stays fresh.
    """
    if keras_model.recognizes(model):
        return keras_model.wrap(model)

    def call(images: tf.Tensor) -> Any:
        with keras_model.inference_by_default():
            return _activated(model(images))

    return Foreign(call)


def _activated(given: Any) -> Any:
    """What a callable gave, with the logits of a distribution or of a Keras activation in it."""
    if isinstance(given, dict):
        return {name: _activated(part) for name, part in given.items()}
    if type(given) in (list, tuple) and len(given) == 1:
        return [_activated(given[0])]
    if (distribution := distribution_of(given)) is not None:
        return scores_of(distribution)[0]
    return given if Activated.of(given).logits is None else Activated.of(given)
