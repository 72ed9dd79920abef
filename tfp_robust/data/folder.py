"""A user's images: one folder per class, with or without split folders above them."""

import logging
import re
from pathlib import Path

from tfp_robust.data.builder import Example, ImageBuilder
from tfp_robust.data.dataset import SPLIT_NAMES
from tfp_robust.data.sources import list_files
from tfp_robust.errors import InputError

SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(set|data)?(?![a-z])", re.IGNORECASE)


class Folder(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    def _list(self, source: Path | None) -> tuple[list[str], list[Example]]:
        if source is None:
            raise InputError("--dataset folder needs --data PATH")
        files = list_files(source)
        images = [file for file in files if file.is_image]
        if not images:
            raise InputError(f"{source} has no images")
        paths = [file.path.parts for file in images]
        while len({path[0] for path in paths}) == 1 and all(len(path) > 2 for path in paths):
            paths = [path[1:] for path in paths]  # a folder around everything, as zip tools make
        has_splits = any(SPLIT_NAMES.get(path[0].lower()) == "train" and len(path) > 2 for path in paths)

        found = []
        for file, path in zip(images, paths, strict=True):
            split = SPLIT_NAMES.get(path[0].lower()) if has_splits else "train"
            if re.search("[\ud800-\udfff]", str(file.path)):
                raise InputError(f"the name {file.origin!a} is not UTF-8: rename it")
            if split is None:
                raise InputError(f"{file.origin} is in none of the split folders train, validation and test")
            if len(path) < 2 + has_splits:
                raise InputError(f"{file.origin} has no label: put it in its class's folder")
            found.append((file, "/".join(path), split, path[has_splits]))
        classes = sorted({name for _, _, split, name in found if split == "train"}, key=_natural)
        if not has_splits and len(classes) <= 4 and sum(bool(SPLIT_WORD.search(name)) for name in classes) > 1:
            raise InputError(
                f"the folders {', '.join(classes)} in {source} look like splits, not classes: "
                "call them train, validation and test, with one folder per class in each"
            )
        labels = {name: label for label, name in enumerate(classes)}
        for file, _, _, name in found:
            if name not in labels:
                raise InputError(f"{file.origin} is of the class {name!r}, which has no training images")
        if others := [file.origin for file in files if not file.is_image]:
            logging.getLogger(__name__).warning(f"skipped {len(others)} files that are not images, such as {others[0]}")
        return classes, [Example(path, labels[name], file, split) for file, path, split, name in found]


def _natural(name: str) -> tuple[list[str | int], str]:
    """Sorts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))], name
