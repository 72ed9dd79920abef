"""Any image classification set of the tensorflow-datasets catalog."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

from tfp_robust.data.builder import STREAMED, prepare
from tfp_robust.data.dataset import SPLIT_NAMES, Dataset, Split, check_size
from tfp_robust.data.images import Originals, decode, in_memory
from tfp_robust.data.sources import File
from tfp_robust.errors import InputError
from tfp_robust.files import digest_arrays


def load_from_catalog(dataset: str, data_dir: Path | None, size: int, for_training: bool) -> Dataset:
    """Load `tfds:NAME`, preparing it in `data_dir` (by default, TFDS's own folder) if it is not there."""
    name = dataset.removeprefix("tfds:")
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"{data_dir} is not a folder")
    try:
        if tfds.core.naming.parse_builder_name_kwargs(name)[0].namespace:
            raise InputError("community data sets run downloaded code, so only the catalog's own are read")
        builder = tfds.builder(name, data_dir=data_dir)
        keys = _image_and_label(builder.info)
        check_size(dataset, builder.info.splits.total_num_examples, (size, size))
        prepare(builder)
    except tfds.core.DatasetNotFoundError:
        raise InputError(f"{dataset} is not in the tensorflow-datasets catalog") from None
    except Exception as error:  # each of the catalog's builders fails in its own way
        raise InputError(f"cannot load {dataset}: {' '.join(str(error).split())[:400]}") from None
    check_size(dataset, builder.info.splits.total_num_examples, (size, size))

    def labelled(split: str) -> Iterator[tuple[str, np.ndarray, int]]:
        pairs = map(itemgetter(*keys), tfds.as_numpy(builder.as_dataset(split=split, read_config=STREAMED)))
        for index, (image, label) in enumerate(pair for pair in pairs if pair[1] >= 0):  # some splits lack labels
            yield f"{split}/{index:08}", image, label

    def file(name: str, image: np.ndarray) -> File:
        return in_memory(image[..., 0] if image.shape[-1] == 1 else image, f"image {name} of {dataset}")

    def files(ids: list[str]) -> Iterator[tuple[str, File]]:
        wanted = set(ids)
        for split in {name.partition("/")[0] for name in ids}:
            yield from ((name, file(name, image)) for name, image, _ in labelled(split) if name in wanted)

    def examples(split: str) -> Iterator[tuple[np.ndarray, int, str, str]]:
        for name, image, label in labelled(split):
            pixels = decode(file(name, image), (size, size))
            yield pixels, label, name, digest_arrays(pixels)

    splits = {}
    for split in SPLIT_NAMES.keys() & builder.info.splits.keys():
        if len((found := Split.of(examples(split))).labels):
            splits[SPLIT_NAMES[split]] = found
    if not splits:
        raise InputError(f"{dataset} has no labelled train, validation or test split")
    classes = tuple(builder.info.features[keys[1]].names)
    return replace(Dataset.from_splits(dataset, classes, splits, for_training), originals=Originals(files))


def _image_and_label(info: tfds.core.DatasetInfo) -> tuple[str, str]:
    for image, label, *_ in filter(None, [info.supervised_keys, ("image", "label")]):
        if all(isinstance(key, str) and key in info.features for key in (image, label)) and (
            isinstance(info.features[image], tfds.features.Image)
            and isinstance(info.features[label], tfds.features.ClassLabel)
        ):
            return image, label
    raise InputError("it is not an image classification set")
