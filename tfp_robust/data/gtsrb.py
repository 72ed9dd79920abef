"""The German Traffic Sign Recognition Benchmark (Stallkamp et al., 2011), in the official or Kaggle's layout."""

import csv
import logging
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from tfp_robust.core.cache import cache_folder
from tfp_robust.data.builder import Example, ImageBuilder
from tfp_robust.data.download import download
from tfp_robust.data.sources import File, list_files
from tfp_robust.errors import InputError

URL = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/"
CHECKSUMS = {
    "GTSRB_Final_Training_Images.zip": "f33fd80ac59bff73c82d25ab499e03a3",
    "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
    "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
}
CLASSES = 43
SPLITS = {"train": ("Final_Training/Images or Train", 39_209), "test": ("Final_Test/Images or Test", 12_630)}

TRAINING = re.compile(r"(?:.*/)?(?P<label>\d+)/(?:\d{5}_)?(?P<track>\d{5})_(?P<frame>\d{5})\.\w+")
TEST = re.compile(r"(?:.*/)?(?:final_)?test/(?:images/)?\d{5}\.\w+", re.IGNORECASE)


class Gtsrb(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Training labels come from the class folders and test labels from the CSV. Sizes and boxes are not used."""

    def _list(self, source: Path | None) -> tuple[list[str], list[Example]]:
        source = source or download(URL, CHECKSUMS, cache_folder() / "gtsrb", self._progress)
        files = list_files(source)
        if source.is_dir():
            archives = [file for file in files if file.path.suffix.lower() == ".zip" and len(file.path.parts) == 1]
            files += [file for archive in archives for file in list_files(Path(archive.origin))]
        examples: dict[str, Example] = {}
        for example in _examples(files, _test_labels(files)):
            # Kaggle's archive holds each image twice, and archives often lie beside their unpacked contents.
            first = examples.setdefault(example.id, example)
            if first is not example and first.file.read() != example.file.read():
                raise InputError(f"{first.file.origin} and {example.file.origin} differ: point --data at one copy")
        for split, (folders, whole) in SPLITS.items():
            count = sum(example.split == split for example in examples.values())
            if not count:
                raise InputError(f"{source} has no GTSRB {split} images: expected a folder {folders} in it")
            if count != whole:
                logging.getLogger(__name__).warning(f"{source} has {count:,} {split} images, and GTSRB has {whole:,}")
        return [str(label) for label in range(CLASSES)], [examples[name] for name in sorted(examples)]


def _examples(files: list[File], test_labels: dict[str, int]) -> Iterator[Example]:
    for file in files:
        if not file.is_image:
            continue
        if match := TRAINING.fullmatch(str(file.path)):
            label = _label(match["label"], file.origin)
            track = f"{label:05}_{match['track']}"  # track numbers restart in each class
            yield Example(f"train/{track}_{match['frame']}", label, file, "train", track)
        elif TEST.fullmatch(str(file.path)):
            if file.path.stem not in test_labels:
                raise InputError(f"{file.origin} has no label in GT-final_test.csv or Test.csv")
            yield Example(f"test/{file.path.stem}", test_labels[file.path.stem], file, "test")
        elif file.path.parent.name.isdecimal() and "train" in str(file.path).lower():
            raise InputError(f"{file.origin} is not named TRACK_FRAME, so its track is unknown")


def _label(text: str, where: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,5})(?:[.,]0+)?", text)) or int(match[1]) >= CLASSES:
        raise InputError(f"{where}: the label {text!r} is not a class from 0 to {CLASSES - 1}")
    return int(match[1])


def _test_labels(files: list[File]) -> dict[str, int]:
    labels: dict[str, int] = {}
    for file in files:
        if file.path.name.lower() in ("gt-final_test.csv", "test.csv"):
            for where, name, label in _read_labels(file):
                if labels.setdefault(name, label) != label:
                    raise InputError(f"{where}: image {name} has the label {label} here and {labels[name]} elsewhere")
    return labels


def _read_labels(file: File) -> Iterator[tuple[str, str, int]]:
    """The place, image and label of each row below the header. An empty file has none."""
    try:
        lines = file.read().decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{file.origin} is not UTF-8 text: save it as CSV UTF-8") from None
    header: list[str] = []
    delimiter = ","
    for number, line in enumerate(lines, 1):
        where = f"{file.origin}, line {number}"
        if not header:
            delimiter = max(",;\t|", key=line.count)
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        except csv.Error as error:
            raise InputError(f"{where}: {error}") from None
        if not header:
            names = [re.sub(r"[ _-]", "", cell.lower()).replace("path", "filename") for cell in cells]
            header = names if {"classid", "filename"} <= set(names) else []
        elif any(cells):
            if any(cells[len(header) :]):  # a stray cell would put another column's number under ClassId
                raise InputError(f"{where} has more cells than the header")
            row = dict(zip(header, cells, strict=False))
            name = PureWindowsPath(row.get("filename", "")).stem
            yield where, name, _label(row.get("classid", ""), f"{where} ({name})")
    if not header and any(line.strip() for line in lines) and "filename" not in lines[0].lower():
        raise InputError(f"{file.origin} has no header with the columns ClassId and Filename or Path")
