"""A user's images: one folder per class, with or without split folders above them."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from tfp_robust.data.builder import Example, ImageBuilder
from tfp_robust.data.dataset import SPLIT_NAMES, Dataset, Split
from tfp_robust.data.sources import list_files, list_folders, wrapping_folders
from tfp_robust.errors import InputError

SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(set|data)?(?![a-z])", re.IGNORECASE)


class Folder(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Every folder at the level of the classes is a class, even an empty one, as in Keras's loader."""

    def _list(self, source: Path | None) -> tuple[list[str], list[Example]]:
        if source is None:
            raise InputError("--dataset folder needs --data PATH")
        files = list_files(source)
        images = [file for file in files if file.is_image]
        if not images:
            raise InputError(f"{source} has no images")
        around = wrapping_folders([file.path.parent.parent for file in images])
        paths = [file.path.relative_to(around).parts for file in images]
        has_splits = _has_splits(paths)
        folders = [path.relative_to(around).parts for path in list_folders(source) if around in path.parents]
        classes = _classes(source, folders, has_splits)
        labels = {name: label for label, name in enumerate(classes)}

        examples = []
        for file, path in zip(images, paths, strict=True):
            split = SPLIT_NAMES.get(path[0].lower()) if has_splits else "train"
            _check_name(str(file.path), file.origin)
            if split is None:
                raise InputError(f"{file.origin} is in none of the split folders train, validation and test")
            if len(path) < (3 if has_splits else 2):
                raise InputError(f"{file.origin} has no label: put it in its class's folder")
            examples.append(Example("/".join(path), labels[path[1] if has_splits else path[0]], file, split))
        if self._for_training:
            _check_training_images(examples, classes)
        if others := [file.origin for file in files if not file.is_image]:
            logging.getLogger(__name__).warning(f"skipped {len(others)} files that are not images, such as {others[0]}")
        return classes, examples

    def _dataset(self, name: str, splits: dict[str, Split]) -> Dataset:
        if self._for_training or set(splits) != {"train"}:
            return super()._dataset(name, splits)
        images = splits["train"]
        return Dataset(name, tuple(self._classes), images.emptied(), images.emptied(), images, own_test=False)


def _has_splits(paths: Sequence[tuple[str, ...]]) -> bool:
    """A folder called `train` or `test` that holds its images itself is a class."""
    splits = [SPLIT_NAMES.get(path[0].lower()) for path in paths if len(path) > 2]
    return "train" in splits or len(set(splits) - {None}) > 1


def _classes(source: Path, folders: Sequence[tuple[str, ...]], has_splits: bool) -> list[str]:
    if has_splits:
        class_folders = sorted(path for path in folders if len(path) == 2 and path[0].lower() in SPLIT_NAMES)
        _check_spelling(source, class_folders)
        names = {name for _, name in class_folders}
    else:
        names = {path[0] for path in folders}
    classes = sorted(names, key=_natural)
    for name in classes:
        _check_name(name, f"{source}/{name}")
    like_splits = [name for name in classes if SPLIT_WORD.search(name)]
    if not has_splits and classes and len(classes) <= 4 and (len(like_splits) > 1 or like_splits == classes):
        raise InputError(
            f"the folders {', '.join(classes)} in {source} look like splits, not classes: "
            "call them train, validation and test, with one folder per class in each"
        )
    return classes


def _check_spelling(source: Path, class_folders: Sequence[tuple[str, ...]]) -> None:
    """`train/cat` and `test/Cat` would be two classes, and would shift the numbers of all that follow."""
    spellings: dict[str, tuple[str, str]] = {}
    present = set(class_folders)
    for split, name in class_folders:
        first_split, first = spellings.setdefault(unicodedata.normalize("NFC", name).casefold().strip(), (split, name))
        if (split, first) not in present and (first_split, name) not in present:
            raise InputError(f"{first_split}/{first} and {split}/{name} in {source} spell one class in two ways")


def _check_name(name: str, origin: str) -> None:
    if re.search("[\ud800-\udfff]", name):
        raise InputError(f"the name {origin!a} is not UTF-8: rename it")


def _check_training_images(examples: Sequence[Example], classes: Sequence[str]) -> None:
    trained = {example.label for example in examples if example.split == "train"}
    for example in examples:
        if example.label not in trained:
            name = classes[example.label]
            raise InputError(f"{example.file.origin} is of the class {name!r}, which has no training images")


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))], name
