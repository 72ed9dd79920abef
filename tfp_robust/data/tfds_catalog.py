"""Any image classification set of the tensorflow-datasets catalog."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from tfp_robust.core.cache import cache_folder
from tfp_robust.data.builder import STREAMED, prepare
from tfp_robust.data.dataset import SPLIT_NAMES, Dataset, Split, check_size
from tfp_robust.data.images import Originals, in_memory
from tfp_robust.data.sources import File
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest, digest_arrays, locked


def load_from_catalog(dataset: str, data_dir: Path | None, size: int, for_training: bool) -> Dataset:
    """Load `tfds:NAME`, preparing it in `data_dir` (by default, TFDS's own folder) if it is not there."""
    builder = _prepared(dataset, data_dir, size)
    keys = _image_and_label(dataset, builder.info)
    # Test images come first, since they are the ones that are read again.
    names = [name for name in reversed(SPLIT_NAMES) if name in builder.info.splits]

    def labelled(split: str) -> Iterator[tuple[str, File, int]]:
        with blamed_on(f"cannot read {builder.data_dir}", ": remove that folder to prepare it again"):
            pairs = map(itemgetter(*keys), tfds.as_numpy(builder.as_dataset(split=split, read_config=STREAMED)))
            for index, (image, label) in enumerate(pair for pair in pairs if pair[1] >= 0):  # some splits lack labels
                yield f"{split}/{index:08}", in_memory(image, f"{split} image {index} of {dataset}"), label

    originals = Originals(lambda: ((name, file) for split in names for name, file, _ in labelled(split)))

    def examples(split: str) -> Iterator[tuple[np.ndarray, int, str, str]]:
        for name, file, label in labelled(split):
            pixels = originals.decode(file, (size, size))
            yield pixels, label, name, digest_arrays(pixels)

    splits = {SPLIT_NAMES[name]: split for name in names if len((split := Split.of(examples(name))).ids)}
    if not splits:
        raise InputError(f"{dataset} has no labelled train, validation or test split")
    classes = tuple(builder.info.features[keys[1]].names)
    return replace(Dataset.from_splits(dataset, classes, splits, for_training), originals=originals)


def _prepared(dataset: str, data_dir: Path | None, size: int) -> tfds.core.DatasetBuilder:
    name = dataset.removeprefix("tfds:")
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"{data_dir} is not a folder")
    with blamed_on(f"cannot load {dataset} in {data_dir or 'the tensorflow-datasets folder'}"):
        if tfds.core.naming.parse_builder_name_kwargs(name)[0].namespace:
            raise InputError(f"{dataset} is a community data set, and is refused because those run downloaded code")
        try:
            builder = tfds.builder(name, data_dir=data_dir)
        except tfds.core.DatasetNotFoundError:
            raise InputError(f"{dataset} is not in the tensorflow-datasets catalog") from None
        _image_and_label(dataset, builder.info)
        check_size(dataset, builder.info.splits.total_num_examples, (size, size))
        with locked(cache_folder() / digest(builder.data_dir)):
            prepare(builder)
        if not builder.info.splits:  # another process prepared it after this builder was made
            builder.info.read_from_directory(builder.data_dir)
    check_size(dataset, builder.info.splits.total_num_examples, (size, size))  # some tell it only once prepared
    return builder


def _image_and_label(dataset: str, info: tfds.core.DatasetInfo) -> tuple[str, str]:
    for image, label, *_ in filter(None, [info.supervised_keys, ("image", "label")]):
        if all(isinstance(key, str) and key in info.features for key in (image, label)) and (
            isinstance(info.features[image], tfds.features.Image)
            and isinstance(info.features[label], tfds.features.ClassLabel)
        ):
            return image, label
    raise InputError(f"{dataset} is not an image classification set")
