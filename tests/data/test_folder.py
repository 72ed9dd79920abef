import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tfp_robust import data
from tfp_robust.data import dataset
from tfp_robust.data.images import Originals
from tfp_robust.data.sources import list_files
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
    found = Originals({"image": list_files(tmp_path)[0]}.items).read(["image"], (4, 4))
    np.testing.assert_array_equal(found[:], np.broadcast_to(expected, (1, 4, 4, 3)))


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
    monkeypatch.setattr(dataset, "MAX_IMAGES", 11)
    with pytest.raises(InputError, match="past the limit"):
        load(fill(tmp_path / "many"))


@pytest.mark.parametrize("inside", ["", "train", "around/test"])
def test_an_empty_class_folder_keeps_its_number(tmp_path, fill, inside):
    folder = fill(tmp_path / "signs" / inside, "ad")
    (folder / "b").mkdir()
    (folder / "c").mkdir()
    (folder / "c/.gitkeep").touch()
    for source in (tmp_path / "signs", shutil.make_archive(tmp_path / "signs", "zip", tmp_path, "signs")):
        found = load(source)
        assert (found.classes, found.test.labels.tolist()) == (tuple("abcd"), [0, 3])


@pytest.mark.parametrize(
    ("folders", "classes", "labels"),
    [
        (["a", "b"], "ab", [0, 1]),
        (["a"], "a", [0]),
        (["test/a", "test/b"], "ab", [0, 1]),
        (["val/a"], "a", [0]),
        (["val/a", "test/b"], "ab", [1]),
        (["train/a", "val/b", "val/c"], "abc", [1, 2]),
        (["train/a", "train/c", "test/b"], "abc", [1]),
    ],
)
def test_a_folder_to_audit_needs_no_training_images(tmp_path, fill, folders, classes, labels):
    found = data.load("folder", fill(tmp_path, folders, count=1), size=8, for_training=False)
    assert (found.classes, found.test.labels.tolist()) == (tuple(classes), labels)
    assert sum(len(split.images) for split in (found.train, found.validation, found.test)) == len(folders)
    with pytest.raises(InputError):
        load(tmp_path)


def test_a_test_folder_without_classes_is_not_a_class(tmp_path, fill):
    with pytest.raises(InputError, match="look like splits"):
        data.load("folder", fill(tmp_path, ["test"]), size=8, for_training=False)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("turned", [False, True])
def test_images_at_their_own_size_are_the_files_pixels(tmp_path, save, suffix, turned):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if turned else 1
    image = Image.fromarray(save(tmp_path / "plain.png", 0, (12, 20, 3)))
    (tmp_path / "set/a").mkdir(parents=True)
    image.save(tmp_path / f"plain.{suffix}")
    image.save(tmp_path / f"set/a/0.{suffix}", exif=exif)
    expected = np.rot90(Image.open(tmp_path / f"plain.{suffix}"), -1 if turned else 0)
    found = data.load("folder", tmp_path / "set", size=8, for_training=False)
    assert found.native_size(found.test) == expected.shape[:2]
    np.testing.assert_array_equal(found.images_at(found.test, expected.shape[:2])[:], [expected])


def test_mixed_sizes_give_their_median(tmp_path, save):
    for index, shape in enumerate([(10, 90), (30, 20), (200, 40)]):
        save(tmp_path / f"a/{index}.png", index, shape)
    found = data.load("folder", tmp_path, size=8, for_training=False)
    assert found.native_size(found.test) == (30, 40)
    assert found.images_at(found.train, 5).shape == (0, 5, 5, 3)


def test_one_class_in_two_spellings_is_refused(tmp_path, fill):
    with pytest.raises(InputError, match="test/Cat and train/cat"):
        data.load("folder", fill(tmp_path / "typo", ["train/cat", "test/Cat"]), size=8, for_training=False)
    letters = fill(tmp_path / "letters", ["train/a", "train/A", "test/A"])
    assert load(letters).classes == ("A", "a")


def test_a_zip_with_unmarked_utf8_names_has_its_folders_classes(tmp_path, fill):
    archive = Path(shutil.make_archive(tmp_path / "set", "zip", fill(tmp_path / "set", ["Zug", "XXbergang"])))
    archive.write_bytes(archive.read_bytes().replace(b"XXbergang", "Übergang".encode()))
    assert load(archive).classes == ("Zug", "Übergang")
