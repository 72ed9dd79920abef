"""Frames with a label for every pixel: CamVid, or a user's folder. A void pixel has the label -1."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from tfp_robust.core.arrays import spill
from tfp_robust.data.dataset import SPLIT_NAMES, Dataset, Split
from tfp_robust.data.depth import deep_samples
from tfp_robust.data.images import Originals, open_image, upright_size
from tfp_robust.data.sources import File, list_files, wrapping_folders
from tfp_robust.errors import InputError
from tfp_robust.files import digest_arrays

MAX_PIXELS = 2**30
"""Of all frames together, once resized: their masks are held in memory."""

FOLDER = re.compile(
    rf"(?P<split>{'|'.join(SPLIT_NAMES)})?[ _-]?(?:(?P<mask>annot|annotations?|labels?|masks?)|images?|frames?)?"
)
MASK_SUFFIX = re.compile(r"[_-](l|label|mask)$")


def _pairs(source: Path) -> dict[str, dict[str, tuple[File, File]]]:
    """Each split's frames by name, with their masks. Folders such as `trainannot` or `masks/val` say which is which."""
    files = [file for file in list_files(source) if file.is_image]
    if not files:
        raise InputError(f"{source} has no images")
    around = wrapping_folders([file.path.parent for file in files])
    found: dict[bool, dict[tuple[str, str], File]] = {False: {}, True: {}}
    for file in files:
        folders = {part: FOLDER.fullmatch(part) for part in map(str.lower, file.path.relative_to(around).parent.parts)}
        words = [match for match in folders.values() if match]
        is_mask = any(match["mask"] for match in words)
        split = next((SPLIT_NAMES[match["split"]] for match in words if match["split"]), "")
        key = split, "/".join([*(part for part, match in folders.items() if not match), file.path.stem.lower()])
        if key in found[is_mask]:
            raise InputError(f"{file.origin} and {found[is_mask][key].origin} have the same name: remove one")
        found[is_mask][key] = file
    frames, masks = found[False], {}
    if not frames or not found[True]:
        raise InputError(f"{source} needs frames and masks in folders like images and masks, or train and trainannot")
    for (split, name), mask in found[True].items():
        key = split, name if (split, name) in frames else MASK_SUFFIX.sub("", name)
        if key not in frames or key in masks:
            raise InputError(f"the mask {mask.origin} has no frame of its own")
        masks[key] = mask
    pairs: dict[str, dict[str, tuple[File, File]]] = {}
    for (split, name), frame in sorted(frames.items()):
        if (split, name) not in masks:
            raise InputError(f"the frame {frame.origin} has no mask")
        if not split and any(other for other, _ in frames):
            raise InputError(f"{frame.origin} is in none of the split folders train, validation and test")
        pairs.setdefault(split or "train", {})[f"{split}/{name}".lstrip("/")] = frame, masks[split, name]
    if "train" not in pairs:
        raise InputError(f"{source} has no training frames")
    return pairs


def _values(image: Image.Image, mask: File, colors: Sequence[str]) -> np.ndarray:
    """A mask's numbers: its grey values or palette indices, or else its colours' places among `colors`."""
    origin = mask.origin
    if image.mode == "F":
        raise InputError(f"the mask {origin} has floating-point values: save it with integers")
    if not colors and len(image.getbands()) == 1:
        return np.asarray(image).astype(np.int32)
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int32), -1, 0)
    if not colors:
        if (samples := deep_samples(mask)) is not None:  # Pillow gives only their high bytes
            red, green, blue = np.moveaxis(samples[..., :3].astype(np.int32), -1, 0)
        if np.any(red != green) or np.any(red != blue):
            raise InputError(f"the mask {origin} has colours and no palette: list them in the setting 'colors'")
        return red
    present, places = np.unique(red << 16 | green << 8 | blue, return_inverse=True)
    names = [f"#{color:06x}" for color in present]
    if unknown := [name for name in names if name not in colors]:
        raise InputError(f"the mask {origin} has the colour {unknown[0]}, which is not in the setting 'colors'")
    return np.array([colors.index(name) for name in names], np.int32)[places].reshape(red.shape)


def _labels(values: np.ndarray, origin: str, shape: tuple[int, int], classes: int, void: int) -> np.ndarray:
    # A void value in the middle of the range, or at its start, takes no class's place.
    labels = np.where(values == void, -1, values - (values > void))
    if len(unknown := values[(labels >= classes) | (values < 0)]):
        raise InputError(
            f"the mask {origin} has the value {unknown.min()}, which is neither one of the {classes} classes nor "
            f"void ({void})"
        )
    return np.asarray(Image.fromarray(labels.astype(np.int32)).resize(shape[::-1], Image.Resampling.NEAREST), np.int16)


