"""A fine-tuned Keras model, written as a file like the one that it came from.

The model in memory was made from the guard's configuration, which lacks regularizers and TFP's functions. The new
file therefore has the original's configuration, byte for byte, and only its weights are new.
"""

import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
from keras.src.legacy.saving import legacy_h5_format
from tf_keras.src.saving.legacy import hdf5_format

from tfp_robust.adapters.keras_file import CONFIG, METADATA, WEIGHTS
from tfp_robust.files import atomic


def write_like(original: Path, model: Any, target: Path) -> None:
    """Write `target` in the format of `original`, with the weights of `model`, which `keras_file.load` made from it."""
    with atomic(target) as scratch:
        if original.is_file() and h5py.is_hdf5(original):
            _write_hdf5(original, model, scratch)
        elif original.is_dir():
            _write_parts(original, model, scratch)
        else:
            with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(original) as old:
                old.extractall(Path(folder, "old"), [CONFIG, METADATA, WEIGHTS])
                _write_parts(Path(folder, "old"), model, Path(folder, "new"))
                with zipfile.ZipFile(scratch, "w") as new:
                    for name in (METADATA, CONFIG, WEIGHTS):
                        new.write(Path(folder, "new", name), name)


def _write_hdf5(original: Path, model: Any, target: Path) -> None:
    library = legacy_h5_format if isinstance(model, keras.Model) else hdf5_format
    with h5py.File(original) as old, h5py.File(target, "w") as new:
        new.attrs.update(old.attrs)
        library.save_weights_to_hdf5_group(new.create_group("model_weights"), model)


def _write_parts(original: Path, model: Any, target: Path) -> None:
    """The optimizer's state is carried over, since Keras looks for it when it loads a model that was compiled."""
    target.mkdir()
    for name in (CONFIG, METADATA):
        shutil.copyfile(original / name, target / name)
    model.save_weights(str(target / WEIGHTS))
    with h5py.File(original / WEIGHTS) as old, h5py.File(target / WEIGHTS, "r+") as new:
        for name in set(old) - set(new):
            old.copy(name, new)
