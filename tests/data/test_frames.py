import shutil

import numpy as np
import pytest
from PIL import Image

from tfp_robust.data import frames
from tfp_robust.errors import InputError

PALETTE = np.uint8([[128, 64, 128], [0, 0, 192], [10, 200, 10], [0, 0, 0]])
COLORS = ["#804080", "#0000c0", "#0ac80a", "#000000"]
VALUES = np.arange(4, dtype=np.uint8).repeat(4)[None].repeat(12, 0)


def with_palette(values):
    image = Image.fromarray(values).convert("P")
    image.putpalette(PALETTE.tobytes())
    return image


def write(root, frame="{split}/{n}.png", mask="{split}annot/{n}.png", draw=Image.fromarray, values=VALUES, count=2):
    for part, split in enumerate(["train", "val", "test"]):
        for n in range(count):
            pixels = np.random.default_rng([part, n]).integers(0, 256, (12, 16, 3), np.uint8)
            for pattern, image in ((frame, Image.fromarray(pixels)), (mask, draw(values))):
                (path := root / pattern.format(split=split, n=f"f{n}")).parent.mkdir(parents=True, exist_ok=True)
                image.save(path)
    return root


def load(source, **changes):
    return frames.load("folder", source, **{"size": 8, "classes": "abc", "void": 3} | changes)


@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        ({"draw": with_palette}, {}),
        ({"draw": with_palette}, {"colors": COLORS}),
        ({"draw": lambda values: Image.fromarray(values).convert("RGB")}, {}),
        (
            {"draw": lambda values: Image.fromarray(PALETTE[values]), "mask": "{split}_labels/{n}_L.png"},
            {"colors": COLORS},
        ),
        ({"frame": "my labels/Images/{split}/{n}.BMP", "mask": "my labels/Masks/{split}/{n}.PNG"}, {}),
        (
            {"frame": "{split}/images/{n}.png", "mask": "{split}/labels/{n}.tif", "values": (VALUES + 1) % 4},
            {"void": 0},
        ),
        ({"values": np.where(VALUES == 3, 255, VALUES)}, {"void": 255}),
    ],
)
def test_every_layout_gives_what_camvids_does(tmp_path, layout, settings):
    plain = load(write(tmp_path / "camvid"))
    assert plain.test.images.shape == (2, 6, 8, 3)
    assert plain.test.labels[0, 0].tolist() == [0, 0, 1, 1, 2, 2, -1, -1]
    archive = shutil.make_archive(str(tmp_path / "other"), "zip", write(tmp_path / "other", **layout))
    assert load(archive, **settings).fingerprint == plain.fingerprint


def test_a_folder_without_splits_is_split(tmp_path):
    found = load(write(tmp_path, "images/{split}-{n}.png", "masks/{split}-{n}.png", count=7))
    assert [len(split.labels) for split in (found.train, found.validation, found.test)] == [17, 2, 2]


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("valannot/f1.png", VALUES[:6], r"valannot/f1\.png is 16x6 and its frame is 16x12"),
        ("testannot/f0.png", VALUES + 6, r"testannot/f0\.png has the value 6"),
        ("testannot/f0.png", PALETTE[VALUES], r"f0\.png has colours"),
        ("testannot/f0.jpg", VALUES, "the same name"),
        ("testannot/f9.png", VALUES, r"f9\.png has no frame"),
        ("test/f9.png", VALUES, r"f9\.png has no mask"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, name, image, message):
    Image.fromarray(image).save(write(tmp_path) / name)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


def test_a_foreground_of_255_is_not_taken_for_void(tmp_path):
    with pytest.raises(InputError, match="check --void"):
        load(write(tmp_path, values=VALUES // 2 * 255), classes="ab", void=255)