def _check_mask(image: Image.Image, mask: File, frame: File) -> None:
    if mask.path.suffix.lower() in (".jpg", ".jpeg", ".jfif"):
        raise InputError(f"the mask {mask.origin} is a JPEG, which blurs its values: save it as a PNG")
    height, width = upright_size(frame)
    if image.size != (width, height):
        raise InputError(f"the mask {mask.origin} is {image.width}x{image.height} and its frame is {width}x{height}")


def _check_palette(image: Image.Image, origin: str, known: dict[int, list[int]]) -> None:
    """Tools that shrink files renumber each one's palette, which would shuffle the classes."""
    for index in np.unique(np.asarray(image)).tolist():
        color = (image.getpalette() or [])[3 * index : 3 * index + 3]
        if known.setdefault(index, color) != color:
            raise InputError(f"the mask {origin} has another palette than the others: give the setting 'colors'")


def load(
    name: str,
    source: Path | str,
    *,
    size: int,
    classes: Sequence[str],
    void: int,
    colors: Sequence[str] = (),
    progress: Callable[[float], None] = lambda share: None,
) -> Dataset:
    """The frames of a folder or zip, with masks int16 `[n, height, width]` as their labels.

    All frames take the proportions of the first training frame, with a longer side of `size`. A mask's value is a place
    in `classes`, or is `void`. Masks in colour need `colors`: the colour of each value, as `#rrggbb`.
    """
    pairs = _pairs(Path(source).expanduser())
    height, width = upright_size(next(iter(pairs["train"].values()))[0])
    shape = max(round(size * height / max(width, height)), 4), max(round(size * width / max(width, height)), 4)
    if (count := sum(map(len, pairs.values()))) * shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(f"{count:,} frames of {shape[1]}x{shape[0]} are past the limit of {MAX_PIXELS:,} pixels")
    originals = Originals({key: frame for split in pairs.values() for key, (frame, _) in split.items()}.items)
    masks: dict[str, np.ndarray] = {}
    palette: dict[int, list[int]] = {}

    def read(split: str) -> Iterator[tuple[np.ndarray, int, str, str]]:
        for key, (frame, mask) in pairs[split].items():
            painted = open_image(mask)
            _check_mask(painted, mask, frame)
            masks[key] = _labels(_values(painted, mask, colors), mask.origin, shape, len(classes), void)
            if painted.mode == "P" and not colors:
                _check_palette(painted, mask.origin, palette)
            progress(len(masks) / count)
            yield (pixels := originals.decode(frame, shape)), 0, key, digest_arrays(pixels)

    train, validation, test = Dataset.completed(name, {split: Split.of(read(split)) for split in pairs})
    splits = [replace(s, labels=np.stack([masks[key] for key in s.ids.tolist()])) for s in (train, validation, test)]
    for split, purpose, fewest in zip(splits, ("training", "validation", "test"), (2, 1, 1), strict=True):
        if np.count_nonzero(np.bincount(split.labels.ravel() + 1)[1:]) < fewest:
            raise InputError(
                f"the {purpose} masks hold under {fewest} classes besides void ({void}): check --void, or for masks "
                'in black and white set colors = ["#000000", "#ffffff"]'
            )
    if void < len(classes) and not any(np.any(split.labels == len(classes) - 1) for split in splits):
        raise InputError(f"no mask has the last class, {classes[-1]!r}: leave void ({void}) out of --classes")
    return Dataset(name, tuple(classes), splits[0], splits[1], splits[2], originals=originals)


def _scene(random: np.random.Generator, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    horizon, mask = random.uniform(0.4, 0.6), np.zeros((height, width), np.int16)
    mask[rows > horizon] = 1
    for label, (low, high), reach in [(2, (horizon - 0.1, horizon - 0.1), 0.2), (3, (horizon + 0.15, 0.9), 0.1)] * 2:
        row, column = random.uniform(low, high), random.uniform()
        mask[(abs(rows - row) < reach * random.uniform(0.6, 1)) & (abs(columns - column) < 0.12)] = label
    paints = random.normal([[0.55, 0.65, 0.8], [0.4, 0.4, 0.42], [0.55, 0.45, 0.4], [0.45, 0.3, 0.4]], 0.05)
    pixels = np.clip(paints[mask] + random.normal(0, 0.04, (height, width, 3)), 0, 1)
    mask[-1] = -1
    return np.rint(pixels * 255).astype(np.uint8), mask


def synthetic(size: int) -> Dataset:
    """Boxes on a road under a sky, for trying things out. The bottom row is void."""
    random, splits = np.random.default_rng(0), []
    for split, count in {"train": 160, "validation": 20, "test": 40}.items():
        frames, masks = zip(*(_scene(random, max(size * 3 // 4, 4), size) for _ in range(count)), strict=True)
        names = np.array([f"{split}/{index:03}" for index in range(count)])
        splits.append(Split(spill([np.stack(frames)]), np.stack(masks), names, names))
    return Dataset("synthetic", ("Sky", "Road", "Building", "Car"), splits[0], splits[1], splits[2])
