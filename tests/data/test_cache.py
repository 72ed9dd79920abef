import errno
import os

import pytest
import tensorflow as tf

from tfp_robust import data
from tfp_robust.data.folder import Folder


@pytest.fixture
def load(tmp_path, save, monkeypatch):
    monkeypatch.setenv("TFP_ROBUST_CACHE", str(tmp_path / "cache"))
    for index in range(8):
        save(tmp_path / f"signs/{index % 2}/{index}.png", index)
    return lambda: data.load("folder", tmp_path / "signs", size=8).fingerprint


@pytest.mark.parametrize("pattern", ["*tfrecord*", "dataset_info.json", "features.json", "*.checksum"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 9), lambda path: path.write_text("{}")])
def test_a_damaged_cache_is_prepared_again(tmp_path, load, pattern, damage):
    expected = load()
    damage(next((tmp_path / "cache").rglob(pattern)))
    assert load() == expected


def test_a_whole_cache_is_not_prepared_again(load, monkeypatch):
    expected = load()
    monkeypatch.setattr(Folder, "_generate_examples", None)
    assert load() == expected


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space left"), tf.errors.ResourceExhaustedError(None, None, "No space left")]
)
def test_a_full_cache_is_named_and_works_once_there_is_room(tmp_path, load, monkeypatch, error):
    def full(*arguments):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(tf.io.TFRecordWriter, "write", full)
        with pytest.raises(OSError, match=r"No space left.*TFP_ROBUST_CACHE") as raised:
            load()
    assert raised.value.filename == str(tmp_path / "cache")
    assert load()
