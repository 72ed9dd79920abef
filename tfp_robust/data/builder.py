"""The tensorflow-datasets builder that every source shares."""

import abc
import contextlib
import hashlib
import io
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core import shuffle

from tfp_robust.core.cache import cache_folder, writing_to_cache
from tfp_robust.data.dataset import Dataset, Split, check_size
from tfp_robust.data.images import Originals
from tfp_robust.data.sources import File
from tfp_robust.files import digest, digest_arrays, digest_files, locked

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or TFDS looks every name up in Google's bucket
tfds.disable_progress_bar()
shuffle.MAX_MEM_BUFFER_SIZE = 2**26  # or it holds 1 GiB of examples while it prepares them

STREAMED = tfds.ReadConfig(try_autocache=False, skip_prefetch=True, override_buffer_size=2**20)


@dataclass(frozen=True, slots=True)
class Example:
    """One labelled image of a source."""

    id: str
    label: int
    file: File
    split: str = "train"  # or "validation" or "test"
    group: str = ""  # by default, an image is grouped with its exact copies


class ImageBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Decodes the examples that `_list` finds at `source` into the cache, resized to `size`, unless they are there.

    The configuration's name is a hash of every source byte, so prepared data is never reused for changed files.
    A new data set is a subclass with `_list`: `MySet` in `data/my_set.py`, with the key `my_set` in `catalog.DATASETS`.
    """

    VERSION = tfds.core.Version("1.1.0")  # raise it when decoding changes

    def __init__(
        self,
        source: Path | None,
        *,
        size: int,
        for_training: bool = True,
        progress: Callable[[float], None] = lambda share: None,
    ):
        self._shape, self._for_training, self._progress = (size, size), for_training, progress
        self._classes, self._examples = self._list(source)
        check_size(source, len(self._examples), self._shape)
        self._originals = Originals({example.id: example.file for example in self._examples}.items)
        contents = [
            (e.id, e.label, e.split, e.group, hashlib.sha256(e.file.read()).hexdigest()) for e in self._examples
        ]
        config = tfds.core.BuilderConfig(name=digest(self._classes, contents, size, str(self.VERSION)))
        root = cache_folder() / "prepared"
        folder = root / self.name / config.name
        checksum = folder.with_suffix(".checksum")
        with writing_to_cache(), locked(folder):
            whole = checksum.exists() and checksum.read_bytes() == digest_files(folder).encode()
            if not whole and folder.exists():
                shutil.rmtree(folder)
            super().__init__(data_dir=root, config=config)  # it reads what the folder holds, so it follows the check
            if not whole:
                prepare(self)
                checksum.write_bytes(digest_files(folder).encode())

    @abc.abstractmethod
    def _list(self, source: Any) -> tuple[list[str], list[Example]]:
        """The class names and the examples."""

    def _info(self) -> tfds.core.DatasetInfo:
        image = tfds.features.Tensor(shape=(*self._shape, 3), dtype=np.uint8, encoding="bytes")
        label = tfds.features.ClassLabel(num_classes=len(self._classes))
        features = {"image": image, "label": label, "id": tfds.features.Text(), "group": tfds.features.Text()}
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=("image", "label")
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        self._examples.sort(key=lambda example: example.split)
        return {split: self._generate_examples(split) for split in dict.fromkeys(e.split for e in self._examples)}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        for index, example in enumerate(self._examples):
            if example.split == split:
                image = self._originals.decode(example.file, self._shape)
                group = example.group or digest_arrays(image)
                yield index, {"image": image, "label": example.label, "id": example.id, "group": group}
                self._progress((index + 1) / len(self._examples))

    def load(self, name: str) -> Dataset:
        """The data set, under this `name`."""
        splits = {}
        for split in self.info.splits:
            parts = tfds.as_numpy(self.as_dataset(split=split, read_config=STREAMED).batch(64))
            rows = (
                row for part in parts for row in zip(*map(part.get, ("image", "label", "id", "group")), strict=True)
            )
            found = Split.of((image, label, name.decode(), group.decode()) for image, label, name, group in rows)
            splits[split] = found.take(np.argsort(found.ids))
        return replace(self._dataset(name, splits), originals=self._originals)

    def _dataset(self, name: str, splits: dict[str, Split]) -> Dataset:
        return Dataset.from_splits(name, tuple(self._classes), splits, self._for_training)


def prepare(builder: tfds.core.DatasetBuilder) -> None:
    """`download_and_prepare`, silently, and with an `OSError` if TensorFlow cannot write a file."""
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        except (tf.errors.OpError, RuntimeError) as error:
            cause = error.__cause__ or error  # TFDS wraps what it meets while it writes a split
            if not isinstance(cause, tf.errors.OpError | OSError):
                raise
            raise OSError(str(cause)) from None
