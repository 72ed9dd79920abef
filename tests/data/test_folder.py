import shutil

import numpy as np
import pytest
from PIL import Image

from tfp_robust import data
from tfp_robust.data import builder
from tfp_robust.data.sources import decode, list_files
from tfp_robust.errors import InputError


def load(path):
    return data.load("folder", path, size=8)


@pytest.fixture
def fill(save):
    def fill(folder, classes=("0", "2", "10"), count=4, seed=0):
        for index, name in enumerate(classes):
            for number in range(count):
                save(folder / name / f"{number}.PNG", seed + 100 * index + number)
        return folder

    return fill


def test_class_folders_with_clutter_load_like_clean_ones_and_like_their_zip(tmp_path, fill):
    folder = fill(tmp_path / "signs")
    clean = load(folder)
    for name in (".DS_Store", "2/Thumbs.db", "2/._0.PNG", "__MACOSX/2/0.png", "10/notes.txt", ".cache/a.png"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("clutter")
    archive = shutil.make_archive(tmp_path / "archive", "zip", tmp_path, "signs")
    (folder / "2/loop").symlink_to(folder)
    assert clean.classes == ("0", "2", "10")
    assert load(folder).fingerprint == load(archive).fingerprint == clean.fingerprint


def test_split_folders_under_other_names_are_not_taken_for_classes(tmp_path, fill):
    fill(tmp_path / "training_set")
    fill(tmp_path / "seg_test")
    with pytest.raises(InputError, match="look like splits"):
        load(tmp_path)


def test_a_class_may_be_called_train(tmp_path, fill):
    assert load(fill(tmp_path, ["bus", "train"])).classes == ("bus", "train")


@pytest.mark.parametrize(
    ("folders", "counts"),
    [
        (["Train", "val", "TEST"], [12, 12, 12]),
        (["train", "test"], [9, 3, 12]),
        (["train", "valid"], [9, 3, 12]),
        (["train"], [6, 3, 3]),
    ],
)
def test_split_folders_are_kept_and_completed(tmp_path, fill, folders, counts):
    for seed, name in enumerate(folders):
        fill(tmp_path / name, seed=1000 * seed)
    found = load(tmp_path)
    assert [len(split.labels) for split in (found.train, found.validation, found.test)] == counts


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("L", (5, 7), 100), [100] * 3),
        (Image.new("I;16", (5, 7), 100 * 257), [100] * 3),
        (Image.new("1", (5, 7), 1), [255] * 3),
        (Image.new("RGBA", (5, 7), (10, 20, 30, 255)), [10, 20, 30]),
        (Image.new("RGBA", (5, 7), (10, 20, 30, 0)), [255] * 3),
        (Image.new("RGB", (5, 7), (10, 20, 30)).quantize(), [10, 20, 30]),
    ],
)
@pytest.mark.parametrize("suffix", ["png", "TIF"])
def test_every_kind_of_pixel_keeps_its_colour(tmp_path, image, expected, suffix):
    image.save(tmp_path / f"image.{suffix}")
    np.testing.assert_array_equal(decode(list_files(tmp_path)[0], 4), np.broadcast_to(expected, (4, 4, 3)))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("train/stray.png", r"stray\.png has no label"),
        ("test/7/a.png", "class '7'"),
        ("other/0/a.png", "other/0/a.png"),
    ],
)
def test_an_image_without_a_place_is_named(tmp_path, fill, save, name, message):
    fill(tmp_path / "train")
    save(tmp_path / name, 0)
    with pytest.raises(InputError, match=message):
        load(tmp_path)


@pytest.mark.parametrize("kept", [0, 100])
def test_a_damaged_image_is_named_and_the_mended_folder_loads(tmp_path, fill, kept):
    path = fill(tmp_path) / "2/1.PNG"
    whole = path.read_bytes()
    path.write_bytes(whole[:kept])
    with pytest.raises(InputError, match=r"2/1\.PNG"):
        load(tmp_path)
    path.write_bytes(whole)
    assert len(load(tmp_path).train.labels) == 6


def test_too_little_or_too_much_data_is_refused(tmp_path, fill, monkeypatch):
    with pytest.raises(InputError, match="only one class"):
        load(fill(tmp_path / "one", ["cat"]))
    with pytest.raises(InputError, match="too few"):
        load(fill(tmp_path / "few", count=1))
    monkeypatch.setattr(builder, "MAX_IMAGES", 11)
    with pytest.raises(InputError, match="past the limit"):
        load(fill(tmp_path / "many"))
