"""A file of Keras 2 or Keras 3: HDF5, a `.keras` archive, or such an archive unpacked in a folder."""

import json
import shutil
import tempfile
import warnings
import zipfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py

from tfp_robust.adapters import keras_model
from tfp_robust.adapters.guard import Refused, hdf5, refusing
from tfp_robust.adapters.guard.keras_config import ConfigGuard
from tfp_robust.adapters.interface import WAY_ROUND, Foreign
from tfp_robust.adapters.tfp_layers import TfpLayers
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest, digest_files

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
MAX_BYTES = {CONFIG: 2**26, METADATA: 2**20, WEIGHTS: 2**33}


def recognizes(path: Path) -> bool:
    """Whether `path` holds one of Keras's formats, whatever its suffix."""
    if path.is_dir():
        return (path / CONFIG).exists() and (path / METADATA).exists()
    return h5py.is_hdf5(path) or zipfile.is_zipfile(path)


def load(path: Path) -> Any:
    """The Keras model. Keras is given a copy with the configuration that the guard has made, never the file itself."""
    with (
        blamed_on(f"{path} cannot be read as a Keras model", f"; {WAY_ROUND}"),
        refusing(path),
        tempfile.TemporaryDirectory() as scratch,
    ):
        loader = _load_hdf5 if path.is_file() and h5py.is_hdf5(path) else _load_archive
        return loader(path, Path(scratch))


def read(path: Path) -> Foreign:
    """Open the model."""
    model = load(path)
    fingerprint = (
        digest({name: digest_files(path / name) for name in MAX_BYTES}) if path.is_dir() else digest_files(path)
    )
    return replace(keras_model.wrap(model), fingerprint=fingerprint)


class _Loader:
    """Checks a configuration, and then loads files that hold the checked one."""

    def __init__(self, config: str | bytes, version: str | bytes) -> None:
        self.library = "keras" if version[:1] in ("3", b"3") else "tf_keras"
        self.tfp = TfpLayers()
        self.guard = ConfigGuard(self.library, self.tfp.rebuild)
        self.config = json.dumps(self.guard.checked(json.loads(config)))

    def load(self, copy: Path) -> Any:
        known = self.guard.custom_objects | self.tfp.custom_objects()
        with warnings.catch_warnings(action="ignore"):  # of TFP's own use of Keras, which is not the user's to mend
            model = import_module(self.library).models.load_model(str(copy), custom_objects=known, compile=False)
        self.tfp.check_loaded()
        return model


def _load_hdf5(path: Path, scratch: Path) -> Any:
    copy = shutil.copyfile(path, scratch / "model.h5")
    with h5py.File(copy, "r+") as file:
        hdf5.check(file)
        if "model_config" not in file.attrs:
            raise InputError(f"{path} holds only weights: save the whole model with model.save")
        loader = _Loader(file.attrs["model_config"], file.attrs["keras_version"])
        file.attrs["model_config"] = loader.config
        loader.tfp.find_weights(file["model_weights"])
    return loader.load(copy)


def _load_archive(path: Path, scratch: Path) -> Any:
    config = _member(path, CONFIG, scratch).read_bytes()
    loader = _Loader(config, json.loads(_member(path, METADATA, scratch).read_bytes())["keras_version"])
    with h5py.File(_member(path, WEIGHTS, scratch)) as file:
        hdf5.check(file)
    with zipfile.ZipFile(scratch / "model.keras", "w") as archive:
        archive.writestr(CONFIG, loader.config)
        for name in (METADATA, WEIGHTS):
            archive.write(scratch / name, name)
    if loader.tfp.lacks_shapes:  # an archive names no weights, so a first pass notes which ones each layer is given
        loader.load(scratch / "model.keras")
    return loader.load(scratch / "model.keras")


def _member(path: Path, name: str, scratch: Path) -> Path:
    """Copy one of the three parts of an archive or a folder into `scratch`."""
    if path.is_dir():
        _check_size(name, (path / name).stat().st_size)
        return shutil.copyfile(path / name, scratch / name)
    with zipfile.ZipFile(path) as archive:
        _check_size(name, archive.getinfo(name).file_size)
        return Path(archive.extract(name, scratch))


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES[name]:
        raise Refused(f"a {name} of more than {MAX_BYTES[name] // 2**20} MiB")
