import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from tfp_robust import catalog, data
from tfp_robust.errors import InputError

NEW_DATA_SET = """
import numpy as np
from tfp_robust.data.builder import Example, ImageBuilder
from tfp_robust.data.images import in_memory

class GreyLevels(ImageBuilder, skip_registration=True):
    def _list(self, source):
        files = [in_memory(np.full((2, 3), level, np.uint8), f"level {level}") for level in range(20)]
        return ["dark", "light"], [Example(str(level), level // 10, file) for level, file in enumerate(files)]
"""


def split_of(labels, groups):
    ids = np.arange(len(labels)).astype(str)
    return data.Split(np.zeros(len(labels)), np.array(labels), ids, np.array(groups).astype(str))


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40)), min_size=1), st.randoms(use_true_random=False))
def test_holding_out_never_parts_a_group_or_loses_an_image(pairs, random):
    whole = split_of(*zip(*pairs, strict=True))
    rest, held = whole.hold_out("test")
    assert sorted([*rest.ids, *held.ids]) == sorted(whole.ids)
    assert not set(rest.groups) & set(held.groups)
    assert len(rest.ids) > 0
    shuffled = whole.take(np.array(random.sample(range(len(pairs)), len(pairs))))
    assert whole.sample(3, 1).ids.tolist() == shuffled.sample(None, 1).ids[:3].tolist()


def test_a_tenth_of_each_class_is_held_out():
    _, held = split_of([0] * 300 + [1] * 100, range(400)).hold_out("test")
    assert np.bincount(held.labels).tolist() == [30, 10]


def test_digits_are_scikit_learns(digits):
    source, rows = load_digits(), digits.test.ids.astype(int)
    np.testing.assert_array_equal(digits.test.labels, source.target[rows])
    np.testing.assert_allclose(data.to_unit(digits.test.images[..., 0]), source.images[rows] / 16, atol=0.002)


def test_a_new_data_set_is_one_file_and_one_registry_line(tmp_path, monkeypatch):
    (tmp_path / "grey_levels.py").write_text(NEW_DATA_SET)
    monkeypatch.setattr(data, "__path__", [*data.__path__, str(tmp_path)])
    monkeypatch.setitem(catalog.DATASETS, "grey_levels", "Grey levels")
    found = data.load("grey_levels", size=4)
    assert (found.classes, len(found.train.ids), found.native_size(found.test)) == (("dark", "light"), 16, (2, 3))
    np.testing.assert_array_equal(found.test.images[:, 0, 0, 0] >= 10, found.test.labels)


class GreySquares(tfds.core.GeneratorBasedBuilder):
    """Registers itself in the catalog. Like several real sets, it has no labels in its test split."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "picture": tfds.features.Image(shape=(None, None, 1)),
            "kind": tfds.features.ClassLabel(names=["dark", "light"]),
        }
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), supervised_keys=("picture", "kind")
        )

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples(split) for split in ("train", "validation", "test")}

    def _generate_examples(self, split):
        for index in range(20):
            picture = np.full((4 + index, 6, 1), index + 200 * (index % 2), np.uint8)
            yield index, {"picture": picture, "kind": -1 if split == "test" else index % 2}


def test_a_catalog_set_is_prepared_and_read(tmp_path):
    found, again = (data.load("tfds:grey_squares", tmp_path, size=8) for _ in range(2))
    assert (found.classes, found.test.images.shape, len(found.validation.labels)) == (
        ("dark", "light"),
        (20, 8, 8, 3),
        2,
    )
    np.testing.assert_array_equal(found.train.images.mean((1, 2, 3)) > 100, found.train.labels)
    assert found.fingerprint == again.fingerprint


def test_a_damaged_catalog_set_is_named_and_kept(tmp_path):
    data.load("tfds:grey_squares", tmp_path, size=8)
    shard = next(tmp_path.rglob("*train.tfrecord*"))
    shard.write_bytes(shard.read_bytes()[:99])
    with pytest.raises(InputError, match=r"grey_squares/1\.0\.0 .* remove that folder"):
        data.load("tfds:grey_squares", tmp_path, size=8)
    assert shard.exists()


@pytest.mark.parametrize(
    ("name", "message"), [("no_such_set", "not in the .* catalog"), ("iris", "not an image classification")]
)
def test_other_catalog_names_are_refused_before_any_download(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        data.load(f"tfds:{name}", tmp_path, size=8)


def test_shrunk_sets_give_their_original_pixels(digits, tmp_path):
    small = data.load("digits", size=5)
    assert small.native_size(small.test) == (8, 8)
    expected = np.rint(load_digits().images[small.test.ids.astype(int)] * 255 / 16)
    np.testing.assert_array_equal(small.images_at(small.test, 8)[:][..., 0], expected)
    squares = data.load("tfds:grey_squares", tmp_path, size=2)
    some = squares.test.sample(5, 0)
    greys = some.images[:, 0, 0, 0]
    assert squares.native_size(some) == (np.median(4 + greys % 200), 6)
    np.testing.assert_array_equal(squares.images_at(some, (3, 6))[:][:, 2, 5, 0], greys)
