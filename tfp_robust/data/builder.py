"""The tensorflow-datasets builder that every source shares."""

import abc
import contextlib
import hashlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core import shuffle

from tfp_robust.core.cache import cache_folder
from tfp_robust.data.dataset import Dataset, Split, check_size
from tfp_robust.data.images import Originals, decode
from tfp_robust.data.sources import File
from tfp_robust.files import digest, digest_arrays, locked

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
    """Prepares the examples that `_list` finds at `source`, resized to `size`.

    The configuration's name is a hash of every source byte, so prepared data is never reused for changed files.
    """

    VERSION = tfds.core.Version("1.0.0")  # raise it when decoding changes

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
        contents = [
            (e.id, e.label, e.split, e.group, hashlib.sha256(e.file.read()).hexdigest()) for e in self._examples
        ]
        config = tfds.core.BuilderConfig(name=digest(self._classes, contents, size))
        super().__init__(data_dir=cache_folder() / "prepared", config=config)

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
                image = decode(example.file, self._shape)
                group = example.group or digest_arrays(image)
                yield index, {"image": image, "label": example.label, "id": example.id, "group": group}
                self._progress((index + 1) / len(self._examples))

    def load(self, name: str) -> Dataset:
        """The data set, under this `name`. It is decoded into the cache unless it is there already."""
        prepare(self)
        splits = {}
        for split in self.info.splits:
            parts = tfds.as_numpy(self.as_dataset(split=split, read_config=STREAMED).batch(64))
            rows = (
                row for part in parts for row in zip(*map(part.get, ("image", "label", "id", "group")), strict=True)
            )
            found = Split.of((image, label, name.decode(), group.decode()) for image, label, name, group in rows)
            splits[split] = found.take(np.argsort(found.ids))
        files = {example.id: example.file for example in self._examples}
        return replace(self._dataset(name, splits), originals=Originals.of(files))

    def _dataset(self, name: str, splits: dict[str, Split]) -> Dataset:
        return Dataset.from_splits(name, tuple(self._classes), splits, self._for_training)


def prepare(builder: tfds.core.DatasetBuilder) -> None:
    """`download_and_prepare`, silently and by one process at a time."""
    with locked(cache_folder() / digest(builder.data_dir)), contextlib.redirect_stdout(io.StringIO()):
        try:
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        except tf.errors.OpError as error:
            raise OSError(f"cannot prepare the data in {builder.data_dir}: {error.message}") from None
    if not builder.info.splits:  # another process prepared it after this builder was made
        builder.info.read_from_directory(builder.data_dir)
