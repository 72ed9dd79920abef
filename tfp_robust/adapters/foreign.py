"""Other people's model files. A new file format is one module and one line in `READERS`."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tfp_robust.adapters import keras_file, saved_model
from tfp_robust.adapters.extras import require
from tfp_robust.adapters.interface import WAY_ROUND, Activated, Foreign
from tfp_robust.errors import InputError

__all__ = ["READERS", "SUFFIXES", "Activated", "Foreign", "read"]


def _through_extra(module: str, packages: tuple[str, ...], extra: str, what: str) -> Callable[[Path], Foreign]:
    """The `read` of one of our modules that imports the `packages` of an extra."""

    def reader(path: Path) -> Foreign:
        for package in packages:
            require(package, extra=extra, purpose=what)
        return import_module(f"tfp_robust.adapters.{module}").read(path)

    return reader


def _is_onnx(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".onnx"


def _is_tflite(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".tflite" or _start(path)[4:] == b"TFL3")


def _start(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(8)


READERS: list[tuple[Callable[[Path], bool], Callable[[Path], Foreign]]] = [
    (saved_model.recognizes, saved_model.read),
    (_is_onnx, _through_extra("onnx_file", ("onnx", "onnxruntime"), "onnx", "an ONNX file")),
    (_is_tflite, _through_extra("tflite_file", ("ai_edge_litert",), "tflite", "a TFLite file")),
    (keras_file.recognizes, keras_file.read),
]
"""For each format, a function that tells whether a path holds it, and one that opens it."""

PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt", ".pt2", ".ptl", ".jit", ".torchscript")
KERAS = (".h5", ".hdf5", ".keras")
SUFFIXES = (*KERAS, ".onnx", ".tflite", *PICKLES)
"""Those of other people's model files, whether or not they can be opened."""


def read(path: Path) -> Foreign:
    """Open the model in a file or a folder, without running any code that it holds."""
    if not path.is_dir() and _is_pickle(path):
        raise InputError(f"{path} is a pickle, which runs code when it is opened: {WAY_ROUND}")
    for recognizes, reader in READERS:
        if recognizes(path):
            return reader(path)
    if not path.is_dir():
        raise InputError(
            f"{path} is neither a Keras file ({', '.join(KERAS)}), an .onnx or .tflite file, nor a SavedModel's folder"
        )
    inside = sorted(found.parent for found in path.glob("[!.]*/model.json"))
    hint = f": name one model, such as {inside[0]}" if inside else ""
    raise InputError(f"{path} has neither a saved_model.pb nor a model.json{hint}")


def _is_pickle(path: Path) -> bool:
    """PyTorch's files are ZIP archives with a pickle inside."""
    start = _start(path)
    if path.suffix.lower() in PICKLES or (start[:1] == b"\x80" and start[4:] != b"TFL3"):
        return True
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return start[:2] == b"PK" and any(name.endswith(".pkl") for name in archive.namelist())
    return False
