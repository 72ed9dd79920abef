"""PlanesNet (Hammell; imagery by Planet): 20x20 satellite chips, as PNG files or as `planesnet.json`."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfp_robust.data.builder import Example, ImageBuilder
from tfp_robust.data.images import in_memory
from tfp_robust.data.sources import File, list_files
from tfp_robust.errors import InputError

CHIP = re.compile(r"([01])__(.+)__(-?\d+(?:\.\d+)?)_(-?\d+(?:\.\d+)?)")


class Planesnet(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Where a source has both forms, the PNG files are read."""

    def _list(self, source: Path | None) -> tuple[list[str], list[Example]]:
        if source is None:
            raise InputError("PlanesNet needs a login: get kaggle.com/datasets/rhammell/planesnet and pass --data PATH")
        files = list_files(source)
        images = [file for file in files if file.is_image]
        folders = {file.path.parent for file in images if CHIP.fullmatch(file.path.stem)}
        tables = [f for f in files if f.path.name.lower() == "planesnet.json" or f.origin == str(source)]
        if folders:
            examples = _without_copies([_from_png(file) for file in images if file.path.parent in folders])
        elif tables:
            examples = list(_from_json(tables[0]))
        else:
            raise InputError(
                f"{source} has neither planesnet.json nor chips named LABEL__SCENE__LONGITUDE_LATITUDE.png"
            )
        for name, count in Counter(example.id for example in examples).most_common(1):
            if count > 1:
                raise InputError(f"{source} has {count} chips for the label, scene and place {name}")
        return ["no plane", "plane"], sorted(examples, key=lambda example: example.id)


def _example(label: int, scene: str, longitude: float | str, latitude: float | str, file: File) -> Example:
    # The JSON has more digits than the file names.
    return Example(f"{label}__{scene}__{float(longitude):.6f}_{float(latitude):.6f}", label, file)


def _from_png(file: File) -> Example:
    if not (match := CHIP.fullmatch(file.path.stem)):
        raise InputError(f"{file.origin} has no label: chips are named LABEL__SCENE__LONGITUDE_LATITUDE.png")
    return _example(int(match[1]), match[2], match[3], match[4], file)


def _without_copies(examples: list[Example]) -> list[Example]:
    """Some archives hold the chips in both `planesnet/` and `planesnet/planesnet/`."""
    return list({(example.id, example.file.read()): example for example in examples}.values())


def _from_json(file: File) -> Iterator[Example]:
    content, keys = file.read(), ("data", "labels", "scene_ids", "locations")
    try:
        table = json.loads(content)
        columns = [list(table[key]) for key in keys]
    except KeyError as error:
        raise InputError(f"{file.origin} lacks the key {error}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file.origin} is not PlanesNet's JSON: {error}") from None
    if len({len(column) for column in columns}) > 1 or not columns[0]:
        counts = ", ".join(f"{len(column)} {key}" for key, column in zip(keys, columns, strict=True))
        raise InputError(f"{file.origin} needs one entry for each chip under every key, but has {counts}")
    for index, (data, label, scene, location) in enumerate(zip(*columns, strict=True)):
        where = f"{file.origin}, chip {index}"
        try:
            pixels = np.array(data, float)
            if pixels.shape != (1200,) or not np.all((pixels == pixels.round()) & (pixels >= 0) & (pixels <= 255)):
                raise ValueError("its data is not 1,200 whole numbers from 0 to 255")
            if label not in (0, 1, "0", "1"):
                raise ValueError(f"the label {label!r} is neither 0 nor 1")
            if np.shape(location) != (2,) or not np.isfinite(np.array(location, float)).all():
                raise ValueError(f"the location {location!r} is not a longitude and a latitude")
            longitude, latitude = location
            image = in_memory(pixels.astype(np.uint8).reshape(3, 20, 20).transpose(1, 2, 0), where)
            yield _example(int(label), scene, longitude, latitude, image)
        except (ValueError, TypeError) as error:
            raise InputError(f"{where}: {error}") from None
