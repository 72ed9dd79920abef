"""Other people's model files: Keras 2, Keras 3 and SavedModel. A file that would run Python code is refused."""

import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfp_robust.adapters.interface import WAY_ROUND, Activated, Foreign
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest_files, read_json
from tfp_robust.models import exporting

PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt")
CODE_CLASSES = re.compile(r"(?<!^TFOp)(?<!^SlicingOp)Lambda|__lambda__|Wrapper|TFSMLayer|\.")
KERAS_MODULES = re.compile(
    r"builtins|(tf_)?keras(\.src)?(\.(legacy\.)?(layers|models|engine|initializers|regularizers|constraints"
    r"|activations|ops|dtype_policies|mixed_precision|applications)(\.\w+)*)?"
)
PLAIN_OPERATIONS = re.compile(r"((compat\.v1\.)?(math|nn|linalg|image|__operators__)\.)?\w+")
ESCAPING_OPERATIONS = re.compile(r"(?i)py_?func|numpy_function|(read|write)_?file|^print|^load_")


def wrap(model: Callable[[tf.Tensor], Any]) -> Foreign:
    """A Keras model is compiled, as its `predict` would be. Anything else runs eagerly, so its noise stays fresh."""
    if not hasattr(model, "layers"):
        return Foreign(model)
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) > 1:
        raise InputError(f"the model has {len(inputs)} inputs: pass a callable that takes only images")

    def call(images: tf.Tensor) -> Any:
        return tf.nest.map_structure(Activated.of, model(images))

    shape = tuple(inputs[0].shape[1:]) if inputs else None
    return Foreign(tf.function(call, reduce_retracing=True), shape)


def read(path: Path) -> Foreign:
    if path.is_dir():
        return _saved_model(path)
    if path.name == "saved_model.pb":
        return _saved_model(path.parent)
    with path.open("rb") as stream:
        pickled = stream.read(1) == b"\x80"
    if pickled or path.suffix.lower() in PICKLES:
        raise InputError(f"{path} is a pickle, which runs code when it is opened: {WAY_ROUND}")
    with blamed_on(f"{path} cannot be read as a Keras model", f"; {WAY_ROUND}"):
        return replace(wrap(_keras(path)), fingerprint=digest_files(path))


def _keras(path: Path) -> Any:
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise InputError(f"{path} holds only weights: save the whole model with model.save")
            suffix, config, version = ".h5", file.attrs["model_config"], file.attrs["keras_version"]
    elif zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            suffix, config = ".keras", archive.read("config.json")
            version = json.loads(archive.read("metadata.json"))["keras_version"]
    else:
        raise InputError(f"{path} is neither a Keras file (.h5, .hdf5, .keras) nor a SavedModel's folder")
    if found := _embedded_code(json.loads(config)):
        raise InputError(f"{path} holds {found}, which would run Python code: {WAY_ROUND}")
    keras = import_module("keras" if version[:1] in ("3", b"3") else "tf_keras")
    with tempfile.TemporaryDirectory() as folder:  # Keras goes by the suffix, and older versions wrote HDF5 as .keras
        return keras.models.load_model(shutil.copyfile(path, f"{folder}/model{suffix}"), compile=False)


def _embedded_code(config: Any) -> str | None:
    """The first part of a Keras configuration that is not one of Keras's own plain building blocks."""
    if isinstance(config, dict):
        kind, module = config.get("class_name"), config.get("module")
        names = [kind, config.get("registered_name"), config.get("config") if kind == "function" else None]
        if name := next((name for name in names if isinstance(name, str) and CODE_CLASSES.search(name)), None):
            return "a Lambda layer" if "lambda" in name.lower() else repr(name)
        if module and not KERAS_MODULES.fullmatch(module):
            return f"{kind!r} from the module {module!r}"
        name = config.get("function")
        if isinstance(name, str) and (ESCAPING_OPERATIONS.search(name) or not PLAIN_OPERATIONS.fullmatch(name)):
            return f"a call of tf.{name}"
        config = [value for key, value in config.items() if key != "compile_config"]  # we never compile
    return next(filter(None, map(_embedded_code, config)), None) if isinstance(config, list) else None


def saved_model_folder(path: Path) -> Path:
    """`path`, or its newest numbered version as TensorFlow Serving would take it."""
    versions = [found.parent for found in path.glob("*/saved_model.pb") if found.parent.name.isdecimal()]
    if (path / "saved_model.pb").exists():
        return path
    if not versions:
        inside = sorted(found.parent for found in path.glob("[!.]*/model.json"))
        hint = f": name one model, such as {inside[0]}" if inside else ""
        raise InputError(f"{path} has neither a saved_model.pb nor a model.json{hint}")
    return max(versions, key=lambda version: int(version.name))


def _saved_model(path: Path) -> Foreign:
    path = saved_model_folder(path)
    with blamed_on(f"{path} cannot be read as a SavedModel"):
        for meta in SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs:
            operations = exporting.operations(meta.graph_def)
            if found := [name for name in operations if ESCAPING_OPERATIONS.search(name) and "Print" not in name]:
                raise InputError(f"{path} holds a {found[0]} operation, which runs code or opens files: {WAY_ROUND}")
        loaded = tf.saved_model.load(str(path))
    names = list(loaded.signatures)
    if "serving_default" not in names and len(names) != 1:
        raise InputError(f"{path} has no serving_default signature: {WAY_ROUND}")
    signature = loaded.signatures["serving_default" if "serving_default" in names else names[0]]
    inputs = signature.structured_input_signature[1]
    if len(inputs) != 1:
        raise InputError(f"{path} has {len(inputs)} inputs: pass a callable that takes only images")
    ((name, spec),) = inputs.items()

    def call(images: tf.Tensor, owner: Any = loaded) -> Any:  # the signature does not keep its variables alive
        return signature(**{name: tf.cast(tf.round(images) if spec.dtype.is_integer else images, spec.dtype)})

    card = read_json(path / exporting.CARD, version=exporting.FORMAT) if (path / exporting.CARD).exists() else None
    classes = tuple(card["classes"]) if card and not card.get("wrapped") else None
    shape = tuple(spec.shape[1:]) if spec.shape.rank else None
    return Foreign(call, shape, card, digest_files(path.resolve()), "probabilities" if card else None, classes)
